//! Many values at once, all of which Redis has and memory has not.

use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tower_levee::{Cache, Cached};

use super::{Bench, Figures};
use crate::contenders::{Contender, Way, levee};
use crate::workload::{Origin, TTL};

const ROUNDS: usize = 51;
const KEYS: usize = 100;
/// The first batch of a turn warms the connection, and is not timed.
const BATCHES: usize = 6;

/// The time of one batch.
pub(super) fn microseconds(bench: &Bench) -> Result<Figures> {
    let origin = Origin::new(KEYS * BATCHES, bench.excerpts()?);
    let on_new_instance = |who| {
        let (origin, url) = (origin.clone(), bench.url.clone());
        bench.runtime.block_on(bench.runtime.spawn(read_all(who, origin, url)))?
    };
    let store = |who| on_new_instance(who).map(|_| who);
    bench.on_one_core(|| {
        bench.take_turns(Way::Batch, ROUNDS, store, |&mut who| {
            let elapsed = origin.expect_calls(0, || on_new_instance(who))?;
            Ok(elapsed.as_secs_f64() * 1e6 / (BATCHES - 1) as f64)
        })
    })
}

async fn read_all(who: Contender, origin: Origin, url: String) -> Result<Duration> {
    let cache = levee::ready(levee::builder(&url)).await?;
    let mut elapsed = Duration::ZERO;
    for batch in 0..BATCHES {
        let keys = batch * KEYS..(batch + 1) * KEYS;
        let start = Instant::now();
        let values = match who {
            Contender::TowerLeveeJoined => joined(&cache, &origin, keys.clone()).await?,
            _ => many(&cache, &origin, keys.clone()).await?,
        };
        if batch > 0 {
            elapsed += start.elapsed();
        }
        ensure!(values.len() == KEYS, "{} of {KEYS} keys have a value", values.len());
        for (key, value) in values {
            ensure!(*value == text(&origin.body(key)), "key {key} is corrupt");
        }
    }
    cache.settle().await;
    Ok(elapsed)
}

type Values = Vec<(usize, Cached<String>)>;

async fn many(cache: &Cache, origin: &Origin, keys: Range<usize>) -> Result<Values> {
    let origin = origin.clone();
    let load = move |keys: Vec<usize>| async move {
        Ok::<_, Infallible>(Vec::from_iter(keys.into_iter().map(|key| (key, load(&origin, key)))))
    };
    Ok(Vec::from_iter(cache.get_or_load_many(keys, TTL, load).await?))
}

async fn joined(cache: &Cache, origin: &Origin, keys: Range<usize>) -> Result<Values> {
    let one = |key: usize| {
        let origin = origin.clone();
        let load = move || async move { Ok::<_, Infallible>(load(&origin, key)) };
        async move { cache.get_or_load(key.to_string(), TTL, load).await.map(|value| (key, value)) }
    };
    Ok(try_join_all(keys.map(one)).await?)
}

fn load(origin: &Origin, key: usize) -> String {
    origin.count_call();
    text(&origin.body(key))
}

fn text(body: &[u8]) -> String {
    String::from_utf8_lossy(body).into_owned()
}
