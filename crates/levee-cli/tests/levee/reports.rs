//! The commands that ask the members, on each kind of server.

use levee_testkit::Restriction::*;
use levee_testkit::{Origin, Proxy, Redis};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{connected, instances, patient};
use levee_tests::web::get;
use serde_json::json;
use tower_levee::{Cache, HttpCacheLayer};

use crate::{levee, read};

/// Runs every command, and gives the topology that `doctor` has found.
async fn assert_all_commands_work(url: &str, namespace: &str) -> String {
    let builder = Cache::builder(namespace).redis(url).redis_timeout(levee_testkit::PATIENCE);
    let (caches, origin) = (instances(2, builder.release("v7")).await, Origin::new());
    for cache in [&caches[0], &caches[1], &caches[1]] {
        read(cache, "a", &origin).await;
    }
    let ask = async |args: &str| {
        let ran = levee(url, &format!("--namespace {namespace} --json {args}")).await;
        assert_eq!((ran.status, &*ran.err), (0, ""), "{args}: {ran:?}");
        ran.json()
    };

    let fleet = ask("fleet").await;
    assert_eq!((&fleet["answered"], &fleet["found"][1]["release"]), (&json!(2), &json!("v7")));
    let entry = &ask("inspect --key a").await["found"][0];
    assert_eq!((&entry["copies_in_memory"], &entry["tags"]), (&json!(2), &json!(["tag:a"])));
    assert_eq!(ask("top").await["found"]["hottest"][0]["count"], 2);
    assert_eq!(ask("why").await["layers"]["values"]["misses"], 1);
    for (args, is_off) in [("off", true), ("on", false)] {
        assert_eq!(ask(args).await["off"]["all"], is_off);
        assert!(caches.iter().all(|cache| cache.switched_off().all == is_off));
    }
    assert_eq!(ask("purge --tag tag:a").await["confirmed"], true);
    assert!(caches[1].get::<u64>("a").await.is_none());

    let checks = ask("doctor").await["checks"].as_array().unwrap().clone();
    let topology = checks.iter().find(|check| check["name"] == "topology").unwrap();
    topology["finding"].as_str().unwrap().to_owned()
}

async fn assert_works_as_the_manuals_user(topology: Topology, purposes: &[&str], finding: &str) {
    let (redis, manual) =
        (Deployment::start(topology).await, include_str!("../../../../docs/redis.md"));
    for purpose in purposes {
        let mut lines = manual.lines().skip_while(|line| line != purpose);
        redis.command(&Vec::from_iter(lines.nth(1).unwrap().split(' '))).await;
    }
    let url = redis.url().replace("://", "://shop:PASSWORD@");
    assert_eq!(assert_all_commands_work(&url, "shop").await, finding);
    for primary in redis.primaries().await {
        assert_eq!(primary.command(&["ACL", "LOG"]).await.list(), []);
        assert_eq!(primary.keys("*trial*").await, [""; 0]);
    }
}

#[tokio::test]
async fn the_manuals_acl_is_enough_on_one_server() {
    assert_works_as_the_manuals_user(Topology::Standalone, &["# Always"], "one server").await;
}

#[tokio::test]
async fn the_manuals_acl_is_enough_under_sentinel() {
    let (purposes, finding) = (["# Always", "# Under Sentinel"], "one primary, under Sentinel");
    assert_works_as_the_manuals_user(Topology::Sentinel, &purposes, finding).await;
}

#[tokio::test]
async fn the_manuals_acl_is_enough_on_a_cluster() {
    let (purposes, finding) = (["# Always", "# On a cluster"], "a cluster with 3 primaries");
    assert_works_as_the_manuals_user(Topology::Cluster, &purposes, finding).await;
}

#[tokio::test]
async fn it_works_on_a_distant_managed_service_with_sharded_channels() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    proxy.restrict(&[KeysBySlot, ChannelsBySlot, NoReceiverCounts, PlainScripts, NoAdministration]);
    proxy.set_latency(std::time::Duration::from_millis(5));
    let topology = assert_all_commands_work(&proxy.url(), "test").await;
    assert_eq!(topology, "a cluster behind one address, with sharded pub/sub");
}

#[tokio::test]
async fn a_silent_member_is_named_and_does_not_stop_the_others() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let (_awake, silent) =
        (connected(patient(redis.url())).await, connected(patient(proxy.url())).await);
    let id = silent.health().members.iter().find(|member| member.is_this_instance).unwrap().id;
    proxy.drop_messages(|message| message.mentions("Member"));
    let ran = levee(&redis.url(), "fleet").await;
    assert_eq!(ran.err, format!("warning: member {id:016x} did not answer\n"));
    assert_eq!(ran.success().lines().count(), 2);
}

#[tokio::test]
async fn why_narrows_its_reasons_to_a_route_a_path_or_a_layer() {
    let redis = Redis::start().await;
    let cache = connected(patient(redis.url())).await;
    let page = || axum::routing::get(async || "");
    let app = axum::Router::new().route("/", page()).route("/teas/{id}", page());
    let app = app.route("/files/{*rest}", page()).layer(HttpCacheLayer::new(&cache));
    for url in ["/", "/teas/1", "/files/a/b"] {
        get(&app, url, &[]).await;
    }
    for (wanted, routes) in [
        ("http", &["/", "/files/{*rest}", "/teas/{id}"][..]),
        ("/", &["/"]),
        ("/teas/{id}", &["/teas/{id}"]),
        ("https://shop.test/teas/7/?x=/", &["/teas/{id}"]),
        ("shop.test/teas/7", &["/teas/{id}"]),
        ("/files/https://shop.test/", &["/files/{*rest}"]),
        ("/files/x/y/z", &["/files/{*rest}"]),
        ("/teas/1/reviews", &[]),
    ] {
        let found = levee(&redis.url(), &format!("why --json {wanted}")).await.json();
        let found = found["uncached"].as_array().unwrap().iter().map(|row| &row["route"]);
        assert_eq!(Vec::from_iter(found), routes, "{wanted}");
    }
    for (url, has_hint) in [("shop.test/teas/1", true), ("/teas/1", false)] {
        let out = levee(&redis.url(), &format!("inspect {url}")).await.success();
        assert_eq!(out.contains("give only the path"), has_hint, "{out}");
    }
}
