//! A key that is read near the end of its life is refreshed in the background, once.

use std::time::Duration;

use http::StatusCode;
use levee_testkit::Mode;
use levee_tests::site::{FROM_MEMORY, Herd, LOADED, Rig, Site, version};

#[tokio::test]
async fn five_instances_near_expiry_refresh_once_and_nobody_waits() {
    let rig = Rig::start().await;
    let sites: [Site; 5] = rig.sites(rig.builder()).await;
    sites[0].visit("/item").await;
    rig.advance(55);
    rig.origin.bump();
    let refresh = rig.origin.hold_all();
    for _ in 0..3 {
        assert_eq!(Herd::across(&sites, "/item", 10).await.versions().await, [1]);
    }
    refresh.reached().await;
    refresh.release();
    for site in &sites {
        site.settled().await;
        let answer = site.get("/item").await;
        assert_eq!((version(&answer), answer.label()), (2, FROM_MEMORY));
    }
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn under_steady_traffic_each_life_has_one_refresh_and_no_request_misses() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder().xfetch_beta(0.0)).await;
    sites[0].visit("/item").await;
    let mut loaded_at = vec![0];
    for second in 1..=300 {
        rig.advance(1);
        rig.origin.set_value(second);
        for site in &sites {
            let answer = site.visit("/item").await;
            assert!(answer.label().starts_with("hit"), "{answer:?}");
            assert!(second - version(&answer) < 60);
        }
        loaded_at.resize(rig.origin.calls(), second);
    }
    assert!(loaded_at.len() > 5);
    assert!(loaded_at.windows(2).all(|pair| pair[1] - pair[0] >= 30), "{loaded_at:?}");
}

#[tokio::test]
async fn a_load_of_half_the_ttl_starts_no_refresh_loop() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        let calls = rig.origin.calls();
        for life in 1..=3 {
            let load = rig.origin.hold_next(1);
            let request = site.herd("/item", 1).await;
            load.reached().await;
            rig.advance(29);
            load.release();
            request.answers().await;
            site.settled().await;
            for _ in 0..25 {
                assert_eq!(site.visit("/item").await.label(), FROM_MEMORY);
                rig.advance(1);
            }
            assert_eq!(rig.origin.calls() - calls, life);
            rig.advance(5);
        }
    }
}

#[tokio::test]
async fn a_slow_load_is_refreshed_earlier_also_by_an_instance_that_never_ran_it() {
    let rig = Rig::start().await;
    let [loader, reader] = rig.sites(rig.builder().xfetch_beta(0.0)).await;
    let load = rig.origin.hold_next(1);
    let slow = loader.herd("/slow", 1).await;
    load.reached().await;
    rig.advance(8);
    load.release();
    slow.answers().await;
    loader.visit("/quick").await;

    rig.advance(40);
    reader.visit("/quick").await;
    assert_eq!(rig.origin.calls(), 2);
    reader.visit("/slow").await;
    assert_eq!(rig.origin.calls(), 3);
}

#[tokio::test]
async fn a_refresh_takes_a_newer_entry_from_redis_in_place_of_a_load() {
    let rig = Rig::start().await;
    let [first, second] = rig.sites(rig.builder().memory_ttl(Duration::from_secs(100))).await;
    first.visit("/item").await;
    second.visit("/item").await;
    rig.advance(55);
    rig.origin.bump();
    for site in [first, second] {
        assert_eq!(version(&site.visit("/item").await), 1);
        assert_eq!(version(&site.visit("/item").await), 2);
    }
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn a_request_after_expiry_joins_the_refresh_under_way() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        site.visit("/item").await;
        rig.advance(55);
        let (new, refresh) = (rig.origin.bump(), rig.origin.hold_all());
        site.get("/item").await;
        refresh.reached().await;
        rig.advance(5);
        let herd = site.herd("/item", 10).await;
        refresh.release();
        assert_eq!(herd.versions().await, [new]);
        assert_eq!(site.stats().total.loads, 2);
    }
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_copy_and_backs_off() {
    let rig = Rig::start().await;
    rig.origin.set_cache_control("max-age=1000");
    for site in rig.with_and_without_redis(|builder| builder).await {
        rig.origin.set_mode(Mode::Answer);
        site.visit("/item").await;
        rig.advance(910);
        rig.origin.set_mode(Mode::Fail);
        for _ in 0..200 {
            assert_eq!(version(&site.visit("/item").await), 1);
            rig.clock.advance(Duration::from_millis(50));
        }
        // Ten seconds hold seven pauses that double from 100 ms, and a few more with jitter.
        let attempts = site.stats().total.refreshes;
        assert!((5..=16).contains(&attempts), "{attempts}");
    }
}

#[tokio::test]
async fn a_refresh_that_may_not_be_stored_ends_the_copy_in_both_tiers() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        for (uri, status, directives) in
            [("/gone", StatusCode::NOT_FOUND, ""), ("/private", StatusCode::OK, "private")]
        {
            rig.origin.set_cache_control("public");
            assert_eq!(site.visit(uri).await.label(), LOADED);
            rig.advance(55);
            rig.origin.set_head(status, &[("cache-control", directives)]);
            let new = rig.origin.bump();
            assert_eq!(version(&site.visit(uri).await), new - 1);
            assert_eq!(rig.keys('e').await, [""; 0]);
            let answer = site.visit(uri).await;
            assert_eq!((answer.status, version(&answer)), (status, new));
        }
    }
}

#[tokio::test]
async fn a_refresh_waits_for_a_slot() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder.max_loads(1)).await {
        site.visit("/item").await;
        rig.advance(55);
        let load = rig.origin.hold_next(1);
        let other = site.herd("/other", 1).await;
        load.reached().await;
        site.get("/item").await;
        for _ in 0..4 {
            site.herd("/", 0).await;
            tokio::task::yield_now().await;
        }
        assert_eq!(site.stats().total.refreshes, 0);
        load.release();
        other.answers().await;
        site.settled().await;
        assert_eq!((site.stats().total.refreshes, site.stats().peak_loads_in_flight), (1, 1));
    }
}
