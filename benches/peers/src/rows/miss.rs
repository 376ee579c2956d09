//! The round trips of a miss. Commands that are in flight together count once.

use std::time::Duration;

use anyhow::Result;
use levee_testkit::{Proxy, Redis};
use tokio::time::sleep;

use super::{Bench, Figures};
use crate::contenders::{Contender, Way};
use crate::instance::Instance;
use crate::workload::Origin;

/// The median leaves out the few turns that meet a heartbeat, and the first, which loads scripts.
const ROUNDS: usize = 15;
/// Long enough for a pipeline to be sent whole before its first reply.
const LATENCY: Duration = Duration::from_millis(6);

/// Where the count ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// The caller has its response.
    Answered,
    /// The contender has no more to say to Redis.
    Stored,
}

pub(super) fn round_trips(bench: &Bench, until: Until) -> Result<Figures> {
    // The proxy needs the handle of its server.
    let redis = bench.runtime.block_on(Redis::start());
    let bodies = bench.excerpts()?;
    let prepare = |who: Contender| {
        bench.runtime.block_on(async {
            let proxy = Proxy::start(&redis).await;
            let origin = Origin::new(usize::MAX, bodies.clone());
            let instance = who.start(Way::Redis, &origin, &proxy.url()).await?;
            proxy.set_latency(LATENCY);
            Ok((instance, proxy))
        })
    };
    let mut key = 0;
    bench.take_turns(Way::Redis, ROUNDS, prepare, |(instance, proxy)| {
        key += 1;
        instance
            .origin
            .expect_calls(1, || bench.runtime.block_on(miss(instance, proxy, key, until)))
    })
}

async fn miss(instance: &Instance, proxy: &Proxy, key: usize, until: Until) -> Result<f64> {
    proxy.reset_record();
    instance.verify([key]).await?;
    let answered = proxy.round_trips(|_| true);
    instance.settle().await;
    // A command that nobody waits for counts too.
    sleep(3 * LATENCY).await;
    Ok(if until == Until::Answered { answered } else { proxy.round_trips(|_| true) } as f64)
}
