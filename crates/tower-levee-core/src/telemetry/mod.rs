//! What an instance counts and reports about itself.

pub(crate) mod advice;
mod check;
mod layers;
mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod recent;
mod report;
mod tag_names;
mod vocabulary;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use self::advice::Adviser;
pub use self::check::{Check, Severity};
use self::layers::Layers;
pub(crate) use self::meter::Event;
pub use self::meter::Meter;
pub use self::report::{Connection, Health, LayerStats, Member, Stats};
use self::tag_names::TagNames;
pub use self::vocabulary::{KeyWords, Subject, Vocabulary};

/// Layers past this many are counted together, so that the `layer` label stays bounded.
const MOST_LAYERS: usize = 64;

const MOST_HEADERS: usize = 64;

/// Calls the program's metrics recorder or log subscriber. If that panics, it costs a figure or a
/// line, not a command, a load or a step that every attempt to connect must pass.
pub(crate) fn contain_panic(report: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(report));
}

pub(crate) struct Telemetry {
    pub adviser: Adviser,
    pub layers: Layers,
    unlisted_headers: Mutex<BTreeMap<String, u64>>,
    tag_names: TagNames,
    counters: [AtomicU64; 4],
    #[cfg(feature = "metrics")]
    publisher: metrics::Publisher,
}

/// What is counted for the whole instance.
pub(crate) enum Counter {
    Invalidations,
    Gaps,
    RedisErrors,
    Connections,
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
impl Telemetry {
    pub fn new(namespace: &str) -> Self {
        Self {
            adviser: Adviser::default(),
            unlisted_headers: Mutex::default(),
            layers: Layers::default(),
            tag_names: TagNames::default(),
            counters: Default::default(),
            #[cfg(feature = "metrics")]
            publisher: metrics::Publisher::new(namespace),
        }
    }

    pub fn add(&self, counter: Counter, count: u64) {
        self.counters[counter as usize].fetch_add(count, Relaxed);
    }

    pub fn tag_names(&self) -> &TagNames {
        &self.tag_names
    }

    /// Counts an unlisted header. True once for each of the first few names.
    pub fn count_unlisted_header(&self, name: &str) -> bool {
        let mut headers = self.unlisted_headers.lock();
        if let Some(count) = headers.get_mut(name) {
            *count += 1;
            return false;
        }
        headers.len() < MOST_HEADERS && headers.insert(name.to_owned(), 1).is_none()
    }

    /// Counts the start of a load.
    pub fn count_load(&self, meter: &Meter, is_refresh: bool) {
        meter.count(Event::Load);
        if is_refresh {
            meter.count(Event::Refresh);
        }
    }

    /// The counters. The gauges belong to other parts, and are left at zero.
    pub fn stats(&self) -> Stats {
        let count = |counter: Counter| self.counters[counter as usize].load(Relaxed);
        let mut stats = Stats {
            invalidations: count(Counter::Invalidations),
            gaps: count(Counter::Gaps),
            redis_errors: count(Counter::RedisErrors),
            connections: count(Counter::Connections),
            unlisted_headers: self.unlisted_headers.lock().clone(),
            ..Stats::default()
        };
        for meter in self.layers.meters().iter().filter(|meter| meter.is_used()) {
            meter.add_to(&mut stats.total);
            meter.add_to(stats.layers.entry(meter.name().to_owned()).or_default());
        }
        stats
    }

    pub fn time_load(&self, meter: &Meter, took: Duration) {
        #[cfg(feature = "metrics")]
        contain_panic(|| self.publisher.time_load(meter.name(), took));
    }

    pub fn time_redis(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        contain_panic(|| self.publisher.time_redis(took));
    }

    /// Hands the counts to the `metrics` facade.
    pub fn publish(&self, report: impl FnOnce() -> (Stats, Health)) {
        #[cfg(feature = "metrics")]
        contain_panic(|| self.publisher.publish(report));
    }
}
