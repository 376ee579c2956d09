//! Memory hits, on one thread or several.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Zipf};
use rayon_core::ThreadPoolBuilder;

use super::{Bench, Figures};
use crate::contenders::Way;
use crate::instance::Instance;
use crate::server::Server;
use crate::workload::Origin;

const ROUNDS: usize = 201;
/// Wins the processor's caches back from the previous contender.
const WARM_UP: Duration = Duration::from_millis(3);
/// Shorter than a scheduler's time slice, so that the median turn is not interrupted.
const TURN: Duration = Duration::from_millis(1);
/// Requests between two looks at the clock.
const BATCH: usize = 128;
const BATCHES: usize = 1024;
/// More keys than heartbeats alone would read from Redis during a turn.
const STRAY_READS: u64 = 10;

/// The time of one hit, as each of `threads` threads sees it, on keys drawn from Zipf with s = 1.
pub(super) fn nanoseconds(
    bench: &Bench,
    keys: usize,
    body_len: usize,
    threads: usize,
) -> Result<Figures> {
    let ranks = Zipf::new(keys as f64, 1.0)?.sample_iter(SmallRng::seed_from_u64(0));
    let draws = Vec::from_iter(ranks.take(BATCH * BATCHES).map(|rank| rank as usize - 1));
    // The threads last for the whole row, as a server's do.
    let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
    let mut server = Server::connect(&bench.url)?;
    let mut rng = SmallRng::seed_from_u64(1);

    let prepare = |who| {
        let instance = bench.filled(who, Way::Memory, &Origin::stamped(keys, body_len))?;
        let verify = || bench.runtime.block_on(instance.verify(0..keys));
        instance.origin.expect_calls(0, verify)?;
        Ok(instance)
    };

    let mut time = |instance: &Instance| {
        let offset = rng.random_range(0..BATCHES);
        let together = Barrier::new(threads);
        let on_thread = |index: usize| {
            let first = offset + index * BATCHES / threads;
            let mut batches = draws.chunks(BATCH).cycle().skip(first);
            together.wait();
            bench.runtime.block_on(async {
                run_for(WARM_UP, instance, &mut batches).await?;
                run_for(TURN, instance, &mut batches).await
            })
        };
        let laps = pool.broadcast(|thread| on_thread(thread.index()));
        let laps = laps.into_iter().collect::<Result<Vec<_>>>()?;
        bench.runtime.block_on(instance.settle());

        let elapsed: Duration = laps.iter().map(|(elapsed, _)| elapsed).sum();
        let requests: usize = laps.iter().map(|(_, requests)| requests).sum();
        Ok(elapsed.as_nanos() as f64 / requests as f64)
    };

    bench.take_turns(Way::Memory, ROUNDS, prepare, |instance| {
        instance.origin.expect_calls(0, || {
            let (nanoseconds, traffic) = server.watch(|| time(instance))?;
            if traffic.hits <= STRAY_READS {
                return Ok(nanoseconds);
            }
            // Memory copies came due while the contender sat out the others' turns, and this turn
            // renewed that whole backlog from Redis. Renew the rest, and time memory hits again.
            bench.runtime.block_on(instance.fill())?;
            time(instance)
        })
    })
}

/// Returns the time taken and the number of requests.
async fn run_for(
    duration: Duration,
    instance: &Instance,
    batches: impl Iterator<Item = &[usize]>,
) -> Result<(Duration, usize)> {
    let start = Instant::now();
    let mut requests = 0;
    for batch in batches.take_while(|_| start.elapsed() < duration) {
        instance.fetch(batch).await?;
        requests += batch.len();
    }
    Ok((start.elapsed(), requests))
}
