//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, Parser, value_parser};

/// The highest rate that the drill will offer, in requests a minute.
pub const MAX_RATE: u32 = 16_000_000;

/// How often the gauges and the CPU clocks are read.
pub const SAMPLE: Duration = Duration::from_millis(500);

/// Loads the shop with no cache, a warm cache, an empty cache, and Redis stopped midway.
#[derive(Clone, Parser)]
#[command(bin_name = "examples/shop/run drill")]
pub struct Options {
    /// Requests a minute, over both instances
    #[arg(long, default_value_t = 250_000, value_parser = value_parser!(u32).range(1_000..=MAX_RATE.into()))]
    pub rate: u32,
    /// The length of each scenario
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(2..=120))]
    pub seconds: u32,
    /// Writes in every thousand requests
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(0..=500))]
    pub writes: u32,
    /// The origin limit of each instance
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..=40))]
    pub max_loads: u32,
    /// Milliseconds to add to each round trip to Redis
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(0..=100))]
    pub redis_delay: u32,
    /// Also find the highest rate that keeps a warm cache's p99 under 4 ms
    #[arg(long)]
    pub search: bool,
    /// Write the chart, and replace the "Results" section of the Markdown file
    #[arg(long, num_args = 2, value_names = ["SVG", "MARKDOWN"], action = ArgAction::Set)]
    pub save: Vec<PathBuf>,
    /// Exit once the options are read
    #[arg(long, hide = true)]
    pub check_options: bool,
}

impl Options {
    /// The length of a scenario.
    pub fn length(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    /// The number of samples in a scenario.
    pub fn samples(&self) -> u32 {
        self.length().div_duration_f64(SAMPLE) as u32
    }
}
