//! Batches, and entries that are made of other entries. The values are structs with a tag each.

use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

use levee_benches::{HOUR, text};
use serde::{Deserialize, Serialize};
use tower_levee::{Cache, CachePolicy};

use crate::rig::{MISSES, Rig, connect};

#[derive(Serialize, Deserialize)]
struct Row {
    id: u64,
    name: String,
    price_cents: u32,
    sizes: Vec<u16>,
}

fn row(id: u64) -> Row {
    Row { id, name: format!("Green tea no. {id}"), price_cents: 450, sizes: vec![50, 100, 250] }
}

fn policy(id: u64) -> CachePolicy {
    CachePolicy::from(HOUR).tag(format!("product:{id}"))
}

async fn batch(cache: &Cache, ids: Range<u64>) {
    let load = async |ids: Vec<u64>| Ok::<_, Infallible>(ids.into_iter().map(|id| (id, row(id))));
    let rows = cache.get_or_load_many_with(ids.clone(), |&id, _| policy(id), load).await;
    assert_eq!(rows.expect("the rows").len(), ids.count());
}

pub fn all(rig: &mut Rig<'_>) {
    for count in [10, 100, 1000] {
        batches(rig, count);
        nested(rig, count);
        list(rig, count);
    }
}

fn batches(rig: &mut Rig<'_>, count: u64) {
    let fleet = rig.fleet();
    let cache = rig.runtime.block_on(connect(fleet.clone()));
    let batches = 4000 / count;
    let ids = move |number: u64| number * count..(number + 1) * count;
    rig.runtime.block_on(async {
        for number in 0..batches {
            batch(&cache, ids(number)).await;
            cache.settle().await;
        }
    });
    rig.time_plain(&format!("batch/memory-hit/{count}"), async || batch(&cache, ids(0)).await);

    rig.time_runs(&format!("batch/redis-hit/{count}"), async |times| {
        let mut took = Duration::ZERO;
        for first in (0..times).step_by(batches as usize) {
            let (reader, numbers) = (connect(fleet.clone()).await, 0..batches.min(times - first));
            let began = Instant::now();
            for number in numbers {
                batch(&reader, ids(number)).await;
            }
            took += began.elapsed();
            assert_eq!(reader.stats().total.loads, 0);
        }
        took
    });

    let mut numbers = batches..;
    rig.time_plain(&format!("batch/miss/{count}"), async || {
        batch(&cache, ids(numbers.next().unwrap())).await;
        cache.settle().await;
    });
}

/// The miss of a value whose load reads `count` rows from memory, one by one.
fn nested(rig: &mut Rig<'_>, count: u64) {
    let (cache, mut pages) = (rig.instance(), 0..);
    rig.runtime.block_on(async {
        batch(&cache, 0..count).await;
        cache.settle().await;
    });
    rig.time(&format!("nested/miss/{count}"), &cache, MISSES, async || {
        let rows = cache.clone();
        let load = async move || {
            for id in 0..count {
                let load = async move || Ok::<_, Infallible>(row(id));
                rows.get_or_load(id.to_string(), policy(id), load).await.expect("a row");
            }
            Ok::<_, Infallible>(text(100))
        };
        let key = format!("page:{}", pages.next().unwrap());
        cache.get_or_load(key, HOUR, load).await.expect("a page");
        cache.settle().await;
    });
}

/// The miss of one value that is a list of `count` rows, which must be checked to read back.
fn list(rig: &mut Rig<'_>, count: u64) {
    let (cache, mut lists) = (rig.instance(), 0..);
    rig.time(&format!("list/miss/{count}"), &cache, MISSES, async || {
        let load = async move || Ok::<_, Infallible>(Vec::from_iter((0..count).map(row)));
        let key = format!("list:{}", lists.next().unwrap());
        cache.get_or_load(key, HOUR, load).await.expect("a list");
        cache.settle().await;
    });
}
