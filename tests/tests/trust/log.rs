//! An instance reads the announcements that it missed from Redis's log, and keeps its memory.

use levee_tests::checker::Topology;
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, version};

use crate::stage::{Actor, COUNTER, LOG, Stage};
use crate::{SPARED, TAGGED, on_both_topologies};

on_both_topologies! {
    purges_during_a_disconnection_are_read_from_the_log,
    a_lost_announcement_is_read_from_the_log_before_it_is_acknowledged,
    memory_is_dropped_if_the_log_has_been_evicted,
}

/// A purger, and a listener that has both pages in memory although the origin has moved on.
async fn pair(topology: Topology) -> (Stage, Actor, Actor) {
    let stage = Stage::start(topology).await;
    let (purger, listener) = (stage.actor().await, stage.actor().await);
    for uri in [TAGGED, SPARED] {
        listener.visit(uri).await;
    }
    stage.origin.bump();
    (stage, purger, listener)
}

async fn assert_lost_only_the_purged_page(listener: &Actor) {
    assert_eq!(version(&listener.get(TAGGED).await), 2);
    assert_eq!((listener.get(SPARED).await.label(), listener.stats().gaps), (FROM_MEMORY, 0));
}

async fn assert_dropped_its_memory(listener: &Actor) {
    assert_eq!(version(&listener.get(TAGGED).await), 2);
    assert_eq!((listener.get(SPARED).await.label(), listener.stats().gaps), (FROM_REDIS, 1));
}

async fn purges_during_a_disconnection_are_read_from_the_log(topology: Topology) {
    let (_stage, purger, listener) = pair(topology).await;
    listener.cut_off().await;
    // More than one read of the log returns.
    for tag in (0..600).map(|number| number.to_string()).chain(["a".into()]) {
        purger.invalidate_tag(tag).await.unwrap();
    }
    listener.let_back().await;
    assert_lost_only_the_purged_page(&listener).await;
}

async fn a_lost_announcement_is_read_from_the_log_before_it_is_acknowledged(topology: Topology) {
    let (_stage, purger, listener) = pair(topology).await;
    listener.proxy.drop_messages(|message| message.mentions("levee:test:bus:0"));
    purger.invalidate_tag("a").await.unwrap();
    assert!(listener.proxy.messages_dropped() > 0);
    assert_lost_only_the_purged_page(&listener).await;
}

async fn memory_is_dropped_if_the_log_has_been_evicted(topology: Topology) {
    let (stage, purger, listener) = pair(topology).await;
    listener.cut_off().await;
    purger.invalidate_tag("a").await.unwrap();
    assert_eq!(stage.command(&["DEL", LOG]).await.int(), 1);
    purger.invalidate_tag("later").await.unwrap();
    listener.let_back().await;
    assert_dropped_its_memory(&listener).await;
}

#[tokio::test]
async fn the_log_is_bounded_and_memory_is_dropped_if_it_does_not_reach_back() {
    let (stage, purger, listener) = pair(Topology::Standalone).await;
    listener.cut_off().await;
    purger.proxy.stop_recording();
    purger.invalidate_tag("a").await.unwrap();
    for round in 0..80 {
        purger.invalidate_tags((0..1024).map(|tag| format!("{round}/{tag}"))).await.unwrap();
    }
    let log = stage.command(&["ZRANGE", LOG, "0", "-1"]).await;
    let bytes: usize = log.list().iter().map(|announcement| announcement.bytes().len()).sum();
    assert!((1 << 20..=2 << 20).contains(&bytes), "{bytes}");
    listener.let_back().await;
    assert_dropped_its_memory(&listener).await;
}

#[tokio::test]
async fn fields_and_words_of_a_later_release_cost_no_memory() {
    let (stage, purger, listener) = pair(Topology::Standalone).await;
    let announce = "local epoch, number = string.match(redis.call('GET', KEYS[1]), '(%x+) (%d+)')
        local position = epoch .. ' ' .. (number + 1)
        redis.call('SET', KEYS[1], position)
        redis.call('PUBLISH', KEYS[1] .. ':0', position .. ' 1 ' .. ARGV[1])";
    let words = format!("6c657665652e31ff{:016x} region=eu ~", 7);
    stage.command(&["EVAL", announce, "1", COUNTER, &words]).await;
    let own_channel = format!("levee:test:echo:{}", listener.id());
    for channel in [&own_channel, "levee:test:members:0"] {
        assert!(stage.command(&["PUBLISH", channel, "greeting a 1 1"]).await.int() > 0);
    }
    // Its acknowledgement shows that the listener has heard all of that.
    purger.invalidate_tag("a").await.unwrap();
    assert_lost_only_the_purged_page(&listener).await;
    assert_eq!(listener.stats().connections, 1);
}
