//! A batch whose loader fails, panics or hangs, or whose caller goes away.

use std::sync::Arc;

use levee_testkit::{Mode, within};
use levee_tests::fleet::{MINUTE, connected, settle};
use levee_tests::site::Rig;

use crate::support::{SECOND, barrier, clocked, fleet, joined, local, ok, quiet, tagged};
use crate::table::{Table, sorted, versions};

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_with_the_waiters_and_is_not_stored() {
    let (cache, table) = (local().build().unwrap(), Table::default());
    table.set_mode(Mode::Fail);
    let query = table.hold_next(1);
    let reads = [0..10, 5..10].map(|ids| tokio::spawn(table.read(&cache, ids)));
    quiet().await;
    query.release();
    let mut errors = Vec::new();
    for read in reads {
        errors.push(ok(read).await.unwrap_err().inner().unwrap().clone());
    }
    assert!(Arc::ptr_eq(&errors[0], &errors[1]));

    table.set_mode(Mode::Answer);
    assert_eq!(versions(&ok(table.read(&cache, 0..10)).await, 0..10), [1]);
    assert_eq!(table.take_queries(), [sorted(0..10), sorted(0..10)]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_caller_fails_the_waiters_and_frees_the_slot() {
    let (cache, table) = (local().max_loads(1).build().unwrap(), Table::default());
    table.set_mode(Mode::Panic);
    let query = table.hold_next(1);
    let [leader, waiter] = [0..10, 5..10].map(|ids| tokio::spawn(table.read(&cache, ids)));
    quiet().await;
    query.release();
    assert!(within("the batch ends", leader).await.unwrap_err().is_panic());
    assert_eq!(ok(waiter).await.unwrap_err().to_string(), "the load panicked");

    table.set_mode(Mode::Answer);
    assert_eq!(versions(&ok(table.read(&cache, 0..10)).await, 0..10), [1]);
    assert_eq!(table.calls(), 2);
}

#[tokio::test]
async fn another_instance_takes_over_the_keys_of_a_batch_that_fails_or_panics() {
    let (_rig, caches) = fleet::<2>().await;
    for (mode, first) in [(Mode::Fail, 0), (Mode::Panic, 100)] {
        let (table, ids) = (Table::default(), first..first + 50);
        table.set_mode(mode);
        let query = table.hold_next(1);
        let leader = tokio::spawn(table.read(&caches[0], ids.clone()));
        query.reached().await;
        table.set_mode(Mode::Answer);
        table.take_queries();
        let waiter = tokio::spawn(table.read(&caches[1], ids.clone()));
        barrier(&caches[1]).await;
        query.release();

        assert!(!matches!(within("the batch ends", leader).await, Ok(Ok(_))));
        assert_eq!(versions(&joined(waiter).await, ids.clone()), [1]);
        let queries = table.take_queries();
        assert_eq!(sorted(queries.concat()), sorted(ids));
        assert!(queries.len() <= 10, "{queries:?}");
    }
}

#[tokio::test]
async fn the_keys_of_an_instance_that_is_cut_off_are_taken_over_when_their_leases_end() {
    let (rig, table) = (Rig::start().await, Table::default());
    let (lost, proxy) = rig.proxied(rig.builder().lease(SECOND / 4)).await;
    let other = connected(rig.builder()).await;
    let query = table.hold_next(1);
    let _leader = tokio::spawn(table.read(&lost, 0..30));
    query.reached().await;
    proxy.black_hole(levee_testkit::Links::All);
    table.take_queries();
    table.bump();

    assert_eq!(versions(&ok(table.read(&other, 0..30)).await, 0..30), [2]);
    assert_eq!(sorted(table.take_queries().concat()), sorted(0..30));
}

#[tokio::test]
async fn a_batch_goes_on_for_its_waiters_when_its_caller_hangs_up() {
    let ((_rig, caches), table) = (fleet::<2>().await, Table::default());
    let query = table.hold_next(1);
    let leader = tokio::spawn(table.read(&caches[0], 0..20));
    query.reached().await;
    let waiters = caches.each_ref().map(|cache| tokio::spawn(table.read(cache, 10..20)));
    barrier(&caches[1]).await;
    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    query.release();
    for waiter in waiters {
        assert_eq!(versions(&joined(waiter).await, 10..20), [1]);
    }
    settle(&caches).await;
    ok(table.read(&caches[1], 0..20)).await;
    assert_eq!(table.calls(), 1);
}

#[tokio::test]
async fn a_batch_that_is_cancelled_at_any_step_leaves_no_key_stuck() {
    let ((rig, caches), table) = (fleet::<2>().await, Table::default());
    for steps in 0..12 {
        let ids = steps * 10..steps * 10 + 10;
        let doomed = tokio::spawn(table.read(&caches[0], ids.clone()));
        for step in 0..steps {
            match step % 2 {
                0 => tokio::task::yield_now().await,
                _ => _ = caches[0].get::<()>("a step").await,
            }
        }
        doomed.abort();
        let _ = doomed.await;
        settle(&caches).await;
        assert!(rig.keys('l').await.is_empty(), "a lease is left after {steps} steps");
        for cache in &caches {
            assert_eq!(versions(&ok(table.read(cache, ids.clone())).await, ids.clone()), [1]);
        }
        settle(&caches).await;
        assert_eq!(sorted(table.take_queries().concat()), sorted(ids));
    }
}

#[tokio::test(start_paused = true)]
async fn the_waiters_of_a_batch_that_hangs_time_out_and_its_keys_can_be_loaded_again() {
    let (cache, table) = (local().load_timeout(SECOND).build().unwrap(), Table::default());
    table.set_mode(Mode::Hang);
    let [_leader, waiter] = [0..10, 5..10].map(|ids| tokio::spawn(table.read(&cache, ids)));
    assert!(ok(waiter).await.unwrap_err().is_timeout());
    table.set_mode(Mode::Answer);
    assert_eq!(versions(&ok(table.read(&cache, 0..10)).await, 0..10), [1]);
    assert_eq!(table.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_batch_without_a_slot_is_refused() {
    let (cache, table) = (local().max_loads(1).build().unwrap(), Table::default());
    let query = table.hold_next(1);
    let first = tokio::spawn(table.read(&cache, 0..10));
    query.reached().await;
    assert!(table.read(&cache, 10..20).await.unwrap_err().is_overloaded());
    query.release();
    joined(first).await;
    assert_eq!(table.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn stale_rows_stand_in_for_a_failed_batch_if_every_key_has_one() {
    let ((cache, clock), table) = (clocked(local()), Table::default());
    let read = |ids| table.read_with(&cache, ids, tagged("rows").stale_if_error(MINUTE));
    ok(read(0..10)).await;
    clock.advance(MINUTE + SECOND);
    table.set_mode(Mode::Fail);
    let rows = ok(read(0..10)).await;
    assert_eq!(versions(&rows, 0..10), [1]);
    assert!(rows.values().all(|row| row.is_stale()));
    assert!(read(0..11).await.unwrap_err().inner().is_some());
}

#[tokio::test]
async fn a_crowd_of_keys_that_comes_back_during_a_call_gets_the_next_one() {
    let (cache, table) = (local().build().unwrap(), Table::default());
    let (first_query, earlier) = (table.hold_next(1), tokio::spawn(table.read(&cache, 1..1000)));
    first_query.reached().await;
    cache.invalidate_tag("rows").await.unwrap();
    let (second_query, later) = (table.hold_next(1), tokio::spawn(table.read(&cache, 0..1000)));
    second_query.reached().await;
    first_query.release();
    joined(earlier).await;
    table.take_queries();
    second_query.release();
    assert_eq!(joined(later).await.len(), 1000);
    assert_eq!(sorted(table.take_queries().concat()), sorted(1..1000));
}
