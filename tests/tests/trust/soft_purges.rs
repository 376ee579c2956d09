//! `expire_tag` ends freshness and starts the stale windows. Without a window it is a purge.

use std::time::Duration;

use levee_testkit::{Mode, Origin};
use levee_tests::checker::Topology;
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, LOADED, version};
use tower_levee::{Cache, CachePolicy};

use crate::stage::{Actor, Stage};
use crate::{SPARED, TAGGED, on_both_topologies};

on_both_topologies! {
    a_page_is_served_stale_from_either_tier_while_one_refresh_runs,
    a_value_is_served_stale_from_either_tier_while_one_refresh_runs,
    without_a_window_it_is_a_purge,
    a_load_in_flight_is_not_taken_for_fresh,
}

const WINDOW: Duration = Duration::from_secs(20);
const REVALIDATING: &str = "max-age=600, stale-while-revalidate=20";

/// A purger, an instance that has the entry in memory, and one that must read it from Redis.
async fn fleet(topology: Topology, cache_control: &'static str) -> (Stage, [Actor; 3]) {
    let stage = Stage::start(topology).await;
    stage.origin.set_cache_control(cache_control);
    let actors = [stage.actor().await, stage.actor().await, stage.actor().await];
    for actor in &actors[..2] {
        actor.visit(TAGGED).await;
    }
    (stage, actors)
}

/// The value under the tag `a`, and whether it is stale.
async fn value(cache: &Cache, origin: &Origin, window: Duration) -> (u64, bool) {
    let policy = CachePolicy::new().ttl(10 * MINUTE).stale_while_revalidate(window).tag("a");
    let load = origin.call();
    let value = cache.get_or_load("key", policy, || load).await.unwrap();
    (*value, value.is_stale())
}

async fn settle(actors: &[Actor]) {
    for actor in actors {
        actor.settled().await;
    }
}

async fn a_page_is_served_stale_from_either_tier_while_one_refresh_runs(topology: Topology) {
    let (stage, actors) = fleet(topology, REVALIDATING).await;
    actors[1].visit(SPARED).await;
    stage.origin.bump();
    actors[0].expire_tag("a").await.unwrap();

    let refresh = stage.origin.hold_all();
    for (actor, tier) in actors.iter().zip(["memory", "memory", "redis"]) {
        let answer = actor.get(TAGGED).await;
        assert_eq!((version(&answer), answer.label()), (1, &*format!("hit; detail=stale-{tier}")));
    }
    refresh.reached().await;
    refresh.release();
    settle(&actors).await;
    for actor in &actors {
        let answer = actor.visit(TAGGED).await;
        assert_eq!(version(&answer), 2);
        assert!([FROM_MEMORY, FROM_REDIS].contains(&answer.label()), "{answer:?}");
    }
    assert_eq!(actors[1].get(SPARED).await.label(), FROM_MEMORY);
    assert_eq!(stage.origin.calls(), 3);
}

async fn a_value_is_served_stale_from_either_tier_while_one_refresh_runs(topology: Topology) {
    let ((stage, actors), origin) = (fleet(topology, REVALIDATING).await, Origin::new());
    for actor in &actors[..2] {
        value(actor, &origin, WINDOW).await;
        actor.settled().await;
    }
    origin.bump();
    actors[0].expire_tags(["unrelated", "a"]).await.unwrap();

    let refresh = origin.hold_all();
    for actor in &actors {
        assert_eq!(value(actor, &origin, WINDOW).await, (1, true));
    }
    refresh.reached().await;
    refresh.release();
    settle(&actors).await;
    for actor in actors.iter().chain([&stage.actor().await]) {
        assert_eq!(value(actor, &origin, WINDOW).await, (2, false));
    }
    assert_eq!(origin.calls(), 2);
}

async fn without_a_window_it_is_a_purge(topology: Topology) {
    let (stage, actors) = fleet(topology, "max-age=600").await;
    for actor in &actors[..2] {
        value(actor, &stage.origin, Duration::ZERO).await;
        actor.settled().await;
    }
    actors[0].expire_tag("a").await.unwrap();
    for actor in &actors {
        assert!(!actor.has(TAGGED).await);
        assert_eq!(actor.get_value("key").await, None);
    }
    stage.origin.bump();
    assert_eq!(actors[1].visit(TAGGED).await.label(), LOADED);
    let shared = actors[2].get(TAGGED).await;
    assert_eq!((version(&shared), shared.label()), (2, FROM_REDIS));
}

async fn a_load_in_flight_is_not_taken_for_fresh(topology: Topology) {
    let (stage, [purger, loader, reader]) = fleet(topology, REVALIDATING).await;
    let (uri, load) = ("/in-flight?tags=a", stage.origin.hold_next(1));
    let early = loader.herd(uri, 1).await;
    load.reached().await;
    stage.origin.bump();
    purger.expire_tag("a").await.unwrap();
    load.release();
    assert_eq!(early.versions().await, [1]);
    loader.settled().await;

    assert!(!loader.has(uri).await && !reader.has(uri).await);
    assert_eq!(version(&loader.get(uri).await), 2);
}

#[tokio::test]
async fn the_window_runs_from_the_first_soft_purge() {
    let (stage, actors) = fleet(Topology::Standalone, REVALIDATING).await;
    for _ in 0..2 {
        actors[0].expire_tag("a").await.unwrap();
        assert!(stage.actor().await.has(TAGGED).await && actors[1].has(TAGGED).await);
        stage.clock.advance(WINDOW / 2 + Duration::from_secs(1));
    }
    for actor in &actors {
        assert!(!actor.has(TAGGED).await);
    }
}

#[tokio::test]
async fn under_stale_if_error_the_page_only_stands_in_for_a_failed_load() {
    let (stage, actors) = fleet(Topology::Standalone, "max-age=600, stale-if-error=20").await;
    actors[0].expire_tag("a").await.unwrap();
    stage.origin.set_mode(Mode::Fail);
    for actor in &actors {
        let calls = stage.origin.calls();
        let answer = actor.visit(TAGGED).await;
        assert_eq!((version(&answer), stage.origin.calls()), (1, calls + 1));
        assert!(answer.label().contains("stale"), "{answer:?}");
    }
    stage.clock.advance(WINDOW + Duration::from_secs(1));
    assert_eq!(actors[1].visit(TAGGED).await.status, 500);
}

#[tokio::test]
async fn a_purge_ends_what_a_soft_purge_left_and_is_not_undone_by_one() {
    let (_stage, actors) = fleet(Topology::Standalone, REVALIDATING).await;
    actors[0].expire_tag("a").await.unwrap();
    actors[0].invalidate_tag("a").await.unwrap();
    actors[0].expire_tag("a").await.unwrap();
    for actor in &actors {
        assert!(!actor.has(TAGGED).await);
    }
}

#[tokio::test]
async fn it_works_without_redis() {
    let (cache, origin) = (Cache::builder("test").build().unwrap(), Origin::new());
    value(&cache, &origin, WINDOW).await;
    origin.bump();
    cache.expire_tag("a").await.unwrap();
    assert_eq!(value(&cache, &origin, WINDOW).await, (1, true));
    cache.settle().await;
    assert_eq!(value(&cache, &origin, WINDOW).await, (2, false));
}
