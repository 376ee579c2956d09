//! Prints the comparison as Markdown.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use levee_peers::{Bench, Contender, Report, Row};

/// Measures tower-levee beside its peers, on a Redis of its own.
#[derive(Parser)]
struct Args {
    /// The rows to measure
    #[arg(value_enum, default_values_t = Row::value_variants().to_vec(), hide_default_value = true)]
    rows: Vec<Row>,

    /// The contenders to measure, separated by commas
    #[arg(long, value_enum, value_delimiter = ',')]
    #[arg(default_values_t = Contender::value_variants().to_vec(), hide_default_value = true)]
    only: Vec<Contender>,

    /// Rounds in every row, in place of its own number; raise it to profile
    #[arg(long)]
    rounds: Option<NonZeroUsize>,

    /// Tokio worker threads; one leaves a second core to Redis or wrk
    #[arg(long, default_value = "1")]
    workers: NonZeroUsize,

    /// A directory of JSON files for the rows that use Redis [default: packages from cargo metadata]
    #[arg(long, value_name = "DIRECTORY")]
    json: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(args.workers.get())
        .enable_all()
        .build()?;
    let redis = runtime.block_on(levee_testkit::Redis::start());
    let rounds = args.rounds.map(NonZeroUsize::get);
    let bench = Bench::new(runtime, redis.url(), args.only, rounds).with_json(args.json);

    let mut report = Report::default();
    for row in args.rows {
        eprintln!("{row}");
        report.add(row, bench.measure(row).context(row)?);
    }
    print!("{report}");
    Ok(())
}
