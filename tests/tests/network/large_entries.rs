//! Entries that travel in pieces, and those that release 0.1.0 stored whole.

use std::time::Duration;

use futures_util::future::join_all;
use levee_testkit::{Command, Redis, eventually};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_REDIS, LOADED, Rig, version};

use crate::{MIB, figure, fill, page};

fn reads_a_piece(command: &Command) -> bool {
    command.is("HGET")
}

fn writes_a_piece(command: &Command) -> bool {
    command.script_keys().len() == 1 && command.script_keys()[0].starts_with(b"levee:test:u:")
}

/// Stores every large entry whole under its own name, as release 0.1.0 does.
pub async fn store_whole(rig: &Rig) {
    let join = "local fields, pieces = redis.call('HKEYS', KEYS[2]), {}
        local function start(field) return tonumber(string.match(field, ':(%d+)')) end
        table.sort(fields, function(a, b) return start(a) < start(b) end)
        for i, field in ipairs(fields) do pieces[i] = redis.call('HGET', KEYS[2], field) end
        redis.call('SET', KEYS[1], table.concat(pieces), 'KEEPTTL')
        redis.call('DEL', KEYS[2])";
    for body in rig.keys('b').await {
        rig.redis.command(&["EVAL", join, "2", &body.replace(":b1:", ":e1:"), &body]).await;
    }
}

