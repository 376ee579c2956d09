//! The results in Markdown, aligned so that they also read well in a terminal.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    time::Duration,
};

use indicatif::HumanCount;

use crate::{
    figures::{Figures, Run},
    fleet::{CONNECTIONS, INSTANCES},
    options::Options,
    scenario::Scenario,
    search::{TARGET, TRIAL_SECONDS},
};

const HEADING: &str = "## Results\n";

/// A machine that is busier than this, in percent, counts as saturated.
const SATURATED: f64 = 90.0;

/// Everything that the drill measured.
pub struct Results {
    pub options: Options,
    pub cores: usize,
    pub model: String,
    /// In the order of [`Scenario::ALL`].
    pub runs: Vec<Run>,
    /// The best rate of the search and its p99, if it ran and any rate passed.
    pub highest: Option<(u32, Duration)>,
}

impl Results {
    pub fn run(&self, scenario: Scenario) -> &Run {
        &self.runs[scenario as usize]
    }

    /// The origin limit of the whole fleet.
    pub fn limit(&self) -> u32 {
        self.options.max_loads * INSTANCES
    }

    /// Whether the machine ran out of CPU in a scenario.
    pub fn saturated(&self, scenario: Scenario) -> bool {
        self.run(scenario).total.machine_busy(self.cores) > SATURATED
    }

    pub fn markdown(&self) -> String {
        let Self { options, cores, model, .. } = self;
        let setting = format!(
            "{} requests a minute, {} in 1,000 a write, for {} s in each scenario.\n\
             The generator, {INSTANCES} instances, Redis and PostgreSQL share {cores} cores ({model}).\n",
            HumanCount(options.rate.into()),
            options.writes,
            options.seconds,
        );
        let setting = match options.redis_delay {
            0 => setting,
            delay => {
                format!("{setting}A proxy adds at least {delay} ms to each round trip to Redis.\n")
            }
        };
        [setting, self.table(), self.notes()].join("\n")
    }

    fn table(&self) -> String {
        let line = |label: &str, cells: Vec<String>| {
            let cells: String = cells.iter().map(|cell| format!(" {cell:>13} |")).collect();
            format!("| {label:34} |{cells}\n")
        };
        let row = |label, cell: &dyn Fn(&Figures) -> String| {
            line(label, self.runs.iter().map(|run| cell(&run.total)).collect())
        };
        let count = |n| HumanCount(n).to_string();
        [
            line("", Scenario::ALL.map(|scenario| scenario.name().to_owned()).into()),
            line(&"-".repeat(34), vec![format!("{:->13}", ":"); self.runs.len()]),
            row("Reads absorbed", &|f| format!("{:.2}%", f.absorbed())),
            row("p50", &|f| time(f.p50)),
            row("p99", &|f| time(f.p99)),
            row("Peak origin concurrency", &|f| count(f.sample.origin_peak)),
            row("PostgreSQL CPU (100% is one core)", &|f| format!("{:.1}%", f.postgres_cpu())),
            row("PostgreSQL CPU per answered read", &|f| {
                format!("{:.1} µs", f.postgres_per_read())
            }),
            row("Reads answered", &|f| count(f.answered)),
            row("Reads answered stale", &|f| count(f.stale)),
            row("Reads rejected by the shop", &|f| count(f.rejected)),
            row("Reads dropped by the generator", &|f| count(f.dropped)),
            row("Writes failed", &|f| format!("{} of {}", f.failed_writes, f.writes)),
            row("Machine busy", &|f| format!("{:.0}%", f.machine_busy(self.cores))),
        ]
        .concat()
    }

    fn notes(&self) -> String {
        let (none, warm) = (&self.run(Scenario::NoCache).total, self.run(Scenario::Warm));
        let mut notes = Vec::new();
        if self.saturated(Scenario::Warm) {
            notes.push(
                "The machine was saturated even with a warm cache, so these latencies are mostly waits\n  \
                 for a core. Stop other programs, or lower the rate."
                    .to_owned(),
            );
        }
        if self.saturated(Scenario::NoCache) {
            notes.push(format!(
                "With no cache the machine was saturated, and {:.0}% of reads were answered. That caps\n  \
                 PostgreSQL's CPU, so compare CPU per answered read. The generator's {} connections\n  \
                 cap the origin concurrency and the latency.",
                100.0 - none.failed(),
                CONNECTIONS * INSTANCES,
            ));
        }
        notes.push(format!(
            "A warm cache cut PostgreSQL's CPU {:.0}x, and {:.0}x per answered read.",
            none.postgres_cpu() / warm.total.postgres_cpu(),
            none.postgres_per_read() / warm.total.postgres_per_read(),
        ));
        let peak =
            (self.runs[1..].iter()).fold(0, |peak, run| run.total.sample.origin_peak.max(peak));
        notes.push(format!(
            "With the cache, origin concurrency peaked at {peak}. The fleet's limit is {}.",
            self.limit()
        ));
        let [p50, p99] = warm.lateness.map(time);
        notes.push(format!(
            "The warm latencies include the generator's own lateness: p50 {p50}, p99 {p99}."
        ));
        if self.options.search {
            let found = self.highest.map_or("none".to_owned(), |(rate, p99)| {
                format!("{} requests a minute (p99 {})", HumanCount(rate.into()), time(p99))
            });
            notes.push(format!(
                "Highest rate with p99 under {TARGET:?} and no failure, warm, over {TRIAL_SECONDS} s:\n  {found}."
            ));
        }
        notes.iter().map(|note| format!("- {note}\n")).collect()
    }
}

/// A latency in milliseconds, with decimals only where they matter.
pub fn time(time: Duration) -> String {
    match time.as_millis() {
        ..100 => format!("{:.2} ms", time.as_secs_f64() * 1e3),
        millis => format!("{} ms", HumanCount(millis as u64)),
    }
}

/// Replaces the results in a Markdown file, which need not exist yet, and keeps the rest.
pub fn save(path: &Path, results: &str) -> io::Result<()> {
    let mut page = String::new();
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.read_to_string(&mut page)?;
    fs::write(path, with_results(&page, results))
}

fn with_results(page: &str, results: &str) -> String {
    let (before, old) = page.split_once(HEADING).unwrap_or((page, ""));
    let after = old.find("\n## ").map_or("", |next| &old[next..]);
    format!("{before}{HEADING}\n{results}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saving_replaces_the_results_and_nothing_else() {
        let page = |results| format!("# Drill\n\n## Results\n\n{results}\n\n## Method\n\nText\n");
        assert_eq!(with_results(&page("old"), "new\n"), page("new"));
        assert_eq!(with_results("Notes\n", "new\n"), "Notes\n## Results\n\nnew\n");
    }
}
