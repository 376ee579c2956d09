//! Loads that run side by side inside one load keep the origin limit, and all end.

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use levee_testkit::Origin;
use levee_tests::fleet::{MINUTE, instances, settle};
use levee_tests::site::{Rig, version};
use levee_tests::web::get;
use tower_levee::Cache;

use crate::support::{HOUR, SECOND, barrier, local, ok, page, part, pass, shown, tagged, whole};
use crate::table::Table;

/// A page that joins reads of 100 keys, and shows their sum.
fn joining(cache: &Cache, origin: &Origin) -> Router {
    let (inner, origin) = (cache.clone(), origin.clone());
    page(cache, move || {
        let parts = (0..100).map(|id| ok(part(&inner, &id.to_string(), MINUTE, &origin)));
        join_all(Vec::from_iter(parts)).map(|parts| parts.iter().map(|it| **it).sum::<u64>())
    })
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_joins_a_hundred_cold_reads_keeps_the_limit_and_none_fails() {
    // Slots are kept free for other routes.
    for (limit, peak) in [(16, 14), (1, 1)] {
        let (caches, origin) = ([local().max_loads(limit).build().unwrap()], Origin::new());
        // The last ones wait for much longer than a request would.
        origin.set_delay(SECOND / 4);
        assert_eq!(shown(&joining(&caches[0], &origin), &caches).await, (100, false));
        assert_eq!((origin.calls(), origin.peak()), (100, peak));
    }
}

#[tokio::test]
async fn joined_reads_keep_the_limit_with_redis() {
    let (rig, origin) = (Rig::start().await, Origin::new());
    let caches = instances(1, rig.builder().max_loads(16)).await;
    let queries = origin.hold_all();
    let answer = tokio::spawn(get(&joining(&caches[0], &origin), "/", &[]));
    queries.reached_by(14).await;
    barrier(&caches[0]).await;
    queries.release();
    assert_eq!(version(&ok(answer).await), 100);
    assert_eq!((origin.calls(), origin.peak()), (100, 14));
}

#[tokio::test(start_paused = true)]
async fn pages_that_hold_every_slot_and_share_their_parts_all_end() {
    let (cache, origin) = (local().max_loads(4).build().unwrap(), Origin::new());
    origin.set_delay(SECOND / 100);
    let app = joining(&cache, &origin);
    for answer in ["/a", "/b", "/c", "/d"].map(|path| tokio::spawn(get(&app, path, &[]))) {
        assert_eq!(version(&ok(answer).await), 100);
    }
    assert_eq!(origin.calls(), 100);
    assert!(origin.peak() <= 4, "{}", origin.peak());
}

async fn read_a_siblings_key(cache: &Cache) {
    for is_reader_first in [true, false] {
        let origin = Origin::new();
        origin.set_delay(SECOND / 100);
        let leaf = || part(cache, "leaf", MINUTE, &origin);
        let reader = whole(cache, "reader", MINUTE, leaf());
        let both = if is_reader_first { join(reader, leaf()) } else { join(leaf(), reader) };
        let both = both.map(|(first, second)| first.and(second));
        assert_eq!(*ok(whole(cache, "outer", MINUTE, both.boxed())).await, 1);
        assert_eq!(origin.calls(), 1);
        cache.clear().await.unwrap();
    }
}

#[tokio::test]
async fn with_one_slot_a_sibling_can_read_another_siblings_key() {
    read_a_siblings_key(&local().max_loads(1).build().unwrap()).await;
    let rig = Rig::start().await;
    read_a_siblings_key(&instances(1, rig.builder().max_loads(1)).await[0]).await;
}

#[tokio::test(start_paused = true)]
async fn with_one_slot_a_load_can_read_a_key_whose_leader_waits_for_that_slot() {
    let (cache, origin, rest) =
        (local().max_loads(1).build().unwrap(), Origin::new(), Origin::new());
    rest.set_delay(SECOND / 10);
    let leaf = || part(&cache, "leaf", MINUTE, &origin);
    let inner = leaf();
    let outer = tokio::spawn(whole(&cache, "outer", MINUTE, rest.call().then(|_| inner).boxed()));
    rest.entered(1).await;
    let _leader = tokio::spawn(leaf());
    assert_eq!(*ok(outer).await.unwrap(), 1);
    assert_eq!(origin.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn joined_batches_take_one_slot_each() {
    for (limit, peak) in [(1, 1), (3, 2)] {
        let (caches, table) = ([local().max_loads(limit).build().unwrap()], Table::default());
        table.set_delay(SECOND / 10);
        let (cache, rows) = (caches[0].clone(), table.clone());
        let app = page(&caches[0], move || {
            let batches = (0..6).map(|n| ok(rows.read(&cache, n * 10..n * 10 + 10)));
            join_all(Vec::from_iter(batches)).map(|all| all.iter().flatten().count())
        });
        assert_eq!(shown(&app, &caches).await, (60, false));
        assert_eq!((table.calls(), table.peak()), (6, peak));
    }
}

#[tokio::test]
async fn a_part_that_nobody_waits_for_keeps_no_slot_while_another_instance_loads_it() {
    let (rig, origin) = (Rig::start().await, Origin::new());
    let caches = instances(2, rig.builder().max_loads(1).origin_wait(MINUTE)).await;
    let policy = tagged("tea").stale_if_error(HOUR).soft_timeout(SECOND / 20);
    let tea = |cache| part(cache, "part", policy.clone(), &origin);
    ok(tea(&caches[0])).await;
    settle(&caches).await;
    pass(&rig, &caches, 120).await;

    let slow = origin.hold_next(1);
    assert!(ok(tea(&caches[0])).await.is_stale());
    slow.reached().await;
    assert!(ok(whole(&caches[1], "whole", HOUR, tea(&caches[1]))).await.is_stale());
    assert_eq!(*ok(part(&caches[1], "other", MINUTE, &origin)).await, 1);
}
