//! Keys that are due are refreshed together, and nobody waits for that.

use levee_tests::fleet::{MINUTE, instances, settle};
use levee_tests::site::Rig;

use crate::support::{SECOND, clocked, fleet, local, ok, tagged};
use crate::table::{Table, sorted, versions};

#[tokio::test]
async fn the_keys_that_are_due_are_refreshed_in_one_call() {
    let ((rig, caches), table) = (fleet::<2>().await, Table::default());
    ok(table.read(&caches[0], 0..50)).await;
    settle(&caches).await;
    rig.advance(40);
    ok(table.read(&caches[0], 50..100)).await;
    settle(&caches).await;
    rig.advance(16);
    table.take_queries();
    table.bump();

    let refresh = table.hold_all();
    assert_eq!(versions(&ok(table.read(&caches[0], 0..100)).await, 0..100), [1]);
    refresh.reached().await;
    assert_eq!(versions(&ok(table.read(&caches[1], 0..100)).await, 0..100), [1]);
    refresh.release();
    settle(&caches).await;
    assert_eq!(versions(&ok(table.read(&caches[0], 0..50)).await, 0..50), [2]);
    assert_eq!(table.take_queries(), [sorted(0..50)]);
}

#[tokio::test]
async fn under_steady_traffic_and_jitter_a_batch_is_one_call_a_life() {
    let (rig, table) = (Rig::start().await, Table::default());
    let caches = instances(2, rig.builder().jitter(0.1)).await;
    ok(table.read(&caches[0], 0..10)).await;
    settle(&caches).await;
    for second in (2..=180).step_by(2) {
        rig.advance(2);
        table.set_value(second);
        for cache in &caches {
            let loaded_at = versions(&ok(table.read(cache, 0..10)).await, 0..10);
            assert!(second - loaded_at[0] < 60);
            settle(&caches).await;
        }
    }
    let queries = table.take_queries();
    assert!((4..=5).contains(&queries.len()), "{queries:?}");
    assert!(queries.iter().all(|ids| ids.len() == 10), "{queries:?}");
    assert_eq!(caches.iter().map(|cache| cache.stats().total.misses).sum::<u64>(), 10);
}

#[tokio::test(start_paused = true)]
async fn stale_rows_are_served_while_one_call_revalidates_them() {
    let ((cache, clock), table) = (clocked(local()), Table::default());
    let read = || ok(table.read_with(&cache, 0..20, tagged("rows").stale_while_revalidate(MINUTE)));
    read().await;
    clock.advance(MINUTE + SECOND);
    table.bump();
    let rows = read().await;
    assert_eq!(versions(&rows, 0..20), [1]);
    assert!(rows.values().all(|row| row.is_stale()));
    cache.settle().await;
    assert_eq!(versions(&read().await, 0..20), [2]);
    assert_eq!(table.calls(), 2);
}
