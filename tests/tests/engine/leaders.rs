//! Leaders that panic, hang or stall.

use std::time::Duration;

use http::StatusCode;
use levee_testkit::{Mode, eventually};
use levee_tests::site::{Backend, FROM_MEMORY, LOADED, Rig, Site, version};
use tower_levee::Cache;

const TIMEOUT: Duration = Duration::from_secs(30);

/// For tests on tokio's paused timer.
fn alone(origin: &Backend) -> Site {
    Site::new(Cache::builder("test").load_timeout(TIMEOUT / 3).build().unwrap(), origin)
}

#[tokio::test]
async fn a_panic_reaches_its_own_request_and_waiters_get_a_502() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        rig.origin.set_mode(Mode::Panic);
        let load = rig.origin.hold_next(1);
        let leader = tokio::spawn(site.get("/item"));
        load.reached().await;
        let waiters = site.herd("/item", 10).await;
        rig.origin.set_mode(Mode::Answer);
        load.release();

        assert!(leader.await.unwrap_err().is_panic());
        for answer in waiters.answers().await {
            assert_eq!(answer.status, StatusCode::BAD_GATEWAY);
        }
        assert_eq!(site.visit("/item").await.label(), LOADED);
        assert_eq!(site.stats().loads_in_flight, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_load_timeout_waiters_get_a_504_and_the_leaders_request_goes_on() {
    let origin = Backend::default();
    let site = alone(&origin);
    let load = origin.hold_next(1);
    let (leader, waiters) = (site.herd("/item", 1).await, site.herd("/item", 10).await);
    for answer in waiters.answers().await {
        assert_eq!(answer.status, StatusCode::GATEWAY_TIMEOUT);
    }

    origin.bump();
    assert_eq!(version(&site.get("/item").await), 2);
    load.release();
    assert_eq!(leader.versions().await, [1]);
    assert_eq!(version(&site.visit("/item").await), 2, "the late load is not stored");
}

#[tokio::test(start_paused = true)]
async fn a_load_without_a_caller_is_cancelled_at_the_load_timeout() {
    let origin = Backend::default();
    let site = alone(&origin);
    origin.set_mode(Mode::Hang);
    let leader = site.herd("/item", 1).await;
    origin.entered(1).await;
    leader.hang_up().await;
    assert_eq!(origin.running(), 1);
    site.settled().await;
    assert_eq!((origin.running(), site.stats().loads_in_flight), (0, 0));
}

#[tokio::test]
async fn a_hung_load_gives_its_lease_to_another_instance() {
    let rig = Rig::start().await;
    let hasty = rig.builder().load_timeout(Duration::from_millis(500)).lease(2 * TIMEOUT);
    let (hung, other) = (rig.site_from(hasty).await, rig.site().await);
    let load = rig.origin.hold_next(1);
    let _leader = hung.herd("/item", 1).await;
    load.reached().await;
    rig.origin.bump();
    assert_eq!(other.herd("/item", 10).await.versions().await, [2]);
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn waiting_for_another_instance_ends_at_the_load_timeout() {
    let rig = Rig::start().await;
    let hasty = rig.builder().load_timeout(Duration::from_millis(200));
    let (slow, waiting) = (rig.site().await, rig.site_from(hasty).await);
    let load = rig.origin.hold_all();
    let _leader = slow.herd("/item", 1).await;
    load.reached().await;
    for answer in waiting.herd("/item", 5).await.answers().await {
        assert_eq!(answer.status, StatusCode::GATEWAY_TIMEOUT);
    }
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn a_refresh_that_panics_or_hangs_leaves_the_key_working() {
    let rig = Rig::start().await;
    let hasty = rig.with_and_without_redis(|builder| builder.load_timeout(Duration::from_secs(1)));
    for site in hasty.await {
        for (uri, mode) in [("/panic", Mode::Panic), ("/hang", Mode::Hang)] {
            let old = version(&site.visit(uri).await);
            rig.advance(55);
            rig.origin.set_mode(mode);
            assert_eq!(version(&site.visit(uri).await), old);
            assert_eq!((rig.origin.running(), rig.keys('l').await.len()), (0, 0));

            rig.origin.set_mode(Mode::Answer);
            let new = rig.origin.bump();
            rig.advance(1);
            assert_eq!(version(&site.visit(uri).await), old);
            assert_eq!(version(&site.visit(uri).await), new);
        }
    }
}

#[tokio::test]
async fn a_holder_that_stalled_past_its_lease_overwrites_nothing() {
    let rig = Rig::start().await;
    let [stalled, successor] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_next(1);
    let leader = stalled.herd("/item", 1).await;
    load.reached().await;
    rig.redis.command(&["DEL", &rig.key('l').await]).await;
    rig.origin.bump();
    assert_eq!(version(&successor.visit("/item").await), 2);

    load.release();
    assert_eq!(leader.versions().await, [1]);
    stalled.settled().await;
    assert_eq!(version(&stalled.get("/item").await), 2);
    assert_eq!(version(&rig.site().await.get("/item").await), 2);
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn a_holder_that_stalled_past_its_lease_does_not_release_the_next() {
    let rig = Rig::start().await;
    let [stalled, successor] = rig.sites(rig.builder()).await;
    for (uri, mode) in [("/stores", Mode::Answer), ("/fails", Mode::Fail)] {
        rig.origin.set_mode(mode);
        let (first, second) = (rig.origin.hold_next(1), rig.origin.hold_next(1));
        let old = stalled.herd(uri, 1).await;
        first.reached().await;
        let lease = rig.key('l').await;
        rig.redis.command(&["PEXPIRE", &lease, "0"]).await;
        rig.origin.set_mode(Mode::Answer);
        let new = successor.herd(uri, 1).await;
        second.reached().await;

        first.release();
        old.answers().await;
        stalled.settled().await;
        assert_eq!(rig.keys('l').await, [lease]);
        second.release();
        new.answers().await;
        eventually("the lease is released", async || rig.keys('l').await.is_empty()).await;
        assert_eq!(successor.visit(uri).await.label(), FROM_MEMORY);
    }
}

#[tokio::test(start_paused = true)]
async fn an_uncacheable_load_that_outlasts_the_timeout_stops_the_queueing() {
    let origin = Backend::default();
    origin.set_cache_control("no-store");
    origin.set_delay(TIMEOUT / 2);
    let site = alone(&origin);
    assert_eq!(site.get("/poll").await.status, StatusCode::OK);
    assert_eq!(site.herd("/poll", 3).await.versions().await, [1]);
    assert_eq!(origin.calls(), 4);
}
