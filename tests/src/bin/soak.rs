//! A slow, long run with random faults, which fails if anything keeps growing.

use std::alloc::System;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cap::Cap;
use clap::Parser;
use levee_tests::checker::{Checker, Deployment, Fault, Topology};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Holds the traffic to about 180 operations a second.
const PAUSE: Duration = Duration::from_millis(200);

/// Each gauge's name, and the growth that is noise however small the gauge is.
const GAUGES: [(&str, usize); 5] =
    [("heap KiB", 256), ("tasks", 8), ("sockets", 4), ("Redis keys", 20), ("set members", 20)];

type Sample = [usize; GAUGES.len()];

/// Runs a fleet under light traffic and random faults with the consistency checker on, and checks
/// that memory, tasks, sockets and Redis metadata level off.
#[derive(Parser)]
struct Arguments {
    /// At least four minutes, since the first one fills the checker's own history
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Chooses the traffic and the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, value_enum, default_value = "replicated-cluster")]
    topology: Topology,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { duration, seed, topology } = Arguments::parse();
    let seed = seed.unwrap_or_else(rand::random);
    println!("{topology:?}, seed {seed}");
    let deployment = Deployment::start(topology).await;
    let mut checker = Checker::start(&deployment, seed, PAUSE).await;

    println!("seconds{}  recovery  fault", row(GAUGES.map(|(name, _)| name)));
    let (began, mut samples, mut slowest) = (Instant::now(), Vec::new(), Duration::ZERO);
    for fault in Fault::sequence(&deployment, seed) {
        let recovery = checker.inflict(fault).await;
        slowest = slowest.max(recovery);
        deployment.repair().await;
        checker.await_operations(500).await;
        let is_consistent = checker.check();
        let sample = sample(&deployment).await;
        println!("{:>7}{}{recovery:>10.2?}  {fault:?}", began.elapsed().as_secs(), row(sample));
        samples.push(sample);
        if !is_consistent || began.elapsed() >= duration {
            break;
        }
    }
    let report = checker.finish();
    println!("{report}\n{} faults; slowest recovery {slowest:.2?}", samples.len());
    ExitCode::from(u8::from(!(levels_off(&samples) && report.violations.is_empty())))
}

fn row(cells: [impl std::fmt::Display; GAUGES.len()]) -> String {
    cells.map(|cell| format!("{cell:>13}")).concat()
}

async fn sample(deployment: &Deployment) -> Sample {
    let (mut keys, mut members) = (0, 0);
    for primary in deployment.primaries().await {
        keys += primary.keys("*").await.len();
        for set in primary.keys("levee:check:[sd]:*").await {
            members += primary.try_command(&["ZCARD", &set]).await.map_or(0, |size| size.int());
        }
    }
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let sockets = std::fs::read_dir("/dev/fd").expect("a list of open descriptors").count();
    [HEAP.allocated() >> 10, tasks, sockets, keys, members as usize]
}

/// Compares the medians of the second and the last quarter. The first is the warm-up.
fn levels_off(samples: &[Sample]) -> bool {
    let quarter = samples.len() / 4;
    if quarter == 0 {
        println!("too few samples to tell whether anything grows");
        return false;
    }
    let mut is_level = true;
    for (gauge, (name, noise)) in GAUGES.into_iter().enumerate() {
        let median = |samples: &[Sample]| {
            let mut values: Vec<_> = samples.iter().map(|sample| sample[gauge]).collect();
            *values.select_nth_unstable(quarter / 2).1
        };
        let early = median(&samples[quarter..2 * quarter]);
        let late = median(&samples[samples.len() - quarter..]);
        let grows = late > early + noise.max(early / 10);
        println!("{name}: {early}, then {late}: {}", if grows { "GROWS" } else { "level" });
        is_level &= !grows;
    }
    is_level
}
