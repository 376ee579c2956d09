//! A fleet of four replays a trace, with Redis half a millisecond away.
//!
//! The contenders run one after another, each in a new process with a Redis of its own, so that
//! neither the processor nor the heap is shared.

mod fleet;
mod keys;
mod relay;
mod replay;
mod report;

use std::env;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};

use self::report::Report;
use crate::contenders::Contender;
use crate::{json, program};

/// Replays a trace on a fleet of each two-tier cache, and prints the comparison as Markdown.
#[derive(Clone, Parser, Serialize, Deserialize)]
pub struct Options {
    /// A file with one key a line, or - for standard input [default: Zipf traffic]
    trace: Option<PathBuf>,

    /// Requests a second, for the whole fleet
    #[arg(long, default_value = "3000")]
    pace: NonZeroU32,

    /// Replay no more than this many of the trace's first requests
    #[arg(long, default_value = "80000")]
    requests: NonZeroU32,

    /// The contenders to measure, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Contender::FLEETS)]
    only: Vec<Contender>,

    /// Each instance's memory tier, in MiB
    #[arg(long, default_value = "64")]
    memory: NonZeroU32,

    /// A body's length in bytes
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(8..=256 * 1024))]
    body: u32,

    /// The time that the origin takes, in milliseconds
    #[arg(long, default_value_t = 5)]
    origin: u16,

    /// A directory of JSON files to cut bodies from [default: packages from cargo metadata]
    #[arg(long, value_name = "DIRECTORY")]
    json: Option<PathBuf>,

    /// Be one contender's process, and read a job from standard input
    #[arg(long, hide = true)]
    child: bool,
}

/// All that a contender's process needs to know.
#[derive(Serialize, Deserialize)]
struct Job {
    options: Options,
    contender: Contender,
    /// Keys are numbered in the order of their first requests.
    keys: Vec<usize>,
    /// What bodies are cut from.
    text: String,
    /// What the relay must add for a round trip to take as long as it should.
    delay: Duration,
}

/// Runs the benchmark, or one contender's part of it, and prints the outcome.
pub fn run(options: Options) -> Result<()> {
    if options.child {
        let job = serde_json::from_reader(BufReader::new(io::stdin()))?;
        println!("{}", serde_json::to_string(&fleet::measure(job)?)?);
        return Ok(());
    }
    for who in &options.only {
        ensure!(Contender::FLEETS.contains(who), "{who} has no set-up for a fleet");
    }
    let mut job = Job {
        contender: Contender::TowerLevee,
        keys: keys::read(options.trace.as_deref(), options.requests.get() as usize)?,
        text: json::text(options.json.as_deref())?,
        delay: relay::calibrate()?,
        options: options.clone(),
    };
    let mut report = Report::new(&job);
    for who in options.only {
        job.contender = who;
        let mut command = Command::new(env::current_exe()?);
        let outcome = program::last_line(command.arg("--child").stdin(as_file(&job)?));
        report.add(who, serde_json::from_str(&outcome.context(who)?)?);
    }
    print!("{report}");
    Ok(())
}

fn as_file(job: &Job) -> Result<File> {
    let mut file = BufWriter::new(tempfile::tempfile()?);
    serde_json::to_writer(&mut file, job)?;
    file.rewind()?;
    Ok(file.into_inner()?)
}
