//! The Markdown tables.

use std::collections::BTreeSet;
use std::fmt;

use crate::rows::{Figures, Row};
use crate::targets::Target;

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
        let columns = BTreeSet::from_iter(self.rows.iter().flat_map(|(_, row)| row.keys()));
        write!(f, "| Path |")?;
        for who in &columns {
            write!(f, " {who} |")?;
        }
        writeln!(f, "\n|---|{}", "--:|".repeat(columns.len()))?;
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
        writeln!(f, "| Path | Target | Measured | Met |\n|---|---|---|---|")?;
        for (row, figures) in &self.rows {
            for target in Target::of(*row) {
                write!(f, "| {row} | {} |", target.describe())?;
                match target.judge(*row, figures) {
                    Some(verdict) if verdict.met => writeln!(f, " {} | yes |", verdict.measured),
                    Some(verdict) => writeln!(f, " {} | **no** |", verdict.measured),
                    None => writeln!(f, " not measured | |"),
                }?;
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

fn with_unit(row: Row, figure: f64) -> String {
    match row {
        Row::Hot | Row::Hot2 | Row::Zipf | Row::Zipf2 | Row::Large | Row::Bypass => {
            format!("{figure:.0} ns")
        }
        Row::Redis1 => format!("{figure:.1} µs"),
        Row::Redis64 | Row::Wrk => format!("{:.1}k/s", figure / 1e3),
        Row::RoundTrips | Row::Allocations => format!("{figure:.2}"),
    }
}
