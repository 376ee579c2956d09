//! Old data is served only inside a window that was granted, and says so.

use std::time::Duration;

use http::StatusCode;
use levee_testkit::Mode;
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{Herd, LOADED, Rig, Site, version};
use levee_tests::web::Answer;
use tower_levee::Cache;

const STAND_IN: &str = "fwd=stale; detail=stale-if-error";

fn stands_in(answer: &Answer) -> bool {
    (answer.status, answer.label(), version(answer)) == (StatusCode::OK, STAND_IN, 1)
}

#[tokio::test]
async fn without_a_window_nothing_stale_is_served() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        rig.origin.set_mode(Mode::Answer);
        site.visit("/item").await;
        rig.advance(60);
        rig.origin.set_mode(Mode::Fail);
        assert_eq!(site.visit("/item").await.status, StatusCode::INTERNAL_SERVER_ERROR);
    }
}

#[tokio::test]
async fn stale_while_revalidate_answers_at_once_and_refreshes_once() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder()).await;
    rig.origin.set_cache_control("max-age=60, stale-while-revalidate=30");
    sites[0].visit("/item").await;
    rig.advance(70);
    rig.origin.bump();
    let refresh = rig.origin.hold_all();
    for _ in 0..2 {
        for answer in Herd::across(&sites, "/item", 5).await.answers().await {
            assert!(answer.label().starts_with("hit; detail=stale-"), "{answer:?}");
            assert_eq!(version(&answer), 1);
        }
    }
    refresh.release();
    for site in &sites {
        site.settled().await;
        assert_eq!(version(&site.get("/item").await), 2);
    }
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn each_window_ends_on_time() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        let site = Site::with_layer(Cache::clone(&site), &rig.origin, |layer| {
            layer.ttl(MINUTE).stale_while_revalidate(MINUTE).stale_if_error(2 * MINUTE)
        });
        rig.origin.set_mode(Mode::Answer);
        assert_eq!(site.visit("/item").await.label(), LOADED);
        rig.origin.set_mode(Mode::Fail);
        rig.advance(110);
        assert!(site.visit("/item").await.label().starts_with("hit; detail=stale-"));
        rig.advance(10);
        assert!(stands_in(&site.visit("/item").await));
        rig.advance(60);
        assert_eq!(site.visit("/item").await.status, StatusCode::INTERNAL_SERVER_ERROR);
    }
}

#[tokio::test]
async fn stale_if_error_covers_a_failure_and_a_panic_on_every_instance() {
    let rig = Rig::start().await;
    let sites: [Site; 2] = rig.sites(rig.builder()).await;
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    sites[0].visit("/item").await;
    rig.advance(70);
    for mode in [Mode::Fail, Mode::Panic] {
        rig.origin.set_mode(mode);
        let load = rig.origin.hold_all();
        let herd = Herd::across(&sites, "/item", 5).await;
        load.release();
        assert!(herd.answers().await.iter().all(stands_in));
    }
    rig.origin.set_mode(Mode::Answer);
    assert_eq!(sites[1].visit("/item").await.label(), LOADED);
}

#[tokio::test]
async fn stale_if_error_covers_the_origin_limit_and_the_load_timeout() {
    let rig = Rig::start().await;
    let builder = rig.builder().max_loads(1).origin_wait(Duration::ZERO);
    let site = rig.site_from(builder.load_timeout(Duration::from_secs(1))).await;
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    site.visit("/slow").await;
    site.visit("/crowded").await;
    rig.advance(70);
    let load = rig.origin.hold_all();
    let _leader = site.herd("/slow", 1).await;
    load.reached().await;
    let waiters = site.herd("/slow", 5).await;
    assert!(stands_in(&site.get("/crowded").await));
    assert!(waiters.answers().await.iter().all(stands_in));
}

#[tokio::test]
async fn a_copy_is_kept_past_its_memory_ttl_to_stand_in_without_redis() {
    let rig = Rig::start().await;
    let cache = connected(rig.builder()).await;
    let site = Site::with_layer(cache, &rig.origin, |it| it.ttl(MINUTE).stale_if_error(MINUTE));
    site.visit("/item").await;
    rig.redis.kill();
    rig.origin.set_mode(Mode::Fail);
    for seconds in [10, 90] {
        rig.advance(seconds);
        assert!(stands_in(&site.visit("/item").await));
    }
}
