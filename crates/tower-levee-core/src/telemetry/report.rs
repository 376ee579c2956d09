//! Snapshots of an instance, for operators.

use std::collections::BTreeMap;

/// What an instance has done since it was built. See [`Cache::stats`](crate::Cache::stats).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The sum over all layers.
    pub total: LayerStats,
    /// Each layer that has had a request, by its name.
    pub layers: BTreeMap<String, LayerStats>,
    /// Entries in memory, with lapsed and invalidated ones that nothing has displaced yet.
    pub memory_entries: u64,
    /// Their weight in bytes.
    pub memory_bytes: u64,
    /// Origin slots in use.
    pub loads_in_flight: usize,
    /// The most origin slots that were ever in use at once.
    pub peak_loads_in_flight: usize,
    /// Tags, paths and keys that this instance was asked to invalidate.
    pub invalidations: u64,
    /// The times that this instance missed announcements that Redis's log no longer had, and so
    /// dropped its memory.
    pub gaps: u64,
    /// Redis commands that failed or timed out.
    pub redis_errors: u64,
    /// The times that a connection to Redis was established.
    pub connections: u64,
    /// The first 64 request headers that are in keys only because the cache does not know them,
    /// each with the number of requests that had it and were not answered from memory alone.
    pub unlisted_headers: BTreeMap<String, u64>,
}

/// The counts of one layer. Each request is in exactly one of the first nine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayerStats {
    /// Requests answered with a fresh entry from memory.
    pub memory_hits: u64,
    /// Requests answered with a fresh entry from Redis.
    pub redis_hits: u64,
    /// Requests answered by another request's load on this instance.
    pub collapsed: u64,
    /// Requests answered under a stale window, or with a copy that Redis could not confirm.
    pub stale: u64,
    /// Requests answered by their own load.
    pub misses: u64,
    /// Requests that went past the cache.
    pub bypassed: u64,
    /// Requests that waited for a load which failed.
    pub failed: u64,
    /// Requests turned away at the origin limit.
    pub overloaded: u64,
    /// Requests that waited for a load until the load timeout.
    pub timed_out: u64,
    /// Loads, refreshes among them.
    pub loads: u64,
    /// Loads that failed, panicked or timed out.
    pub failed_loads: u64,
    /// Loads in the background.
    pub refreshes: u64,
    /// Loads for a path, or a gRPC message, whose previous load had another key. If most loads are,
    /// a header, the query or the host splits the cache. See [`Cache::advice`](crate::Cache::advice).
    pub split_loads: u64,
    /// Entries that a request found invalidated, and loads that an invalidation overtook.
    pub invalidated: u64,
    /// Why requests went past the cache, loads were not stored, and values from Redis were refused.
    pub reasons: BTreeMap<&'static str, u64>,
}

/// The state of an instance's connection to Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Connection {
    /// The cache was built without Redis.
    NotConfigured,
    /// The first attempt has not ended.
    Connecting,
    /// Commands and messages get through.
    Connected,
    /// It failed, and is being rebuilt in the background.
    Disconnected,
    /// The cache has been shut down.
    Closed,
}

/// Whether an instance is part of its fleet now. See [`Cache::health`](crate::Cache::health).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The connection to Redis.
    pub connection: Connection,
    /// Whether requests skip Redis because it failed.
    pub breaker_open: bool,
    /// Whether the last heartbeat came back over the bus.
    pub bus_live: bool,
    /// Invalidations that could not reach Redis and wait to be replayed.
    pub queued_invalidations: usize,
    /// Why the connection is down, or why reads, stores or purges keep failing although it is up.
    /// It holds no password.
    pub cause: Option<String>,
    /// What an operator can do about the cause.
    pub remedy: Option<String>,
    /// The instances that purges wait for, as of the last heartbeat. Empty while disconnected.
    pub members: Vec<Member>,
}

/// An instance in the fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// A random number that the instance keeps for as long as it runs.
    pub id: u64,
    /// Whether it is the instance that was asked.
    pub is_this_instance: bool,
}

impl Health {
    /// Whether the instance shares loads and invalidations with its fleet, or has no Redis to
    /// share them through. An unhealthy instance still answers every request.
    pub fn is_healthy(&self) -> bool {
        match self.connection {
            Connection::NotConfigured => true,
            Connection::Connected => self.bus_live && self.cause.is_none(),
            _ => false,
        }
    }
}
