//! What is measured, and the taking of turns that all rows share.

mod allocations;
mod batch;
mod bypass;
mod footprint;
mod memory;
mod miss;
mod redis;
mod wrk;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use tokio::runtime::Runtime;

use self::miss::Until;
use self::redis::Tags;
use crate::bodies::Bodies;
use crate::contenders::{Contender, Way};
use crate::instance::Instance;
use crate::server::Server;
use crate::workload::{BODY_LEN, MAX_KEYS, Origin};
use crate::{cores, json};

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
    /// Redis hit, 64 at once, tagged and after purges
    RedisTagged,
    /// Redis hit, one at a time
    #[value(name = "redis-1")]
    Redis1,
    /// Round trips per Redis hit
    RoundTrips,
    /// Round trips per miss
    Miss,
    /// Round trips per miss, before the response
    MissWait,
    /// 100 values from Redis
    Batch,
    /// Redis memory per entry, JSON of 3 to 30 kB
    JsonSize,
    /// Redis memory per entry, incompressible 1 KiB
    RandomSize,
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
    json: Option<PathBuf>,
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
        Self { runtime, url, contenders, rounds, json: None }
    }

    /// Takes JSON from the files in `directory`, in place of `cargo metadata`.
    pub fn with_json(self, directory: Option<PathBuf>) -> Self {
        Self { json: directory, ..self }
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
            Row::Redis64 => redis::per_second(self, Tags::None),
            Row::RedisTagged => redis::per_second(self, Tags::AfterPurges),
            Row::Redis1 => redis::microseconds(self),
            Row::RoundTrips => redis::round_trips(self),
            Row::Miss => miss::round_trips(self, Until::Stored),
            Row::MissWait => miss::round_trips(self, Until::Answered),
            Row::Batch => batch::microseconds(self),
            Row::JsonSize => footprint::json(self),
            Row::RandomSize => footprint::incompressible(self),
            Row::Wrk => wrk::per_second(self),
            Row::Bypass => bypass::nanoseconds(self),
            Row::Allocations => allocations::per_hit(self),
        }
    }

    /// Bodies that compress as real ones do, for the rows in which they pass through Redis.
    fn excerpts(&self) -> Result<Bodies> {
        Ok(Bodies::Excerpts { text: json::text(self.json.as_deref())?.into(), len: BODY_LEN })
    }

    /// Runs `work` with this process on one core, and Redis on another.
    fn on_one_core<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        cores::apart_from(Server::connect(&self.url)?.process()?, work)
    }

    /// Starts a contender, and has it store every key of `origin`.
    fn filled(&self, who: Contender, way: Way, origin: &Origin) -> Result<Instance> {
        self.runtime.block_on(async {
            let instance = who.start(way, origin, &self.url).await?;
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
