//! Loaders that borrow, and so run in their caller's task.

use std::cell::Cell;
use std::rc::Rc;

use axum::Router;
use axum::extract::{Path, State};
use futures_util::FutureExt;
use levee_testkit::{Mode, Origin, OriginError, within};
use levee_tests::fleet::{MINUTE, settle};
use levee_tests::web::get;
use tower_levee::{Cache, CachePolicy, LoadError};

use crate::support::{
    HOUR, Read, SECOND, barrier, clocked, fleet, joined, local, ok, part, quiet, tagged, whole,
};

fn inline(cache: &Cache, policy: impl Into<CachePolicy>, origin: &Origin) -> Read {
    let (cache, policy, origin) = (cache.clone(), policy.into(), origin.clone());
    async move { cache.get_or_load_inline("key", policy, || origin.call()).await }.boxed()
}

#[tokio::test]
async fn a_loader_can_borrow_mutably_and_need_not_be_send() {
    let (_rig, caches) = fleet::<2>().await;
    let (mut log, loads) = (Vec::new(), Rc::new(Cell::new(0)));
    for cache in [&caches[0], &caches[0], &caches[1]] {
        let load = async || {
            tokio::task::yield_now().await;
            log.push("loaded");
            Ok::<_, OriginError>(loads.replace(loads.get() + 1) + 7_u8)
        };
        assert_eq!(*ok(cache.get_or_load_inline("key", MINUTE, load)).await, 7);
        settle(&caches).await;
    }
    assert_eq!(log, ["loaded"]);
}

#[tokio::test]
async fn an_axum_handler_can_lend_its_arguments() {
    async fn greet(
        State((cache, origin)): State<(Cache, Origin)>,
        Path(name): Path<String>,
    ) -> Result<String, LoadError<OriginError>> {
        let load = async || origin.call().await.map(|version| format!("{name} {version}"));
        Ok(cache.get_or_load_inline(&name, MINUTE, load).await?.to_string())
    }
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let app = Router::new().route("/{name}", axum::routing::get(greet));
    let app = app.with_state((cache, origin.clone()));
    for _ in 0..2 {
        assert_eq!(get(&app, "/ada", &[]).await.text(), "ada 1");
        origin.bump();
    }
}

