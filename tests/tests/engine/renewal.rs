//! A copy in memory is confirmed by Redis, cheaply and before anyone has to wait for that.

use std::time::Duration;

use levee_testkit::{Command, Proxy, eventually};
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, LOADED, Rig, Site, version};

/// An instance with a memory TTL of 20 s, whose proxy sees no heartbeat.
async fn quiet(rig: &Rig) -> (Site, Proxy) {
    let builder = rig.builder().memory_ttl(Duration::from_secs(20));
    let (site, proxy) = rig.proxied(builder.heartbeat(Duration::from_secs(600))).await;
    proxy.reset_record();
    (site, proxy)
}

#[tokio::test]
async fn a_hot_key_never_waits_for_redis() {
    let rig = Rig::start().await;
    let (site, proxy) = quiet(&rig).await;
    site.visit("/item").await;
    for _ in 0..3 {
        rig.advance(16);
        let renewal = proxy.hold_reply(|command| command.is("MGET"));
        assert_eq!(site.get("/item").await.label(), FROM_MEMORY);
        renewal.reached().await;
        assert_eq!(site.get("/item").await.label(), FROM_MEMORY);
        renewal.release();
        site.settled().await;
    }
    assert_eq!((rig.origin.calls(), proxy.count(|command| command.is("MGET"))), (1, 4));
}

#[tokio::test]
async fn past_its_memory_ttl_a_copy_is_served_only_if_redis_confirms_it() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit("/item").await;
    // Otherwise the heartbeat that a read brings forward could confirm the copy first.
    let _echo = proxy.hold_message(|message| message.mentions("echo"));
    rig.advance(3);
    assert_eq!(site.get("/item").await.label(), FROM_REDIS);
    rig.redis.command(&["DEL", &rig.key('e').await]).await;
    rig.advance(3);
    assert_eq!(site.get("/item").await.label(), LOADED);
}

#[tokio::test]
async fn a_large_unchanged_entry_is_renewed_without_its_body() {
    let rig = Rig::start().await;
    let (site, proxy) = quiet(&rig).await;
    let uri = "/item?pad=100000&tags=a";
    site.visit(uri).await;
    proxy.reset_record();
    for (wait, label) in [(16, FROM_MEMORY), (21, FROM_REDIS)] {
        rig.advance(wait);
        let answer = site.visit(uri).await;
        assert_eq!((answer.label(), answer.body.len()), (label, 100_001));
    }
    assert!((1..1000).contains(&proxy.bytes_returned()), "{}", proxy.bytes_returned());
}

#[tokio::test]
async fn a_large_entry_that_another_instance_replaced_is_fetched() {
    let rig = Rig::start().await;
    let [first, second] = rig.sites(rig.builder()).await;
    let uri = "/item?pad=100000&tags=a";
    first.visit(uri).await;
    rig.advance(55);
    rig.origin.bump();
    second.visit(uri).await;
    let answer = first.visit(uri).await;
    assert_eq!((version(&answer), answer.label()), (2, FROM_REDIS));
}

#[tokio::test]
async fn a_redis_hit_is_one_command_with_tags_or_without() {
    let rig = Rig::start().await;
    let (writer, (reader, proxy)) = (rig.site().await, quiet(&rig).await);
    for uri in ["/plain", "/tagged?tags=a,b,c"] {
        writer.visit(uri).await;
        proxy.reset_record();
        assert_eq!(reader.visit(uri).await.label(), FROM_REDIS);
        assert_eq!(reader.visit(uri).await.label(), FROM_MEMORY);
        assert_eq!(proxy.commands().len(), 1);
    }
}

#[tokio::test]
async fn a_renewal_does_not_go_back_to_an_older_entry_in_redis() {
    let rig = Rig::start().await;
    let (site, _proxy) = quiet(&rig).await;
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    site.visit("/item").await;
    rig.redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await;
    rig.advance(61);
    rig.origin.bump();
    site.visit("/item").await;

    rig.advance(16);
    let reload = rig.origin.hold_all();
    site.get("/item").await;
    reload.reached().await;
    let during = site.herd("/item", 1).await;
    reload.release();
    let answer = &during.answers().await[0];
    assert_eq!((version(answer), answer.label()), (2, FROM_MEMORY));
}

#[tokio::test]
async fn a_read_that_a_load_overtakes_does_not_replace_its_entry() {
    // So large that its store takes its tokens in a step of their own.
    let (rig, uri) = (Rig::start().await, "/item?pad=20000");
    let (site, proxy) = quiet(&rig).await;
    site.visit(uri).await;
    rig.advance(55);
    rig.origin.bump();
    let refresh = rig.origin.hold_next(1);
    site.get(uri).await;
    refresh.reached().await;

    let store =
        proxy.hold_reply(|command: &Command| command.is_script() && command.mentions(":t:"));
    refresh.release();
    store.reached().await;
    // The new copy is due for a visit, while Redis still has the entry before it.
    rig.advance(16);
    proxy.reset_record();
    assert_eq!(version(&site.get(uri).await), 2);
    eventually("Redis is read", async || proxy.count(|command| command.is("MGET")) > 0).await;
    store.release();
    site.settled().await;
    assert_eq!(version(&site.get(uri).await), 2);
    assert_eq!(rig.origin.calls(), 2);
}
