//! What an instance counts and reports about itself.

mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod report;
mod splits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::meter::{Event, Meter};
pub use self::report::{Connection, Health, LayerStats, Stats};
use self::splits::Splits;
use crate::key::Key;

/// Layers past this many are counted together, so that the `layer` label stays bounded.
const MOST_LAYERS: usize = 64;

const MOST_NOTICES: usize = 64;

pub(crate) struct Telemetry {
    noticed: Mutex<BTreeMap<String, u64>>,
    splits: Splits,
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
            splits: Splits::new(),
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

    /// Counts an unlisted header. True once for each of the first few names.
    pub fn notice(&self, name: &str) -> bool {
        let mut noticed = self.noticed.lock();
        if let Some(count) = noticed.get_mut(name) {
            *count += 1;
            return false;
        }
        noticed.len() < MOST_NOTICES && noticed.insert(name.to_owned(), 1).is_none()
    }

    /// Counts the start of a load.
    pub fn count_load(&self, meter: &Meter, key: &Key, is_refresh: bool) {
        meter.count(Event::Load);
        if is_refresh {
            meter.count(Event::Refresh);
        } else if self.splits.follows_another(key) {
            meter.count(Event::SplitLoad);
        }
    }

    /// The counters. The gauges belong to other parts, and are left at zero.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats {
            invalidations: self.invalidations.get(),
            gaps: self.gaps.get(),
            redis_errors: self.redis_errors.get(),
            connections: self.connections.get(),
            unlisted_headers: self.noticed.lock().clone(),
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
