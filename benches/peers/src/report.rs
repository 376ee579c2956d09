//! The Markdown tables.

use std::collections::BTreeSet;
use std::fmt;

use crate::contenders::Contender;
use crate::rows::{Figures, Row};
use crate::targets::{Target, Verdict};

/// Displays as two tables: the figures, then tower-levee's targets.
#[derive(Default)]
pub struct Report {
    rows: Vec<(Row, Figures)>,
}

impl Report {
    /// Appends a measured row.
    pub fn add(&mut self, row: Row, figures: Figures) {
        self.rows.push((row, figures));
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns =
            BTreeSet::from_iter(self.rows.iter().flat_map(|(_, row)| row.keys().copied()));
        let columns = Vec::from_iter(columns);
        write_head(f, "Path", &columns)?;
        for (row, figures) in &self.rows {
            write!(f, "| {row} |")?;
            for who in &columns {
                let cell = figures.get(who).map(|&figure| with_unit(*row, figure));
                write!(f, " {} |", cell.unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }

    fn write_targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_targets_head(f, "Path")?;
        for (row, figures) in &self.rows {
            for target in Target::of(*row) {
                write_target(f, row, &target.describe(), target.judge(*row, figures))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_figures(f)?;
        writeln!(f)?;
        self.write_targets(f)
    }
}

/// Begins a table with a column for each contender.
pub(crate) fn write_head(
    f: &mut fmt::Formatter<'_>,
    corner: impl fmt::Display,
    columns: &[Contender],
) -> fmt::Result {
    write!(f, "| {corner} |")?;
    for who in columns {
        write!(f, " {who} |")?;
    }
    writeln!(f, "\n|---|{}", "--:|".repeat(columns.len()))
}

pub(crate) fn write_targets_head(f: &mut fmt::Formatter<'_>, corner: &str) -> fmt::Result {
    writeln!(f, "| {corner} | Target | Measured | Met |\n|---|---|---|---|")
}

pub(crate) fn write_target(
    f: &mut fmt::Formatter<'_>,
    subject: impl fmt::Display,
    target: &str,
    verdict: Option<Verdict>,
) -> fmt::Result {
    write!(f, "| {subject} | {target} |")?;
    match verdict {
        Some(verdict) if verdict.met => writeln!(f, " {} | yes |", verdict.measured),
        Some(verdict) => writeln!(f, " {} | **no** |", verdict.measured),
        None => writeln!(f, " not measured | |"),
    }
}

fn with_unit(row: Row, figure: f64) -> String {
    match row {
        Row::Hot | Row::Hot2 | Row::Zipf | Row::Zipf2 | Row::Large | Row::Bypass => {
            format!("{figure:.0} ns")
        }
        Row::Redis1 | Row::Batch => format!("{figure:.1} µs"),
        Row::Redis64 | Row::RedisTagged | Row::Wrk => format!("{:.1}k/s", figure / 1e3),
        Row::Miss | Row::MissWait => format!("{figure:.0}"),
        Row::JsonSize | Row::RandomSize => format!("{figure:.0} B"),
        Row::RoundTrips | Row::Allocations => format!("{figure:.2}"),
    }
}
