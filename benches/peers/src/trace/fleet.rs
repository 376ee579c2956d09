//! One contender's process: its fleet, and the passes over the trace.

use std::time::Duration;
use std::{fmt, fs, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use super::Job;
use super::relay::{Carried, Relay};
use super::replay::{Latencies, Member, Replay};
use crate::bodies::Bodies;
use crate::contenders::{STALENESS, Terms};
use crate::server::{Commands, Server};
use crate::workload::Origin;

pub(super) const INSTANCES: usize = 4;
/// Lets the stores that no contender waits for reach Redis, so that they count in their own pass.
const AFTERMATH: Duration = Duration::from_millis(100);

/// One replay of the whole trace.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Pass {
    /// Memory and Redis are empty.
    Cold,
    /// Each request goes to the same instance as before, which has therefore seen its key.
    Warm,
    /// Redis has every key, but a rare one often goes to an instance that has not seen it.
    DealtAnew,
}

impl Pass {
    pub(super) const ALL: [Self; 3] = [Self::Cold, Self::Warm, Self::DealtAnew];

    /// The seed with which requests are dealt to instances.
    fn deal(self) -> u64 {
        (self == Self::DealtAnew).into()
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cold => "From cold",
            Self::Warm => "Warm",
            Self::DealtAnew => "Warm, dealt anew",
        })
    }
}

/// What was measured in one pass.
#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub(super) ping: Duration,
    pub(super) latencies: Latencies,
    pub(super) loads: usize,
    pub(super) carried: Carried,
    /// What Redis ran, with the commands inside scripts.
    pub(super) ran: Commands,
    /// The bytes by which the process has grown since before the fleet started.
    pub(super) growth: usize,
}

/// The outcome of each of [`Pass::ALL`].
pub(super) fn measure(job: Job) -> Result<Vec<Outcome>> {
    let Job { options, contender, keys, text, delay } = job;
    let relay = Relay::start(delay)?;
    let mut server = Server::connect(&relay.redis.url())?;
    let body_len = options.body as usize;
    let origin = Origin::new(keys.len(), Bodies::Excerpts { text: text.into(), len: body_len });
    let terms = Terms {
        memory: u64::from(options.memory.get()) << 20,
        body_len,
        load_time: Duration::from_millis(options.origin.into()),
    };
    let mut replay = Replay::new(keys, options.pace);
    let at_start = resident_bytes()?;

    let join = |_| {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let instance = runtime.block_on(contender.join_fleet(terms, &origin, &relay.url))?;
        Ok(Member { instance, runtime })
    };
    let fleet = (0..INSTANCES).map(join).collect::<Result<Vec<_>>>()?;
    // Joining may have work of its own, which is over once every instance has heard of the others.
    thread::sleep(STALENESS / 3);

    let run = |pass: Pass| {
        eprintln!("{contender}: {pass}");
        let ping = relay.ping()?;
        let loads_before = origin.calls();
        relay.take_carried();
        server.take_commands()?;

        let latencies = replay.run(&fleet, pass.deal()).context(pass)?;
        fleet.iter().for_each(|member| member.runtime.block_on(member.instance.settle()));
        thread::sleep(AFTERMATH);
        Ok(Outcome {
            ping,
            latencies,
            loads: origin.calls() - loads_before,
            carried: relay.take_carried(),
            ran: server.take_commands()?,
            growth: resident_bytes()?.saturating_sub(at_start),
        })
    };
    Pass::ALL.into_iter().map(run).collect()
}

fn resident_bytes() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(line.context("Linux gives no VmRSS")?.trim().parse::<usize>()? * 1024)
}
