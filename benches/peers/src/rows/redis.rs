//! Redis hits: one instance stores every key, and in each turn a new one reads each key once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Bench, Figures};
use crate::contenders::{Contender, Way, levee};
use crate::server::{Server, Traffic};
use crate::workload::Origin;

/// Keys that are read before the clock starts, to warm the connection.
const WARM_UP: usize = 32;

/// How many purges of other tags follow the stores, where there are tags.
const PURGES: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tags {
    None,
    /// Each response names two, and tower-levee has purged others since, as in a running service.
    AfterPurges,
}

pub(super) fn per_second(bench: &Bench, tags: Tags) -> Result<Figures> {
    let (reads, tasks) = (4096, 64);
    cold_reads(bench, 31, (reads, tasks), tags, |elapsed, _| reads as f64 / elapsed.as_secs_f64())
}

pub(super) fn microseconds(bench: &Bench) -> Result<Figures> {
    let reads = 100;
    cold_reads(bench, 101, (reads, 1), Tags::None, |elapsed, _| {
        elapsed.as_secs_f64() * 1e6 / reads as f64
    })
}

pub(super) fn round_trips(bench: &Bench) -> Result<Figures> {
    let reads = 1000;
    cold_reads(bench, 3, (reads, 1), Tags::AfterPurges, |_, traffic| {
        traffic.reads as f64 / reads as f64
    })
}

async fn purge_other_tags(url: &str) -> Result<()> {
    let cache = levee::ready(levee::builder(url)).await?.without_waiting();
    for number in 0..PURGES {
        cache.invalidate_tag(format!("order:{number}")).await?;
    }
    Ok(())
}

fn cold_reads(
    bench: &Bench,
    rounds: usize,
    (reads, tasks): (usize, usize),
    tags: Tags,
    figure: impl Fn(Duration, Traffic) -> f64,
) -> Result<Figures> {
    let keys = Vec::from_iter(0..reads);
    let spare_keys = reads..reads + WARM_UP;
    let mut server = Server::connect(&bench.url)?;

    let bodies = bench.excerpts()?;
    let store = |who| {
        let origin = Origin::new(spare_keys.end, bodies.clone()).tagged(tags != Tags::None);
        let writer = bench.filled(who, Way::Redis, &origin)?;
        if tags == Tags::AfterPurges && who == Contender::TowerLevee {
            bench.runtime.block_on(purge_other_tags(&bench.url))?;
        }
        Ok((who, writer.origin))
    };
    let read = |(who, origin): &mut (Contender, Origin)| {
        origin.expect_calls(0, || {
            let runtime = &bench.runtime;
            let reader = runtime.block_on(who.start(Way::Redis, origin, &bench.url))?;
            runtime.block_on(reader.verify(spare_keys.clone()))?;

            let (elapsed, traffic) = server.watch(|| {
                let start = Instant::now();
                runtime.block_on(reader.fetch_at_once(&keys, tasks))?;
                Ok(start.elapsed())
            })?;
            ensure!(
                traffic.hits >= reads as u64,
                "Redis served only {} of {reads} hits",
                traffic.hits
            );
            Ok(figure(elapsed, traffic))
        })
    };
    bench.on_one_core(|| bench.take_turns(Way::Redis, rounds, store, read))
}
