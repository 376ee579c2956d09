//! What an instance counts and reports about itself.

mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod report;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::meter::{Event, Meter};
pub use self::report::{Connection, Health, LayerStats, Stats};

/// Layers past this many are counted together, so that the `layer` label stays bounded.
const MOST_LAYERS: usize = 64;

const MOST_NOTICES: usize = 64;

pub(crate) struct Telemetry {
    noticed: Mutex<Vec<Box<str>>>,
    meters: Mutex<Vec<Arc<Meter>>>,
    pub invalidations: Counter,
    pub gaps: Counter,
    pub redis_errors: Counter,
    pub connections: Counter,
    #[cfg(feature = "metrics")]
    publisher: metrics::Publisher,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
impl Telemetry {
    pub fn new(namespace: &str) -> Self {
        Self {
            noticed: Mutex::default(),
            meters: Mutex::default(),
            invalidations: Counter::default(),
            gaps: Counter::default(),
            redis_errors: Counter::default(),
            connections: Counter::default(),
            #[cfg(feature = "metrics")]
            publisher: metrics::Publisher::new(namespace),
        }
    }

    /// The meter of the layers with this name and these reasons for not caching.
    pub fn meter(&self, name: &str, reasons: &'static [&'static str]) -> Arc<Meter> {
        let mut meters = self.meters.lock();
        let find = |name: &str| {
            meters.iter().find(|meter| meter.name() == name && meter.reasons() == reasons)
        };
        let name = if meters.len() < MOST_LAYERS || find(name).is_some() { name } else { "other" };
        find(name).cloned().unwrap_or_else(|| {
            let meter = Arc::new(Meter::new(name, reasons));
            meters.push(meter.clone());
            meter
        })
    }

    /// True once for each of the first few names.
    pub fn notice(&self, name: &str) -> bool {
        let mut noticed = self.noticed.lock();
        let is_new = noticed.len() < MOST_NOTICES && noticed.iter().all(|known| **known != *name);
        noticed.extend(is_new.then(|| name.into()));
        is_new
    }

    /// The counters. The gauges belong to other parts, and are left at zero.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            invalidations: self.invalidations.get(),
            gaps: self.gaps.get(),
            redis_errors: self.redis_errors.get(),
            connections: self.connections.get(),
            ..Stats::default()
        };
        for meter in self.meters.lock().iter().filter(|meter| meter.is_used()) {
            meter.add_to(&mut stats.total);
            meter.add_to(stats.layers.entry(meter.name().to_owned()).or_default());
        }
        stats
    }

    pub fn time_load(&self, meter: &Meter, took: Duration) {
        #[cfg(feature = "metrics")]
        self.publisher.time_load(meter.name(), took);
    }

    pub fn time_redis(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        self.publisher.time_redis(took);
    }

    /// Hands the counts to the `metrics` facade.
    pub fn publish(&self, report: impl FnOnce() -> (Stats, Health)) {
        #[cfg(feature = "metrics")]
        self.publisher.publish(report);
    }
}
