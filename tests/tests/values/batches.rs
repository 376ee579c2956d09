//! A batch loads only what nobody has and nobody is loading, in one call.

use std::collections::HashMap;

use levee_testkit::OriginError;
use levee_tests::fleet::{MINUTE, settle};
use tower_levee::{Cache, CachePolicy, MAX_BATCH, TypedCache};

use crate::support::{HOUR, SECOND, barrier, fleet, joined, local, ok, quiet};
use crate::table::{Row, Table, sorted, versions};

pub async fn load_cold_keys(caches: &[Cache; 3]) {
    let table = Table::default();
    for cache in caches {
        assert_eq!(versions(&ok(table.read(cache, 0..100)).await, 0..100), [1]);
        settle(caches).await;
    }
    assert_eq!(table.take_queries(), [sorted(0..100)]);
    assert_eq!(caches[0].stats().peak_loads_in_flight, 1);
    assert_eq!(caches[1].stats().total.redis_hits, 100);
}

#[tokio::test]
async fn a_hundred_cold_keys_are_one_call_in_one_slot_for_the_whole_fleet() {
    load_cold_keys(&fleet().await.1).await;
}

pub async fn overlap_nine_batches(caches: &[Cache; 3]) {
    let table = Table::default();
    let ids = |batch: usize| batch as u32 * 25..batch as u32 * 25 + 100;
    let queries = table.hold_all();
    // Every other batch names its keys backwards, which would deadlock locks taken in order.
    let start = |batch: usize| match batch % 2 {
        0 => tokio::spawn(table.read(&caches[batch % 3], ids(batch))),
        _ => tokio::spawn(table.read(&caches[batch % 3], ids(batch).rev())),
    };
    let batches: Vec<_> = (0..9).map(start).collect();
    queries.reached().await;
    for cache in caches {
        barrier(cache).await;
    }
    queries.release();
    for (batch, rows) in batches.into_iter().enumerate() {
        assert_eq!(versions(&joined(rows).await, ids(batch)), [1]);
    }
    let queries = table.take_queries();
    assert_eq!(sorted(queries.concat()), sorted(0..300));
    assert!(queries.len() <= 9, "{queries:?}");
}

