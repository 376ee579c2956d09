//! While Redis is away, a warm instance fails no request, makes none wait for a slot, and keeps to
//! its origin limit.

use std::time::Duration;

use futures_util::FutureExt;
use levee_testkit::{Mode, Redis, eventually};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_MEMORY, LOADED, Rig, Site, version};

use crate::stage::reconnects;

const STALE: &str = "hit; detail=stale-memory";
const PAGES: usize = 400;
const MAX_LOADS: usize = 8;

/// An instance that has all pages in memory, and has lost Redis to `fault`.
async fn warm_and_cut_off(rig: &Rig, pages: usize, fault: fn(&Redis)) -> Site {
    let builder = rig.builder().max_loads(MAX_LOADS).redis_timeout(Duration::from_millis(500));
    let site = rig.site_from(builder.origin_wait(Duration::ZERO)).await;
    for page in 0..pages {
        site.visit(&format!("/{page}")).await;
    }
    fault(&rig.redis);
    eventually("the breaker opens", async || site.health().breaker_open).await;
    site
}

async fn assert_rides_out_thirty_seconds(rig: &Rig, fault: fn(&Redis)) -> Site {
    rig.origin.set_cache_control("max-age=3600");
    let site = warm_and_cut_off(rig, PAGES, fault).await;
    for second in 1..=30 {
        rig.advance(1);
        // No load ends during the second, so a request that is answered has not waited for one.
        let (loads, mut reloading) = (rig.origin.hold_all(), Vec::new());
        for page in 0..PAGES {
            let request = tokio::spawn(site.get(&format!("/{page}")));
            let calls = rig.origin.calls();
            for _ in 0..1000 {
                if request.is_finished() || rig.origin.calls() > calls {
                    break;
                }
                tokio::task::yield_now().await;
            }
            if request.is_finished() {
                let answer = request.now_or_never().unwrap().unwrap();
                assert!([FROM_MEMORY, STALE].contains(&answer.label()), "{second} s: {answer:?}");
            } else {
                assert!(
                    rig.origin.calls() > calls,
                    "{second} s: /{page} waits, and not for its own load"
                );
                reloading.push(request);
            }
        }
        assert!(rig.origin.running() <= MAX_LOADS / 2, "{second} s: {}", rig.origin.running());
        let cold = site.herd(&format!("/cold/{second}"), 1).await;
        loads.release();
        assert_eq!(cold.answers().await[0].label(), LOADED, "reloads leave slots for misses");
        for request in reloading {
            assert_eq!(request.await.unwrap().status, 200);
        }
        site.settled().await;
    }
    assert!(rig.origin.calls() > PAGES + 30, "no copy was reloaded");
    assert!(rig.origin.peak() <= MAX_LOADS);
    assert_eq!(site.stats().total.overloaded, 0);
    site
}

#[tokio::test]
async fn redis_is_killed_for_thirty_seconds() {
    let rig = Rig::start().await;
    let site = assert_rides_out_thirty_seconds(&rig, Redis::kill).await;
    reconnects(&site, rig.redis.restart()).await;
    assert!(!site.visit("/399").await.label().contains("stale"));
}

#[tokio::test]
async fn redis_is_frozen_for_thirty_seconds() {
    let rig = Rig::start().await;
    let site = assert_rides_out_thirty_seconds(&rig, Redis::freeze).await;
    reconnects(&site, async { rig.redis.thaw() }).await;
    assert_eq!(site.visit("/399").await.label(), FROM_MEMORY);
}

#[tokio::test]
async fn a_copy_stands_in_for_a_failed_reload_only_while_its_ttl_lasts() {
    let rig = Rig::start().await;
    let site = warm_and_cut_off(&rig, 1, Redis::kill).await;
    rig.origin.set_mode(Mode::Fail);
    rig.advance(10);
    let answer = site.visit("/0").await;
    assert_eq!((version(&answer), answer.label(), rig.origin.calls()), (1, STALE, 2));
    rig.clock.advance(MINUTE);
    assert_eq!(site.visit("/0").await.status, 500);
}

#[tokio::test]
async fn a_copy_that_was_purged_here_never_stands_in() {
    let rig = Rig::start().await;
    let site = warm_and_cut_off(&rig, 1, Redis::kill).await;
    rig.origin.set_mode(Mode::Fail);
    rig.advance(10);
    assert!(site.invalidate_path("/0").await.unwrap_err().is_queued());
    assert_eq!(site.visit("/0").await.status, 500);
}
