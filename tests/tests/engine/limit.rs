//! The origin limit.

use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use levee_tests::site::{Backend, FROM_MEMORY, LOADED, Rig, Site};
use tower_levee::{Cache, CacheBuilder};

#[tokio::test]
async fn past_the_limit_requests_get_a_503_with_retry_after_and_hits_flow() {
    let rig = Rig::start().await;
    // One route gets two of three slots.
    let tight = |builder: CacheBuilder| builder.max_loads(3).origin_wait(Duration::from_millis(50));
    for site in rig.with_and_without_redis(tight).await {
        site.visit("/warm").await;
        let loads = rig.origin.hold_all();
        let running = [site.herd("/a", 1).await, site.herd("/b", 1).await];
        loads.reached_by(2).await;

        for answer in site.herd("/c", 5).await.answers().await {
            assert_eq!(answer.status, StatusCode::SERVICE_UNAVAILABLE);
            assert_eq!(answer.header("retry-after"), Some("1"));
        }
        assert!(site.get("/warm").await.label().starts_with("hit"));
        loads.release();
        for herd in running {
            assert_eq!(herd.versions().await, [1]);
        }
        assert_eq!(site.visit("/c").await.label(), LOADED);
        assert_eq!((site.stats().peak_loads_in_flight, site.stats().total.overloaded), (2, 5));
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_one_route_runs_224_loads_at_once_and_others_wait_a_second() {
    let origin = Backend::default();
    let site = Site::new(Cache::builder("test").build().unwrap(), &origin);
    origin.set_delay(Duration::from_millis(600));
    let answers = join_all((0..1000).map(|id| site.get(&format!("/{id}")))).await;
    let served = answers.iter().filter(|answer| answer.status == StatusCode::OK).count();
    assert_eq!((origin.peak(), served, site.stats().total.overloaded), (224, 448, 552));
    assert_eq!(site.get("/0").await.label(), FROM_MEMORY);
}

#[tokio::test]
async fn the_limit_holds_while_redis_is_down() {
    let rig = Rig::start().await;
    let site = rig.site_from(rig.builder().max_loads(4).origin_wait(Duration::from_secs(30))).await;
    rig.redis.kill();
    rig.origin.set_delay(Duration::from_millis(5));
    let answers = join_all((0..200).map(|id| site.get(&format!("/{}", id % 50)))).await;
    assert!(answers.iter().all(|answer| answer.status == StatusCode::OK));
    // The fourth slot is kept for another route.
    assert_eq!((rig.origin.calls(), rig.origin.peak()), (50, 3));
}

#[tokio::test]
async fn a_bypass_takes_no_slot() {
    let origin = Backend::default();
    let site = Site::new(Cache::builder("test").max_loads(1).build().unwrap(), &origin);
    let load = origin.hold_next(1);
    let _running = site.herd("/a", 1).await;
    load.reached().await;
    assert_eq!(site.send("GET", "/b", &[("cookie", "a=b")]).await.status, StatusCode::OK);
}

#[tokio::test]
async fn an_instance_at_its_limit_leaves_the_key_to_one_with_room() {
    let rig = Rig::start().await;
    let [full, free] = rig.sites(rig.builder().max_loads(1).origin_wait(Duration::ZERO)).await;
    let load = rig.origin.hold_next(1);
    let _running = full.herd("/a", 1).await;
    load.reached().await;
    assert_eq!(full.get("/b").await.status, StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(free.visit("/b").await.label(), LOADED);
}
