//! A layer's view of its cache's limits, clock and counters.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::config::Config;
use crate::engine::Engine;
use crate::lifetime::jittered;
use crate::telemetry::{Meter, Telemetry};

/// A layer's view of its cache's limits, clock and counters. It does not keep the cache alive, so
/// a load may hold it.
pub struct Terms {
    pub(super) meter: Arc<Meter>,
    telemetry: Arc<Telemetry>,
    config: Config,
}

impl Terms {
    pub(super) fn new(engine: &Engine, name: &str, reasons: &'static [&'static str]) -> Self {
        let telemetry = engine.telemetry.clone();
        Self { meter: telemetry.meter(name, reasons), telemetry, config: engine.config.clone() }
    }

    /// The largest value that is stored, in bytes.
    pub fn max_entry_size(&self) -> usize {
        self.config.max_entry_size
    }

    /// A configured TTL, less its jitter.
    pub fn jittered(&self, ttl: Duration) -> Duration {
        jittered(ttl, self.config.jitter, rand::random())
    }

    /// The date and time, for reading dates in a response.
    pub fn wall_time(&self) -> SystemTime {
        self.config.clock.wall()
    }

    /// Counts a request that goes past the cache for the reason with this index.
    #[inline]
    pub fn count_bypass(&self, reason: usize) {
        self.meter.count_bypass(reason);
    }

    /// Counts a load that is not stored for the reason with this index.
    #[inline]
    pub fn count_reason(&self, reason: usize) {
        self.meter.count_reason(reason);
    }

    /// Whether `name` is worth logging: true once for each of the first 64 names on this instance.
    pub fn notice(&self, name: &str) -> bool {
        self.telemetry.notice(name)
    }

    /// Whether both belong to one instance.
    pub fn same_cache(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.telemetry, &other.telemetry)
    }
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terms").field("layer", &self.meter.name()).finish_non_exhaustive()
    }
}
