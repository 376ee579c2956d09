//! The Markdown tables of a trace: a table for each pass, the commands by name, and the targets.

use std::fmt;

use super::Job;
use super::fleet::{INSTANCES, Outcome, Pass};
use super::relay::ROUND_TRIP;
use super::replay::Times;
use crate::contenders::{Contender, STALENESS};
use crate::report::{write_head, write_target, write_targets_head};
use crate::server::Commands;
use crate::targets::Verdict;

type Cell = fn(&Outcome) -> String;

const LINES: [(&str, Cell); 13] = [
    ("Mean latency", |it| format!("{:.1} µs", it.latencies.all.mean)),
    ("p99 latency", |it| format!("{:.0} µs", it.latencies.all.p99)),
    ("Origin loads", |it| it.loads.to_string()),
    ("Redis commands sent", |it| total(&it.carried.commands).to_string()),
    ("With those inside scripts", |it| total(&it.ran).to_string()),
    ("Bytes to Redis", |it| format!("{:.2} MB", it.carried.bytes_to_redis as f64 / 1e6)),
    ("Bytes from Redis", |it| format!("{:.2} MB", it.carried.bytes_from_redis as f64 / 1e6)),
    ("Resident memory, an instance", |it| {
        format!("{:.1} MiB", (it.growth / INSTANCES) as f64 / f64::from(1 << 20))
    }),
    ("Answered at once: count, mean, median", |it| spread(&it.latencies.at_once)),
    ("Waited, as a key's first request", |it| spread(&it.latencies.first)),
    ("Waited, as a later one", |it| spread(&it.latencies.other)),
    ("Lag before the call: mean, p99", |it| {
        format!("{:.0} µs, {:.0} µs", it.latencies.lag.mean, it.latencies.lag.p99)
    }),
    ("`PING` before the pass", |it| format!("{} µs", it.ping.as_micros())),
];

/// A figure, and the most that tower-levee's may be as a share of the best peer's.
type Target = (&'static str, fn(&Outcome) -> f64, f64);

const COLD: &[Target] = &[
    ("mean latency", |it| it.latencies.all.mean, 1.0),
    ("origin loads", |it| it.loads as f64, 1.0),
];
const WARM: &[Target] = &[
    ("mean latency", |it| it.latencies.all.mean, 0.5),
    ("Redis commands sent", |it| total(&it.carried.commands) as f64, 0.1),
    ("commands with those inside scripts", |it| total(&it.ran) as f64, 0.1),
];

pub(super) struct Report {
    conditions: String,
    /// For each contender, the outcomes of [`Pass::ALL`].
    columns: Vec<(Contender, Vec<Outcome>)>,
}

impl Report {
    pub(super) fn new(Job { options, keys, .. }: &Job) -> Self {
        let conditions = format!(
            "{}: {} requests for {} keys, at {} a second on {INSTANCES} instances with {} MiB each \
             and {STALENESS:?} of staleness. Bodies have {} bytes, and the origin takes {} ms.",
            if options.trace.is_some() { "The trace" } else { "Zipf traffic" },
            keys.len(),
            keys.iter().max().map_or(0, |last| last + 1),
            options.pace,
            options.memory,
            options.body,
            options.origin,
        );
        Self { conditions, columns: Vec::new() }
    }

    pub(super) fn add(&mut self, who: Contender, outcomes: Vec<Outcome>) {
        self.columns.push((who, outcomes));
    }

    fn outcomes(&self, pass: Pass) -> impl Iterator<Item = (Contender, &Outcome)> {
        self.columns.iter().map(move |(who, outcomes)| (*who, &outcomes[pass as usize]))
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>, pass: Pass) -> fmt::Result {
        write_head(f, pass, &Vec::from_iter(self.outcomes(pass).map(|(who, _)| who)))?;
        for (name, cell) in LINES {
            let cells = Vec::from_iter(self.outcomes(pass).map(|(_, outcome)| cell(outcome)));
            writeln!(f, "| {name} | {} |", cells.join(" | "))?;
        }
        Ok(())
    }

    fn write_commands(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Pass | Contender | Commands sent | Inside scripts |\n|---|---|---|---|")?;
        for pass in Pass::ALL {
            for (who, Outcome { carried, ran, .. }) in self.outcomes(pass) {
                let mut inside = ran.clone();
                for (name, count) in &mut inside {
                    *count = count.saturating_sub(carried.commands.get(name).map_or(0, |&it| it));
                }
                let (sent, inside) = (by_name(&carried.commands), by_name(&inside));
                writeln!(f, "| {pass} | {who} | {sent} | {inside} |")?;
            }
        }
        Ok(())
    }

    fn write_targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_targets_head(f, "Pass")?;
        for pass in Pass::ALL {
            for &(name, figure, share) in if pass == Pass::Cold { COLD } else { WARM } {
                let target = format!("{name} at most {share}x the best two-tier peer's");
                write_target(f, pass, &target, self.judge(pass, figure, share))?;
            }
        }
        Ok(())
    }

    fn judge(&self, pass: Pass, figure: fn(&Outcome) -> f64, share: f64) -> Option<Verdict> {
        let figures = self.outcomes(pass).map(|(who, outcome)| (who, figure(outcome)));
        Verdict::at_most(share, &figures.collect(), Contender::is_two_tier_peer)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.conditions)?;
        let mut outcomes = self.columns.iter().flat_map(|(_, outcomes)| outcomes);
        if outcomes.any(|outcome| outcome.ping.abs_diff(ROUND_TRIP) > ROUND_TRIP / 10) {
            writeln!(
                f,
                "**A `PING` was over 10% off {ROUND_TRIP:?}. Run again on a quiet machine.**\n"
            )?;
        }
        for pass in Pass::ALL {
            self.write_figures(f, pass)?;
            writeln!(f)?;
        }
        self.write_commands(f)?;
        writeln!(f)?;
        self.write_targets(f)
    }
}

fn total(commands: &Commands) -> u64 {
    commands.values().sum()
}

fn by_name(commands: &Commands) -> String {
    let mut counts = Vec::from_iter(commands.iter().filter(|&(_, &count)| count > 0));
    counts.sort_by(|a, b| b.1.cmp(a.1));
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} `{name}`"))).join(", ")
}

fn spread(&Times { count, mean, median, .. }: &Times) -> String {
    if count == 0 { "0".into() } else { format!("{count}, {mean:.1} µs, {median:.1} µs") }
}
