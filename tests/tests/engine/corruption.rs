//! Whatever is wrong in Redis is a miss, and the next load mends it.

use levee_testkit::{Links, eventually};
use levee_tests::site::{FROM_REDIS, LOADED, Rig, version};

async fn assert_missed_then_mended(rig: &Rig, uri: &str) {
    let [first, second] = rig.sites(rig.builder()).await;
    let new = rig.origin.bump();
    let answer = first.visit(uri).await;
    assert_eq!((answer.label(), version(&answer)), (LOADED, new));
    let answer = second.visit(uri).await;
    assert_eq!((answer.label(), version(&answer)), (FROM_REDIS, new));
}

#[tokio::test]
async fn an_entry_that_is_junk_cut_short_or_of_another_version_is_a_miss() {
    let rig = Rig::start().await;
    rig.site().await.visit("/item").await;
    let key = rig.key('e').await;
    let damages: [fn(&mut Vec<u8>); 7] = [
        |value| *value = b"junk".to_vec(),
        |value| value.clear(),
        |value| value.truncate(9),
        |value| value.truncate(value.len() - 1),
        |value| value.push(0),
        |value| value[0] += 1,
        |value| *value.iter_mut().nth_back(4).unwrap() ^= 1,
    ];
    for damage in damages {
        let mut value = rig.redis.command(&["GET", &key]).await.bytes().to_vec();
        damage(&mut value);
        rig.redis.command(&[b"SET", key.as_bytes(), &value]).await;
        assert_missed_then_mended(&rig, "/item").await;
    }
}

#[tokio::test]
async fn the_entry_of_another_key_is_a_miss() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    site.visit("/item?a").await;
    let key = rig.key('e').await;
    site.visit("/item?b").await;
    let other = rig.keys('e').await.into_iter().find(|other| *other != key).unwrap();
    rig.redis.command(&["RENAME", &other, &key]).await;
    assert_missed_then_mended(&rig, "/item?a").await;
}

#[tokio::test]
async fn keys_of_the_wrong_type_are_replaced() {
    let rig = Rig::start().await;
    let ((site, proxy), uri) = (rig.proxied(rig.builder()).await, "/item?tags=a&pad=20000");
    site.visit(uri).await;
    let entry = rig.key('e').await;
    let mut keys = [rig.keys('t').await, rig.keys('s').await].concat();
    keys.extend([entry.replace(":e1:", ":l1:"), entry.clone()]);
    for key in &keys {
        for (command, value) in [("LPUSH", "junk"), ("SET", "junk")] {
            rig.redis.command(&["DEL", key, &entry]).await;
            rig.redis.command(&[command, key, value]).await;
            assert_missed_then_mended(&rig, uri).await;
        }
    }

    // An instance with a large copy reads the entry in another way.
    rig.redis.command(&["DEL", &entry]).await;
    rig.redis.command(&["LPUSH", &entry, "junk"]).await;
    // The next heartbeat would confirm its copy without that.
    proxy.stall(Links::Subscribers);
    rig.advance(3);
    assert_eq!(site.get(uri).await.label(), LOADED);
    proxy.resume();
    site.settled().await;
    assert_eq!(rig.site().await.visit(uri).await.label(), FROM_REDIS);
}

#[tokio::test]
async fn a_bus_counter_that_is_junk_starts_again() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    for command in ["LPUSH", "SET"] {
        let gaps = site.stats().gaps;
        let script = "redis.call('DEL', KEYS[1]) redis.call(ARGV[1], KEYS[1], 'junk')";
        rig.redis.command(&["EVAL", script, "1", "levee:test:bus", command]).await;
        assert_eq!(site.visit(&format!("/during/{command}")).await.label(), LOADED);
        eventually("the instance drops its memory", async || site.stats().gaps > gaps).await;
        assert_missed_then_mended(&rig, &format!("/after/{command}")).await;
    }
}

#[tokio::test]
async fn a_lease_with_more_time_left_than_it_was_given_holds_up_nobody() {
    let rig = Rig::start().await;
    rig.site().await.visit("/item").await;
    let entry = rig.key('e').await;
    let lease = entry.replace(":e1:", ":l1:");
    rig.redis.command(&["DEL", &entry]).await;
    rig.redis.command(&["HSET", &lease, "holder", "gone", "length", "1500"]).await;
    rig.redis.command(&["EXPIRE", &lease, "3600"]).await;
    assert_missed_then_mended(&rig, "/item").await;
}