#[tokio::test]
async fn one_waiter_in_the_fleet_takes_over_when_the_caller_is_cancelled() {
    let (_rig, caches) = fleet::<2>().await;
    for waiting in [&caches[..1], &caches[1..], &caches[..]] {
        let origin = Origin::new();
        let load = origin.hold_next(1);
        let leader = tokio::spawn(inline(&caches[0], MINUTE, &origin));
        load.reached().await;
        let waiters = waiting.iter().flat_map(|cache| [cache; 5]);
        let waiters = Vec::from_iter(waiters.map(|it| tokio::spawn(inline(it, MINUTE, &origin))));
        barrier(&caches[1]).await;
        assert_eq!(origin.calls(), 1);
        origin.bump();
        leader.abort();
        for waiter in waiters {
            assert_eq!(*joined(waiter).await, 2);
        }
        assert_eq!((origin.calls(), origin.peak()), (2, 1));
        settle(&caches).await;
        caches[0].clear().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_frees_its_slot_even_if_it_was_still_waiting_for_one() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    let load = origin.hold_next(1);
    let other = tokio::spawn(part(&cache, "other", MINUTE, &origin));
    load.reached().await;
    let [leader, waiter] = [(); 2].map(|()| tokio::spawn(inline(&cache, MINUTE, &origin)));
    quiet().await;
    leader.abort();
    load.release();
    assert_eq!((*joined(other).await, *joined(waiter).await), (1, 1));
    cache.settle().await;
    assert_eq!((origin.calls(), cache.stats().loads_in_flight), (2, 0));
}

#[tokio::test]
async fn one_caller_runs_the_refresh_and_the_others_do_not_wait() {
    let ((rig, caches), origin) = (fleet::<2>().await, Origin::new());
    ok(inline(&caches[0], MINUTE, &origin)).await;
    settle(&caches).await;
    rig.advance(56);
    origin.bump();
    let refresh = origin.hold_all();
    let refresher = tokio::spawn(inline(&caches[0], MINUTE, &origin));
    refresh.reached().await;
    assert_eq!(*ok(inline(&caches[0], MINUTE, &origin)).await, 1);
    assert_eq!(*ok(inline(&caches[1], MINUTE, &origin)).await, 1);
    refresh.release();
    assert_eq!(*joined(refresher).await, 2);
    settle(&caches).await;
    assert_eq!((*ok(inline(&caches[0], MINUTE, &origin)).await, origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_fails_or_hangs_gives_its_caller_the_old_value() {
    for mode in [Mode::Fail, Mode::Hang] {
        let ((cache, clock), origin) = (clocked(local().load_timeout(SECOND)), Origin::new());
        ok(inline(&cache, MINUTE, &origin)).await;
        clock.advance(56 * SECOND);
        origin.set_mode(mode);
        assert_eq!(*ok(inline(&cache, MINUTE, &origin)).await, 1);
        assert_eq!((origin.calls(), origin.running()), (2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_does_not_keep_its_caller_waiting_for_a_slot() {
    let ((cache, clock), origin) = (clocked(local().max_loads(1)), Origin::new());
    ok(inline(&cache, MINUTE, &origin)).await;
    clock.advance(56 * SECOND);
    let load = origin.hold_next(1);
    let _other = tokio::spawn(part(&cache, "other", MINUTE, &origin));
    load.reached().await;
    let start = tokio::time::Instant::now();
    assert_eq!(*ok(inline(&cache, MINUTE, &origin)).await, 1);
    assert!(start.elapsed() <= SECOND, "{:?} of virtual time", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_load_past_its_timeout_fails_its_waiters_and_is_dropped_when_its_slot_is_needed() {
    let cache = local().max_loads(1).load_timeout(SECOND).build().unwrap();
    let origin = Origin::new();
    origin.set_mode(Mode::Hang);
    let [leader, waiter] = [(); 2].map(|()| tokio::spawn(inline(&cache, MINUTE, &origin)));
    assert!(ok(waiter).await.unwrap_err().is_timeout());
    origin.set_mode(Mode::Answer);
    assert_eq!(*ok(inline(&cache, MINUTE, &origin)).await, 1);
    assert!(ok(leader).await.unwrap_err().is_timeout());
    assert_eq!((origin.calls(), origin.running()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_hurries_the_waiters_and_not_the_caller_that_loads() {
    let ((cache, clock), origin) = (clocked(local()), Origin::new());
    let policy = tagged("tea").stale_if_error(HOUR).soft_timeout(SECOND / 10);
    ok(inline(&cache, policy.clone(), &origin)).await;
    clock.advance(MINUTE + SECOND);
    origin.bump();
    origin.set_delay(SECOND);
    let [leader, waiter] = [(); 2].map(|()| tokio::spawn(inline(&cache, policy.clone(), &origin)));
    assert_eq!((*joined(leader).await, *joined(waiter).await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_is_shared_and_a_panic_is_the_callers_alone() {
    for mode in [Mode::Fail, Mode::Panic] {
        let (cache, origin) = (local().build().unwrap(), Origin::new());
        origin.set_mode(mode);
        let load = origin.hold_next(1);
        let [leader, waiter] = [(); 2].map(|()| tokio::spawn(inline(&cache, MINUTE, &origin)));
        quiet().await;
        origin.set_mode(Mode::Answer);
        load.release();
        let leader = within("the load ends", leader).await;
        assert_eq!(leader.is_err(), mode == Mode::Panic);
        assert_eq!(ok(waiter).await.is_err(), mode == Mode::Fail);
    }
}

#[tokio::test]
async fn an_inline_load_inherits_and_is_inherited_from_in_one_slot() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    for version in [1, 2] {
        let (inner, tea) = (cache.clone(), part(&cache, "part", tagged("tea"), &origin));
        let load = async || tea.await.map(|tea| *tea).map_err(|_| OriginError);
        let middle = async move { inner.get_or_load_inline("middle", HOUR, load).await };
        assert_eq!(*ok(whole(&cache, "outer", HOUR, middle.boxed())).await, version);
        assert!(cache.get::<u64>("outer").await.is_some());
        origin.bump();
        cache.invalidate_tag("tea").await.unwrap();
    }
}

#[tokio::test]
async fn a_purge_during_an_inline_load_leaves_nothing_old() {
    let ((_rig, caches), origin) = (fleet::<2>().await, Origin::new());
    let load = origin.hold_next(1);
    let slow = tokio::spawn(inline(&caches[0], tagged("tea"), &origin));
    load.reached().await;
    origin.bump();
    caches[1].invalidate_tag("tea").await.unwrap();
    load.release();
    assert_eq!(*joined(slow).await, 1);
    for cache in &caches {
        assert_eq!(*ok(inline(cache, tagged("tea"), &origin)).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_whose_inline_part_refreshes_gets_the_value_that_it_inherits_from() {
    let ((cache, clock), origin) = (clocked(local()), Origin::new());
    let read = |tag| {
        let (inner, row) = (cache.clone(), part(&cache, tag, tagged(tag), &origin));
        let load = async || row.await.map(|row| *row).map_err(|_| OriginError);
        async move { inner.get_or_load_inline("key", MINUTE, load).await }.boxed()
    };
    ok(read("old")).await;
    clock.advance(56 * SECOND);
    origin.bump();
    assert_eq!(*ok(whole(&cache, "whole", HOUR, read("new"))).await, 1);
    assert_eq!(cache.get::<u64>("key").await.as_deref(), Some(&2));
}