async fn assert_burst_evicts_nothing(size: usize, count: usize, is_whole: bool) {
    let rig = Rig::around(Redis::builder().config("maxmemory-policy allkeys-lru").start().await);
    let builder = rig.builder().load_timeout(10 * MINUTE);
    let uris: Vec<_> = (0..count).map(|id| page(id, size)).collect();
    let lasting = |layer: tower_levee::HttpCacheLayer| layer.ttl(10 * MINUTE);
    let site = async || {
        let cache = levee_tests::fleet::connected(builder.clone()).await;
        levee_tests::site::Site::with_layer(cache, &rig.origin, lasting)
    };
    fill(&site().await, &uris).await;
    if is_whole {
        store_whole(&rig).await;
    }
    let limit = figure(&rig.redis, "used_memory").await * 100 / 63;
    rig.redis.command(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;

    let reader = site().await;
    let answers = join_all(uris.iter().map(|uri| reader.get(uri))).await;
    assert!(answers.iter().all(|it| it.label() == FROM_REDIS && it.body.len() == size + 1));
    assert_eq!((figure(&rig.redis, "evicted_keys").await, rig.origin.calls()), (0, count));
}

#[tokio::test]
async fn a_burst_of_large_reads_makes_redis_evict_nothing() {
    assert_burst_evicts_nothing(MIB, 200, false).await;
}

#[tokio::test]
async fn a_burst_of_reads_just_small_enough_to_go_whole_makes_redis_evict_nothing() {
    assert_burst_evicts_nothing(15_000, 2000, false).await;
}

#[tokio::test]
async fn a_burst_of_reads_of_the_first_releases_large_entries_makes_redis_evict_nothing() {
    assert_burst_evicts_nothing(MIB, 50, true).await;
}

#[tokio::test]
async fn purges_leases_and_small_entries_pass_a_large_read_and_a_large_store() {
    let rig = Rig::start().await;
    let other = rig.site().await;
    fill(&other, &[page(0, MIB), page(1, 10)]).await;
    for (held, uri) in
        [(reads_a_piece as fn(&Command) -> bool, page(0, MIB)), (writes_a_piece, page(2, MIB))]
    {
        let (site, proxy) = rig.proxied(rig.builder()).await;
        let piece = proxy.hold_command(held);
        let large = tokio::spawn(site.get(&uri));
        piece.reached().await;

        assert_eq!(site.get(&page(1, 10)).await.label(), FROM_REDIS);
        site.invalidate_tag("ours").await.unwrap();
        other.invalidate_tag("theirs").await.unwrap();
        let cold = format!("/cold/{}", rig.origin.calls());
        site.get(&cold).await;
        eventually("the small entry is stored", async || other.has(&cold).await).await;
        piece.release();
        assert_eq!(large.await.unwrap().body.len(), MIB + 1);
        assert_eq!((site.stats().connections, site.stats().redis_errors), (1, 0));
    }
}

#[tokio::test]
async fn a_read_that_a_store_overtakes_gets_the_new_entry_whole() {
    let rig = Rig::start().await;
    let writer = rig.site_from(rig.builder().compression(false)).await;
    let (reader, proxy) = rig.proxied(rig.builder()).await;
    let value = |letter: &str| letter.repeat(MIB);
    writer.set("key", MINUTE, value("a")).await.unwrap();
    let mut pieces = 0;
    let middle = proxy.hold_command(move |command| {
        pieces += usize::from(reads_a_piece(command));
        pieces == 8
    });
    let read = tokio::spawn(async move { tower_levee::Cache::get::<String>(&reader, "key").await });
    middle.reached().await;
    writer.set("key", MINUTE, value("b")).await.unwrap();
    middle.release();
    assert!(*read.await.unwrap().expect("a hit") == value("b"));
}

#[tokio::test]
async fn an_entry_whose_body_is_lost_or_damaged_is_a_miss_that_one_load_mends() {
    let (rig, uri) = (Rig::start().await, page(0, 200_000));
    rig.site().await.visit(&uri).await;
    for damage in [
        "redis.call('DEL', KEYS[1])",
        "redis.call('SET', KEYS[1], 'junk')",
        "redis.call('HDEL', KEYS[1], redis.call('HKEYS', KEYS[1])[2])",
        "redis.call('HSET', KEYS[1], redis.call('HKEYS', KEYS[1])[2], 'junk')",
    ] {
        rig.redis.command(&["EVAL", damage, "1", &rig.key('b').await]).await;
        let ([first, second], new) = (rig.sites(rig.builder()).await, rig.origin.bump());
        assert_eq!(first.visit(&uri).await.label(), LOADED, "{damage}");
        let answer = second.visit(&uri).await;
        assert_eq!((answer.label(), version(&answer)), (FROM_REDIS, new), "{damage}");
    }
}

#[tokio::test]
async fn a_body_goes_with_its_entry_and_an_unfinished_one_expires() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder().compression(false)).await;
    let life = async |kind| rig.redis.command(&["PTTL", &rig.key(kind).await]).await.int();
    let piece = proxy.hold_reply(writes_a_piece);
    site.get(&page(0, MIB)).await;
    piece.reached().await;
    assert!(life('u').await > 0);
    piece.release();
    site.settled().await;
    assert!((1..=60_001).contains(&life('b').await) && rig.keys('u').await.is_empty());
    site.invalidate_tag("a").await.unwrap();
    eventually("the body is swept", async || rig.keys('b').await.is_empty()).await;

    site.set("key", MINUTE, "a".repeat(MIB)).await.unwrap();
    assert_eq!(rig.keys('b').await.len(), 1);
    site.set("key", MINUTE, String::from("small")).await.unwrap();
    assert!(rig.keys('b').await.is_empty());
}

#[tokio::test]
async fn a_connection_for_large_entries_that_falls_silent_is_replaced() {
    let rig = Rig::start().await;
    rig.site().await.visit(&page(0, MIB)).await;
    let (site, proxy) = rig.proxied(rig.builder().redis_timeout(Duration::from_millis(500))).await;
    let _for_ever = proxy.hold_command(reads_a_piece);
    assert_eq!(site.get(&page(0, MIB)).await.body.len(), MIB + 1);
    eventually("it reconnects", async || site.stats().connections > 1).await;
}

#[tokio::test]
async fn the_body_of_a_purged_entry_is_not_read() {
    let (rig, uri) = (Rig::start().await, page(0, MIB));
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit(&uri).await;
    site.invalidate_path("/0").await.unwrap();
    assert_eq!(site.visit(&uri).await.label(), LOADED);
    site.clear().await.unwrap();
    assert_eq!(site.visit(&uri).await.label(), LOADED);
    assert_eq!(proxy.count(reads_a_piece), 0);
    assert_eq!(rig.site().await.visit(&uri).await.label(), FROM_REDIS);
}
