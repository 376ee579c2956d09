//! Puts the shop under load in four situations and reports what PostgreSQL felt.
//! Start it with `examples/shop/run drill`. The method is in `docs/drill.md`.

mod chart;
mod cpu;
mod figures;
mod fleet;
mod generator;
mod options;
mod report;
mod scenario;
mod search;
mod traffic;
mod wire;

use std::fs;

use anyhow::Context;
use clap::Parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{options::Options, report::Results, scenario::Scenario};

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.check_options {
        return Ok(());
    }

    let style = ProgressStyle::with_template("{bar:32} {percent:>3}% {elapsed:>3}  {msg}")?;
    let bar = ProgressBar::new(Scenario::ALL.len() as u64 * u64::from(options.samples()))
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let (cores, model) = cpu::cores()?;
    let mut runs = Vec::new();
    for scenario in Scenario::ALL {
        let fleet = scenario.prepare(&options, &bar).context(scenario.name())?;
        runs.push(scenario.measure(&fleet, &options, &bar).context(scenario.name())?);
    }
    let highest = if options.search { search::run(&options, &bar)? } else { None };
    drop(bar);

    let results = Results { options, cores, model, runs, highest };
    let markdown = results.markdown();
    print!("\n{markdown}");
    if let [chart, page] = &results.options.save[..] {
        fs::write(chart, chart::svg(&results))
            .with_context(|| format!("cannot write {}", chart.display()))?;
        report::save(page, &markdown)
            .with_context(|| format!("cannot update {}", page.display()))?;
    }
    Ok(())
}
