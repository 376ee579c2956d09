//! Running many seeds, and adding up what they did.

use std::fmt;
use std::ops::Range;
use std::thread;

use parking_lot::Mutex;

use crate::checks::{Counts, Rule};
use crate::run::{Report, simulate};

/// What many runs did and found.
#[derive(Debug, Default)]
pub struct Summary {
    /// The number of runs.
    pub seeds: u64,
    /// The operations, the faults and the caches' own statistics, by name.
    pub events: Counts<&'static str>,
    /// How often each rule applied.
    pub applied: Counts<Rule>,
    /// The run with the lowest seed of those that broke a rule.
    pub failure: Option<Report>,
}

/// Runs `seeds` on this many `threads`, and stops at the first that breaks a rule.
pub fn simulate_many(seeds: Range<u64>, threads: usize) -> Summary {
    let (seeds, summary) = (Mutex::new(seeds), Mutex::new(Summary::default()));
    let next_seed = || seeds.lock().next().filter(|_| summary.lock().failure.is_none());
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let report = simulate(seed);
                    summary.lock().add(report);
                }
            });
        }
    });
    summary.into_inner()
}

impl Summary {
    /// Counts one more run.
    pub fn add(&mut self, report: Report) {
        self.seeds += 1;
        self.events.merge(&report.events);
        self.applied.merge(&report.findings.applied);
        let is_first = self.failure.as_ref().is_none_or(|failure| report.seed < failure.seed);
        if is_first && !report.findings.violations.is_empty() {
            self.failure = Some(report);
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Report { seed, plan, findings, .. }) = &self.failure {
            for violation in findings.violations.iter().take(3) {
                writeln!(f, "seed {seed}: {violation}")?;
            }
            return write!(f, "{plan}");
        }
        for (event, times) in self.events.iter() {
            writeln!(f, "{times:>12}  {event}")?;
        }
        for (rule, times) in self.applied.iter() {
            writeln!(f, "{times:>12}  rule: {rule:?}")?;
        }
        write!(f, "{} seeds without a violation", self.seeds)
    }
}
