//! What Redis itself says that it has done.

use anyhow::{Context, Result};

/// Two of Redis's own counters.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    /// Keys that were looked up and found.
    pub(crate) hits: u64,
    /// Reads from client sockets. With one request at a time, each is a round trip.
    pub(crate) reads: u64,
}

/// A connection of the benchmark's own, beside those of the contenders.
pub(crate) struct Server(redis::Connection);

impl Server {
    pub(crate) fn connect(url: &str) -> Result<Self> {
        Ok(Self(redis::Client::open(url)?.get_connection()?))
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        Ok(redis::cmd("FLUSHALL").exec(&mut self.0)?)
    }

    /// Runs `work`, and returns its output with the traffic that Redis saw meanwhile.
    pub(crate) fn watch<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<(T, Traffic)> {
        let before = self.traffic()?;
        let output = work()?;
        let after = self.traffic()?;
        let traffic = Traffic { hits: after.hits - before.hits, reads: after.reads - before.reads };
        Ok((output, traffic))
    }

    fn traffic(&mut self) -> Result<Traffic> {
        let info: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut self.0)?;
        let counter = |name| info.get(name).with_context(|| format!("no {name} in INFO"));
        Ok(Traffic { hits: counter("keyspace_hits")?, reads: counter("total_reads_processed")? })
    }
}
