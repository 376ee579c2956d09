//! Finds the highest rate at which a warm cache keeps its p99 under the target.

use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};

use crate::{
    options::{MAX_RATE, Options},
    scenario::Scenario,
};

/// The p99 that a rate must stay under.
pub const TARGET: Duration = Duration::from_millis(4);

/// The length of one trial, which outlasts the memory TTL.
pub const TRIAL_SECONDS: u32 = 5;

const MAX_TRIALS: usize = 12;

/// Returns the highest rate that passed and its p99, if any did.
pub fn run(options: &Options, bar: &ProgressBar) -> Result<Option<(u32, Duration)>> {
    let fleet = Scenario::Warm.prepare(options, bar)?;
    highest(options.rate, |rate| {
        let trial = Options { rate, seconds: TRIAL_SECONDS, ..options.clone() };
        let rate = HumanCount(rate.into());
        bar.inc_length(trial.samples().into());
        bar.set_message(format!("Searching: {rate} requests a minute"));
        let total = Scenario::Warm.measure(&fleet, &trial, bar)?.total;
        let failed = total.reads - total.answered + total.failed_writes;
        bar.suspend(|| eprintln!("{rate} a minute: p99 {:.2?}, {failed} failed", total.p99));
        Ok((total.p99 < TARGET && failed == 0).then_some(total.p99))
    })
}

/// Doubles the rate until a trial fails, then bisects to within 5%.
fn highest<T>(
    mut rate: u32,
    mut trial: impl FnMut(u32) -> Result<Option<T>>,
) -> Result<Option<(u32, T)>> {
    let (mut best, mut ceiling) = (None, None);
    for _ in 0..MAX_TRIALS {
        match trial(rate)? {
            Some(result) => best = Some((rate, result)),
            None => ceiling = Some(rate),
        }
        let floor = best.as_ref().map_or(0, |(rate, _)| *rate);
        rate = match ceiling {
            None => (floor * 2).min(MAX_RATE),
            Some(ceiling) if ceiling - floor <= floor / 20 => break,
            Some(ceiling) => floor.midpoint(ceiling) / 1_000 * 1_000,
        };
        if rate <= floor {
            break;
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(capacity: u32) -> Option<u32> {
        let best = highest(250_000, |rate| Ok((rate <= capacity).then_some(())));
        best.unwrap().map(|(rate, ())| rate)
    }

    #[test]
    fn the_search_ends_just_under_the_capacity() {
        for capacity in [60_000, 250_000, 1_234_567, 9_000_000] {
            assert!((capacity / 100 * 95..=capacity).contains(&found(capacity).unwrap()));
        }
    }

    #[test]
    fn the_search_ends_when_every_rate_or_none_passes() {
        assert_eq!(found(u32::MAX), Some(MAX_RATE));
        assert_eq!(found(0), None);
    }
}
