//! What is measured, and the taking of turns that all rows share.

mod allocations;
mod bypass;
mod memory;
mod redis;
mod wrk;

use std::collections::BTreeMap;
use std::fmt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use tokio::runtime::Runtime;

use crate::contenders::{Contender, Way};
use crate::instance::Instance;
use crate::server::Server;
use crate::workload::{BODY_LEN, MAX_KEYS, Origin};

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// Memory hit, hot key
    Hot,
    /// Memory hit, hot key, two threads
    #[value(name = "hot-2")]
    Hot2,
    /// Memory hit, 10,000 keys, Zipf
    Zipf,
    /// Memory hit, 10,000 keys, Zipf, two threads
    #[value(name = "zipf-2")]
    Zipf2,
    /// Memory hit, 64 KiB body
    Large,
    /// Redis hit, 64 at once
    #[value(name = "redis-64")]
    Redis64,
    /// Redis hit, one at a time
    #[value(name = "redis-1")]
    Redis1,
    /// Round trips per Redis hit
    RoundTrips,
    /// axum under wrk
    Wrk,
    /// Bypass, for a cookie
    Bypass,
    /// Allocations per memory hit
    Allocations,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        value.get_help().ok_or(fmt::Error)?.fmt(f)
    }
}

/// One row's figure for each contender that took part.
pub type Figures = BTreeMap<Contender, f64>;

/// The settings of a run, and what its rows share.
pub struct Bench {
    runtime: Runtime,
    url: String,
    contenders: Vec<Contender>,
    rounds: Option<usize>,
}

impl Bench {
    /// Measures `contenders` with the Redis at `url`, which every row empties. `rounds` replaces
    /// each row's own number of rounds.
    pub fn new(
        runtime: Runtime,
        url: String,
        contenders: Vec<Contender>,
        rounds: Option<usize>,
    ) -> Self {
        Self { runtime, url, contenders, rounds }
    }

    /// Measures one row. Fails if a request took another way than the row's, or got a wrong body.
    pub fn measure(&self, row: Row) -> Result<Figures> {
        Server::connect(&self.url)?.clear()?;
        match row {
            Row::Hot => memory::nanoseconds(self, 1, BODY_LEN, 1),
            Row::Hot2 => memory::nanoseconds(self, 1, BODY_LEN, 2),
            Row::Zipf => memory::nanoseconds(self, MAX_KEYS, BODY_LEN, 1),
            Row::Zipf2 => memory::nanoseconds(self, MAX_KEYS, BODY_LEN, 2),
            Row::Large => memory::nanoseconds(self, 1, 64 * 1024, 1),
            Row::Redis64 => redis::per_second(self, 64),
            Row::Redis1 => redis::microseconds(self),
            Row::RoundTrips => redis::round_trips(self),
            Row::Wrk => wrk::per_second(self),
            Row::Bypass => bypass::nanoseconds(self),
            Row::Allocations => allocations::per_hit(self),
        }
    }

    /// Starts a contender in front of an origin of its own, and has it store every key.
    fn filled(&self, who: Contender, way: Way, keys: usize, body_len: usize) -> Result<Instance> {
        self.runtime.block_on(async {
            let origin = Origin::new(keys, body_len);
            let instance = who.start(way, &origin, &self.url).await?;
            instance.fill().await?;
            Ok(instance)
        })
    }

    /// Prepares each contender that has this `way`, gives each a turn in every round, in shuffled
    /// order, and returns the medians of their turns.
    fn take_turns<T>(
        &self,
        way: Way,
        rounds: usize,
        mut prepare: impl FnMut(Contender) -> Result<T>,
        mut turn: impl FnMut(&mut T) -> Result<f64>,
    ) -> Result<Figures> {
        let mut players = Vec::new();
        for &who in self.contenders.iter().filter(|who| who.supports(way)) {
            players.push((who, prepare(who).context(who)?, Vec::new()));
        }
        let mut rng = SmallRng::seed_from_u64(0);
        for _ in 0..self.rounds.unwrap_or(rounds) {
            players.shuffle(&mut rng);
            for (who, state, samples) in &mut players {
                samples.push(turn(state).context(*who)?);
            }
        }
        let medians = players.into_iter().map(|(who, _, mut samples)| {
            samples.sort_by(f64::total_cmp);
            (who, samples[samples.len() / 2])
        });
        Ok(medians.collect())
    }
}

/// Runs a program to its end, and returns the last line that it printed.
fn last_line(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program}: {}", output.status);
    let text = String::from_utf8(output.stdout)?;
    Ok(text.lines().last().unwrap_or_default().to_owned())
}
