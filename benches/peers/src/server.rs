//! What Redis itself says that it has done.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use redis::FromRedisValue;

/// Two of Redis's own counters.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    /// Keys that were looked up and found.
    pub(crate) hits: u64,
    /// Reads from client sockets. With one request at a time, each is a round trip.
    pub(crate) reads: u64,
}

/// A count for each name of a command, in lower case.
pub(crate) type Commands = BTreeMap<String, u64>;

/// A connection of the benchmark's own, beside those of the contenders.
pub(crate) struct Server(redis::Connection);

impl Server {
    pub(crate) fn connect(url: &str) -> Result<Self> {
        Ok(Self(redis::Client::open(url)?.get_connection()?))
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        Ok(redis::cmd("FLUSHALL").arg("SYNC").exec(&mut self.0)?)
    }

    pub(crate) fn ping(&mut self) -> Result<()> {
        Ok(redis::cmd("PING").exec(&mut self.0)?)
    }

    pub(crate) fn process(&mut self) -> Result<Pid> {
        Ok(Pid::from_raw(field(&self.info("server")?, "process_id")?))
    }

    /// Empties the server, and returns the bytes of `used_memory` that this frees.
    pub(crate) fn weigh_and_clear(&mut self) -> Result<f64> {
        // The buffers of other connections grow and shrink, and are no part of the data.
        for kind in ["normal", "pubsub"] {
            redis::cmd("CLIENT").arg(&["KILL", "TYPE", kind]).exec(&mut self.0)?;
        }
        let full: f64 = field(&self.info("memory")?, "used_memory")?;
        self.clear()?;
        Ok(full - field::<f64>(&self.info("memory")?, "used_memory")?)
    }

    /// Runs `work`, and returns its output with the traffic that Redis saw meanwhile.
    pub(crate) fn watch<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<(T, Traffic)> {
        let before = self.traffic()?;
        let output = work()?;
        let after = self.traffic()?;
        let traffic = Traffic { hits: after.hits - before.hits, reads: after.reads - before.reads };
        Ok((output, traffic))
    }

    /// The commands that have run since the last call, with those inside scripts.
    pub(crate) fn take_commands(&mut self) -> Result<Commands> {
        let info = self.info("commandstats")?;
        redis::cmd("CONFIG").arg("RESETSTAT").exec(&mut self.0)?;
        let calls = |line: &String| {
            let name = line.strip_prefix("cmdstat_").filter(|name| !name.starts_with("config"))?;
            let figures: String = info.get(line)?;
            let calls = figures.strip_prefix("calls=")?.split(',').next()?;
            Some((name.to_owned(), calls.parse().ok()?))
        };
        Ok(info.keys().filter_map(calls).collect())
    }

    fn traffic(&mut self) -> Result<Traffic> {
        let info = self.info("stats")?;
        let (hits, reads) =
            (field(&info, "keyspace_hits")?, field(&info, "total_reads_processed")?);
        Ok(Traffic { hits, reads })
    }

    fn info(&mut self, section: &str) -> Result<redis::InfoDict> {
        Ok(redis::cmd("INFO").arg(section).query(&mut self.0)?)
    }
}

fn field<T: FromRedisValue>(info: &redis::InfoDict, name: &str) -> Result<T> {
    info.get(name).with_context(|| format!("no {name} in INFO"))
}
