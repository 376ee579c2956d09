//! The four scenarios, and how one run is measured.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::{
    cpu::Clocks,
    figures::{Run, Sample},
    fleet::Fleet,
    generator::{self, sleep_until},
    options::{Options, SAMPLE},
    traffic,
};

/// Time for the generator's threads to start before the first request is due.
const LEAD_IN: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    NoCache,
    Warm,
    Empty,
    RedisStopped,
}

impl Scenario {
    pub const ALL: [Self; 4] = [Self::NoCache, Self::Warm, Self::Empty, Self::RedisStopped];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoCache => "No cache",
            Self::Warm => "Warm cache",
            Self::Empty => "Empty cache",
            Self::RedisStopped => "Redis stopped",
        }
    }

    /// Starts a fleet in this scenario's first state.
    pub fn prepare(self, options: &Options, bar: &ProgressBar) -> Result<Fleet> {
        bar.set_message(format!("{}: preparing", self.name()));
        let fleet = Fleet::start(options, self != Self::NoCache)?;
        if matches!(self, Self::Warm | Self::RedisStopped) {
            fleet.warm()?;
        }
        bar.set_message(self.name());
        Ok(fleet)
    }

    /// Sends the traffic to the fleet, and samples the origin meanwhile.
    pub fn measure(self, fleet: &Fleet, options: &Options, bar: &ProgressBar) -> Result<Run> {
        let connections = fleet.connect()?;
        let start = Instant::now() + LEAD_IN;
        thread::scope(|scope| {
            let sending =
                scope.spawn(|| generator::run(&connections, traffic::plan(options), start));
            sleep_until(start);
            let mut sampler = Sampler { start, at: Duration::ZERO, clocks: Clocks::read()? };
            let mut samples = Vec::new();
            for tick in 1..=options.samples() {
                sleep_until(start + SAMPLE * tick);
                samples.push(sampler.sample(fleet)?);
                if self == Self::RedisStopped && tick == options.samples() / 2 {
                    fleet.stop_redis();
                }
                bar.inc(1);
            }
            let log = sending.join().expect("the generator panicked")?;
            Ok(Run::new(log, &samples, sampler.sample(fleet)?))
        })
    }
}

/// Remembers the previous sample, from which the next one counts.
struct Sampler {
    start: Instant,
    at: Duration,
    clocks: Clocks,
}

impl Sampler {
    fn sample(&mut self, fleet: &Fleet) -> Result<Sample> {
        let origin = fleet.origin()?;
        let (at, clocks) = (self.start.elapsed(), Clocks::read()?);
        let sample = Sample {
            from: self.at,
            to: at,
            origin_reads: origin.reads,
            origin_peak: origin.peak,
            postgres: clocks.postgres_since(self.clocks)?,
            idle: clocks.idle_since(self.clocks),
        };
        (self.at, self.clocks) = (at, clocks);
        Ok(sample)
    }
}