#[tokio::test]
async fn nine_overlapping_batches_on_three_instances_load_each_key_once() {
    overlap_nine_batches(&fleet().await.1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn overlapping_batches_load_each_key_once_on_several_threads() {
    overlap_nine_batches(&fleet().await.1).await;
}

pub async fn purge_during_the_query(caches: &[Cache; 3]) {
    for (round, purge) in (0..).zip(["tag", "own tag", "key", "all"]) {
        let (table, ids) = (Table::default(), round * 100..round * 100 + 20);
        let one = ids.start + 7;
        let query = table.hold_next(1);
        let slow = tokio::spawn(table.read(&caches[0], ids.clone()));
        query.reached().await;
        let waiter = tokio::spawn(table.read(&caches[1], ids.clone()));
        barrier(&caches[1]).await;

        table.bump();
        match purge {
            "tag" => ok(caches[2].invalidate_tag("rows")).await,
            "own tag" => ok(caches[2].invalidate_tag(format!("row:{one}"))).await,
            "key" => ok(caches[2].invalidate_key(one.to_string())).await,
            _ => ok(caches[2].clear()).await,
        }
        let late: Vec<_> =
            caches.iter().map(|cache| tokio::spawn(table.read(cache, ids.clone()))).collect();
        barrier(&caches[0]).await;
        query.release();
        joined(slow).await;
        joined(waiter).await;

        let is_purged = |id| id == one || matches!(purge, "tag" | "all");
        let mut answers = Vec::new();
        for read in late {
            answers.push(joined(read).await);
        }
        settle(caches).await;
        for cache in caches {
            answers.push(ok(table.read(cache, ids.clone())).await);
        }
        for rows in answers {
            for id in ids.clone() {
                assert_eq!(*rows[&id], (id, if is_purged(id) { 2 } else { 1 }), "{purge}");
            }
        }
    }
}

#[tokio::test]
async fn a_purge_during_the_query_leaves_nothing_old_on_any_instance() {
    purge_during_the_query(&fleet().await.1).await;
}

#[tokio::test]
async fn the_loader_gets_only_the_keys_that_neither_tier_has_and_nobody_is_loading() {
    let ((_rig, caches), table) = (fleet::<2>().await, Table::default());
    let [here, there] = &caches;
    ok(table.read(here, 0..10)).await;
    ok(table.read(there, 10..20)).await;
    settle(&caches).await;
    let held = table.hold_next(2);
    let others = [table.read(here, 20..30), table.read(there, 30..40)].map(tokio::spawn);
    held.reached_by(2).await;
    table.take_queries();

    let all = tokio::spawn(table.read(here, 0..50));
    table.entered(5).await;
    held.release();
    assert_eq!(versions(&joined(all).await, 0..50), [1]);
    assert_eq!(table.take_queries(), [sorted(40..50)]);
    for other in others {
        joined(other).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_and_a_single_read_share_their_loads_and_entries() {
    let (cache, table) = (local().build().unwrap(), Table::default());
    let single = |id: u32| {
        let cache = cache.clone();
        let load = async move || Ok::<Row, OriginError>((id, 9));
        tokio::spawn(async move { cache.get_or_load(id.to_string(), MINUTE, load).await })
    };
    joined(single(0)).await;
    let query = table.hold_next(1);
    let batch = tokio::spawn(table.read(&cache, 0..3));
    query.reached().await;
    let waiter = single(1);
    quiet().await;
    query.release();
    assert_eq!(versions(&joined(batch).await, 0..3), [1, 9]);
    assert_eq!((*joined(waiter).await, *joined(single(2)).await), ((1, 1), (2, 1)));
    assert_eq!(table.take_queries(), [[1, 2]]);
}

#[tokio::test]
async fn repeated_keys_are_loaded_once_and_no_keys_are_no_call() {
    let (cache, table) = (local().build().unwrap(), Table::default());
    assert!(ok(table.read(&cache, [])).await.is_empty());
    assert_eq!(versions(&ok(table.read(&cache, [3, 1, 3, 3, 1])).await, [1, 3]), [1]);
    assert_eq!(table.take_queries(), [[1, 3]]);
}

#[tokio::test]
async fn a_row_that_was_not_asked_for_is_neither_returned_nor_stored() {
    let cache = local().build().unwrap();
    let load = async |_| Ok::<_, OriginError>([("tea", 1_u8), ("rum", 2)]);
    let found = ok(cache.get_or_load_many(["tea"], MINUTE, load)).await;
    assert_eq!(Vec::from_iter(found.into_keys()), ["tea"]);
    assert!(cache.get::<u8>("rum").await.is_none());
}

#[tokio::test]
async fn a_batch_past_the_limit_is_split() {
    let (cache, table) = (local().build().unwrap(), Table::default());
    let ids = 0..2 * MAX_BATCH as u32 + 1;
    let rows = ok(table.read(&cache, ids.clone().chain(0..10))).await;
    assert_eq!(versions(&rows, ids.clone()), [1]);
    let queries = table.take_queries();
    assert_eq!(Vec::from_iter(queries.iter().map(Vec::len)), [MAX_BATCH, MAX_BATCH, 1]);
    assert_eq!((sorted(queries.concat()), table.peak()), (sorted(ids), 1));
}

#[tokio::test]
async fn the_life_and_the_tags_can_depend_on_the_key_and_the_value() {
    let ((rig, caches), table) = (fleet::<2>().await, Table::default());
    let policy = |id: &u32, row: Option<&Row>| match id {
        0 => CachePolicy::from(10 * SECOND),
        1 => CachePolicy::from(HOUR).tag(format!("version:{}", row.map_or(0, |row| row.1))),
        2 => CachePolicy::new().no_store(),
        _ => CachePolicy::from(HOUR),
    };
    let read = async |cache| -> HashMap<_, _> {
        let (rows, table) = (TypedCache::<Row>::new(cache, "rows"), table.clone());
        let rows = ok(rows.get_or_load_many_with(0..4, policy, |ids| table.query(ids))).await;
        settle(&caches).await;
        rows
    };
    read(&caches[0]).await;
    table.take_queries();
    rig.advance(11);
    caches[0].invalidate_tag("version:1").await.unwrap();
    assert_eq!(versions(&read(&caches[1]).await, 0..4), [1]);
    assert_eq!(table.take_queries(), [[0, 1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn each_call_takes_one_slot() {
    // One route alone never gets the last slot.
    let (cache, table) = (local().max_loads(3).build().unwrap(), Table::default());
    table.set_delay(SECOND / 100);
    let batches = [0, 50, 100, 150, 200].map(|id| tokio::spawn(table.read(&cache, id..id + 50)));
    for batch in batches {
        assert_eq!(joined(batch).await.len(), 50);
    }
    assert_eq!((table.calls(), table.peak()), (5, 2));
}
