//! A layer's view of its cache's limits, clock and counters.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::api::Cache;
use crate::config::Config;
use crate::model::jittered;
use crate::runtime::Time;
use crate::telemetry::{Meter, Telemetry};

/// A layer's view of its cache's limits, clock and counters. It does not keep the cache alive, so
/// a load may hold it.
pub struct LayerContext {
    meter: Arc<Meter>,
    telemetry: Arc<Telemetry>,
    config: Arc<Config>,
}

impl LayerContext {
    pub(super) fn new(cache: &Cache, name: &str, reasons: &'static [&'static str]) -> Self {
        let parts = cache.pipeline().parts();
        let telemetry = parts.telemetry.clone();
        Self { meter: telemetry.meter(name, reasons), telemetry, config: parts.config.clone() }
    }

    #[inline]
    pub(crate) fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    /// The largest value that is stored, in bytes.
    pub fn max_entry_size(&self) -> usize {
        self.config.max_entry_size
    }

    /// A configured TTL, less its jitter.
    pub fn jittered(&self, ttl: Duration) -> Duration {
        jittered(ttl, self.config.jitter, self.config.random.draw())
    }

    /// The monotonic time, for measuring how long something takes.
    pub fn now(&self) -> Time {
        self.config.clock.unmoved()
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

    /// Counts a request header that splits the cache. Returns whether to log it, which is true once
    /// for each of the first 64 names on this instance.
    pub fn count_unlisted_header(&self, name: &str) -> bool {
        self.telemetry.count_unlisted_header(name)
    }

    /// Whether both belong to one instance.
    pub fn same_cache(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.telemetry, &other.telemetry)
    }
}

impl fmt::Debug for LayerContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerContext").field("layer", &self.meter.name()).finish_non_exhaustive()
    }
}
