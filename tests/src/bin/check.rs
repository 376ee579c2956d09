//! A long run of the consistency checker, with random faults.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use levee_tests::checker::{Checker, Deployment, Fault, Topology};

/// Runs a fleet on real Redis under random traffic and faults, and checks its history.
#[derive(Parser)]
struct Arguments {
    /// Stop after this many reads, writes and purges, or at the first violation
    #[arg(long, default_value_t = 1_000_000)]
    operations: u64,
    /// Chooses the traffic and the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, value_enum, default_value = "standalone")]
    topology: Topology,
    /// Print what the instances log, from this level up
    #[arg(long, default_value = "error")]
    log: tracing::Level,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { operations, seed, topology, log } = Arguments::parse();
    tracing_subscriber::fmt().with_max_level(log).with_writer(std::io::stderr).init();
    let (seed, began) = (seed.unwrap_or_else(rand::random), Instant::now());
    println!("{topology:?}, seed {seed}");
    let deployment = Deployment::start(topology).await;
    let mut checker = Checker::start(&deployment, seed, Duration::ZERO).await;
    for fault in Fault::sequence(&deployment, seed) {
        checker.await_operations(1000).await;
        let recovery = checker.inflict(fault).await;
        let done = checker.operations();
        println!("{done:>9} operations; sharing resumed {recovery:.2?} after {fault:?}");
        if !checker.check() || done >= operations {
            break;
        }
        deployment.repair().await;
    }
    let report = checker.finish();
    println!("{report}; {:.0?}", began.elapsed());
    ExitCode::from(u8::from(!report.violations.is_empty()))
}
