//! Redis hits: one instance stores every key, and in each turn a new one reads each key once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Bench, Figures};
use crate::contenders::{Contender, Way};
use crate::server::{Server, Traffic};
use crate::workload::Origin;

/// Keys that are read before the clock starts, to warm the connection.
const WARM_UP: usize = 32;

pub(super) fn per_second(bench: &Bench, tasks: usize) -> Result<Figures> {
    let reads = 64 * tasks;
    cold_reads(bench, 31, reads, tasks, |elapsed, _| reads as f64 / elapsed.as_secs_f64())
}

pub(super) fn microseconds(bench: &Bench) -> Result<Figures> {
    let reads = 100;
    cold_reads(bench, 101, reads, 1, |elapsed, _| elapsed.as_secs_f64() * 1e6 / reads as f64)
}

pub(super) fn round_trips(bench: &Bench) -> Result<Figures> {
    let reads = 1000;
    cold_reads(bench, 3, reads, 1, |_, traffic| traffic.reads as f64 / reads as f64)
}

fn cold_reads(
    bench: &Bench,
    rounds: usize,
    reads: usize,
    tasks: usize,
    figure: impl Fn(Duration, Traffic) -> f64,
) -> Result<Figures> {
    let keys = Vec::from_iter(0..reads);
    let spare_keys = reads..reads + WARM_UP;
    let mut server = Server::connect(&bench.url)?;

    let bodies = bench.excerpts()?;
    let store = |who| {
        let writer = bench.filled(who, Way::Redis, &Origin::new(spare_keys.end, bodies.clone()))?;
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
