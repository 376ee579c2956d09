//! Runs the simulator over a range of seeds, or shows all that happens in one.

use std::fmt;
use std::num::NonZero;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread::available_parallelism;

use clap::Parser;
use levee_simulator::{Summary, simulate, simulate_many};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

/// Runs fleets of caches on a model of Redis in virtual time, and checks their promises.
#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run, unless one breaks a rule first
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<NonZero<usize>>,
    /// Run only the first seed, and print the engines' logs and its whole history
    #[arg(long, conflicts_with_all = ["count", "threads"])]
    replay: bool,
}

fn main() -> ExitCode {
    let Arguments { seed, count, threads, replay } = Arguments::parse();
    let threads = threads.or(available_parallelism().ok()).map_or(1, NonZero::get);
    let began = std::time::Instant::now();
    let summary = match replay {
        true => show(seed),
        false => simulate_many(seed..seed.saturating_add(count), threads),
    };
    println!("{summary}\n{:.1?} in all", began.elapsed());
    ExitCode::from(u8::from(summary.failure.is_some()))
}

fn show(seed: u64) -> Summary {
    let logs = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_target(false);
    logs.with_timer(VirtualTime::default()).init();
    let report = simulate(seed);
    println!("{}{}", report.history, report.plan);
    let mut summary = Summary::default();
    summary.add(report);
    summary
}

/// Dates each line of the log as the history does. A run logs its first line before time passes.
#[derive(Default)]
struct VirtualTime(OnceLock<tokio::time::Instant>);

impl FormatTime for VirtualTime {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        let began = self.0.get_or_init(tokio::time::Instant::now);
        write!(writer, "{:7.3}", began.elapsed().as_secs_f64())
    }
}
