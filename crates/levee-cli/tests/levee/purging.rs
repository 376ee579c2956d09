//! `levee purge`, and the tool's place in the fleet.

use levee_testkit::{Origin, Proxy, Redis};
use levee_tests::fleet::{MINUTE, connected, instances, patient};
use levee_tests::site::{Backend, Site, version};
use serde_json::json;
use tower_levee::{HttpCacheLayer, TypedCache};

use crate::{levee, levee_reading, read};

#[tokio::test]
async fn each_kind_of_purge_ends_its_entries_on_every_instance() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let caches = instances(2, patient(redis.url())).await;
    for (args, input, said, spares_others) in [
        ("--tag tag:a --tag x", "", "2 tags", true),
        ("--key a", "", "1 key", true),
        ("--stdin", "\u{feff}tag:a \r\n\n", "1 tag", true),
        ("--tag x --stdin KEYS", "a", "1 tag, 1 key", true),
        ("--all", "", "everything", false),
    ] {
        for (cache, key) in caches.iter().flat_map(|cache| [(cache, "a"), (cache, "b")]) {
            read(cache, key, &origin).await;
        }
        let out = levee_reading(&redis.url(), &format!("purge {args}"), input).await.success();
        assert_eq!(out, format!("Purged {said} on 2 instances.\n"));
        for cache in &caches {
            assert!(cache.get::<u64>("a").await.is_none(), "{args}");
            assert_eq!(cache.get::<u64>("b").await.is_some(), spares_others, "{args}");
        }
    }
}

#[tokio::test]
async fn a_soft_purge_leaves_a_stale_entry_in_both_tiers() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let cache = connected(patient(redis.url())).await;
    for args in ["--tag tag:a", "--key a"] {
        let old = *read(&cache, "a", &origin).await;
        origin.bump();
        levee(&redis.url(), &format!("purge --soft {args}")).await.success();
        let from_redis = connected(patient(redis.url())).await.get::<u64>("a").await.unwrap();
        for value in [from_redis, read(&cache, "a", &origin).await] {
            assert!(value.is_stale() && *value == old, "{args}");
        }
        assert_eq!(*read(&cache, "a", &origin).await, origin.value());
    }
}

#[tokio::test]
async fn a_path_is_purged_whether_softly_or_not() {
    let (redis, origin) = (Redis::start().await, Backend::default());
    let site = Site::new(connected(patient(redis.url())).await, &origin);
    for args in ["--path https://shop.test/item/", "--soft --path /item"] {
        site.visit("/item").await;
        let current = origin.bump();
        levee(&redis.url(), &format!("purge {args}")).await.success();
        assert_eq!(version(&site.visit("/item").await), current);
    }
}

#[tokio::test]
async fn many_are_purged_past_one_that_is_malformed() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let cache = connected(patient(redis.url())).await;
    read(&cache, "2499", &origin).await;
    let input = String::from_iter((0..2500).map(|number| format!("tag:{number}\n")));
    let ran =
        levee_reading(&redis.url(), "purge --json --stdin tags", &format!(",\n{input}")).await;
    ran.assert_fails_with("tag number 1: the tag is empty");
    let outcome = ran.json();
    assert_eq!((&outcome["confirmed"], &outcome["purged"]), (&json!(false), &json!(2500)));
    assert!(cache.get::<u64>("2499").await.is_none());
}

#[tokio::test]
async fn a_purge_that_is_not_confirmed_is_a_failure() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let _deaf = connected(patient(proxy.url()).memory_ttl(MINUTE)).await;
    let _held = proxy.hold_command(|command| command.is("PUBLISH"));
    levee(&redis.url(), "purge --tag a").await.assert_fails_with("not every instance acknowledged");

    redis.command(&["ACL", "SETUSER", "weak", "on", ">word", "~*", "&*", "+@all", "-unlink"]).await;
    let denied = levee(&redis.url_as("weak", "word"), "purge --tag a").await;
    denied.assert_fails_with("only 0 of 1 were confirmed");
    redis.kill();
    for args in ["purge --tag a", "purge --tag a --force", "off --force", "fleet", "top"] {
        levee(&redis.url(), args).await.assert_fails_with("remedy: check that Redis is running");
    }
}

#[tokio::test]
async fn a_misspelt_namespace_or_layer_is_noticed_each_time() {
    let redis = Redis::start().await;
    let cache = connected(patient(redis.url())).await;
    let _prices = TypedCache::<u64>::new(&cache, "prices");
    for args in ["purge --all", "off", "fleet", "top", "why", "inspect /", "purge --tag a"] {
        let ran = levee(&redis.url(), &format!("--namespace tset {args}")).await;
        ran.assert_fails_with("no trace of this namespace");
    }
    for args in ["off --layer price", "purge --layer price --key 1"] {
        levee(&redis.url(), args).await.assert_fails_with("they have prices");
    }
    // The name that this layer had at first is that of no layer now.
    let _pages = HttpCacheLayer::new(&cache).name("site");
    levee(&redis.url(), "off --layer http").await.assert_fails_with("they have prices, site.");
    levee(&redis.url(), "why sight").await.assert_fails_with("which are prices, site");
    for (args, message) in [
        ("purge --tag -", "give --stdin tags"),
        ("purge --tag a --layer prices", "only to keys"),
        ("purge --key=", "a value is required"),
    ] {
        let ran = levee(&redis.url(), args).await;
        assert!(ran.status == 2 && ran.err.contains(message), "{args}: {ran:?}");
    }
    assert!(levee(&redis.url(), "purge --key 1").await.err.contains("give --layer"));
    levee(&redis.url(), "off --layer later --force").await.success();
    assert!(cache.switched_off().layers.contains("later"));

    // Entries outlive a fleet that has stopped.
    cache.shutdown(MINUTE).await.unwrap();
    for args in ["purge --all", "off"] {
        assert!(levee(&redis.url(), args).await.success().contains("No instance is connected"));
    }
    levee(&redis.url(), "fleet").await.assert_fails_with("no instance is connected");
}

#[tokio::test]
async fn a_frozen_instance_is_not_counted_among_those_that_have_a_change() {
    let check = async |args: &str, said: &str| {
        let redis = Redis::start().await;
        let proxy = Proxy::start(&redis).await;
        let _awake = connected(patient(redis.url())).await;
        let _frozen = connected(patient(proxy.url())).await;
        proxy.stall(levee_testkit::Links::All);
        assert_eq!(levee(&redis.url(), args).await.success(), said);
    };
    tokio::join!(
        check("purge --tag a", "Purged 1 tag on 1 instance.\n"),
        check("off", "On 1 instance, the cache is off.\n"),
    );
}

#[tokio::test]
async fn no_purge_waits_for_an_observer_even_while_the_register_is_rebuilt() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let member = connected(patient(redis.url()).memory_ttl(MINUTE)).await;
    let observer = connected(patient(proxy.url()).observer()).await;
    observer.set("a", MINUTE, 1_u64).await.unwrap();
    assert!(observer.get::<u64>("a").await.is_none());
    assert_eq!(levee(&redis.url(), "fleet --json").await.json()["answered"], 1);

    proxy.stall(levee_testkit::Links::All);
    member.invalidate_tag("a").await.unwrap();
    redis.command(&["DEL", &redis.keys("*bus-members*").await[0]]).await;
    member.invalidate_tag("a").await.unwrap();
}
