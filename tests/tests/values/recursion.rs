//! Batches whose loaders read batches never deadlock.

use std::sync::Arc;

use futures_util::FutureExt;
use levee_testkit::{Origin, OriginError};
use levee_tests::fleet::{MINUTE, instances, settle};
use levee_tests::site::Rig;
use tokio::sync::Barrier;
use tower_levee::{Cache, TypedCache};

use crate::support::{Read, joined, local, ok};
use crate::table::{Table, versions};

/// A graph without cycles. A node's value is one more than the sum of its children's.
#[derive(Clone)]
struct Graph {
    children: fn(u32) -> Vec<u32>,
    /// The cache of each node.
    values: [TypedCache<u64>; 2],
    origin: Origin,
}

impl Graph {
    fn new(
        cache: &Cache,
        names: [&str; 2],
        origin: &Origin,
        children: fn(u32) -> Vec<u32>,
    ) -> Self {
        let values = names.map(|name| TypedCache::new(cache, name));
        Self { children, values, origin: origin.clone() }
    }

    /// The sum of these nodes. Their children are in the other one of the two caches.
    fn sum(&self, ids: Vec<u32>, side: usize) -> Read<u64> {
        let (graph, values) = (self.clone(), self.values[side].clone());
        let load = move |ids: Vec<u32>| async move {
            graph.origin.call().await?;
            let mut nodes = Vec::new();
            for id in ids {
                let below = graph.sum((graph.children)(id), 1 - side).await;
                nodes.push((id, 1 + below.map_err(|_| OriginError)?));
            }
            Ok(nodes)
        };
        let sum = async move {
            let nodes = values.get_or_load_many(ids, MINUTE, load).await?;
            Ok(nodes.values().map(|node| **node).sum())
        };
        sum.boxed()
    }
}

/// 0 needs 3, and 2 needs 1. So each of the batches `[0, 1]` and `[2, 3]` needs the other.
fn crossed(id: u32) -> Vec<u32> {
    match id {
        0 => vec![3],
        2 => vec![1],
        _ => vec![],
    }
}

async fn cross(graphs: [&Graph; 2], second_side: usize) {
    let both = graphs[0].origin.hold_next(2);
    let sums = [graphs[0].sum(vec![0, 1], 0), graphs[1].sum(vec![2, 3], second_side)];
    let sums = sums.map(tokio::spawn);
    both.reached_by(2).await;
    both.release();
    for sum in sums {
        assert_eq!(joined(sum).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tree_of_batches_needs_one_slot_and_goes_with_any_leaf() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    let children = |id| if id < 16 { vec![2 * id, 2 * id + 1] } else { vec![] };
    let tree = Graph::new(&cache, ["node"; 2], &origin, children);
    assert_eq!(ok(tree.sum(vec![1], 0)).await, 31);
    assert_eq!((origin.calls(), cache.stats().total.loads), (16, 31));

    tree.values[0].invalidate("21").await.unwrap();
    assert_eq!(ok(tree.sum(vec![1], 0)).await, 31);
    assert_eq!(origin.calls(), 16 + 5);
}

#[tokio::test(start_paused = true)]
async fn a_loader_can_read_a_key_of_its_own_batch() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    let graph = Graph::new(&cache, ["node"; 2], &origin, crossed);
    assert_eq!(ok(graph.sum(vec![0, 1, 2, 3], 0)).await, 6);
}

#[tokio::test(start_paused = true)]
async fn two_batches_that_need_each_others_keys_both_end() {
    for (names, second_side) in [(["node"; 2], 0), (["user", "team"], 1)] {
        let graph = Graph::new(&local().build().unwrap(), names, &Origin::new(), crossed);
        cross([&graph, &graph], second_side).await;
    }
}

#[tokio::test]
async fn two_instances_whose_batches_need_each_others_keys_both_end() {
    let (rig, origin) = (Rig::start().await, Origin::new());
    let caches = instances(2, rig.builder().max_loads(1)).await;
    let [a, b] = [0, 1].map(|n| Graph::new(&caches[n], ["node"; 2], &origin, crossed));
    cross([&a, &b], 0).await;
    settle(&caches).await;
    assert!(rig.keys('l').await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn loads_that_hold_every_slot_can_read_overlapping_batches() {
    let (cache, table) = (local().max_loads(3).build().unwrap(), Table::default());
    let all_inside = Arc::new(Barrier::new(3));
    let lists = [0, 5, 10].map(|first| {
        let (lists, all_inside) =
            (TypedCache::new(&cache, &format!("list {first}")), all_inside.clone());
        let rows = table.read(&cache, first..first + 20);
        let load = async move || {
            all_inside.wait().await;
            rows.await.map(|rows| versions(&rows, first..first + 20))
        };
        tokio::spawn(async move { lists.get_or_load("key", MINUTE, load).await })
    });
    for list in lists {
        assert_eq!(*joined(list).await, [1]);
    }
    assert_eq!(table.take_queries().concat().len(), 30);
}
