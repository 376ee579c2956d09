//! What an instance counts and reports about itself.

pub(crate) mod advice;
mod check;
mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod report;
mod sample;
mod tag_names;
mod vocabulary;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use self::advice::Adviser;
pub use self::check::{Check, Severity};
pub(crate) use self::meter::Event;
pub use self::meter::Meter;
pub use self::report::{Connection, Health, LayerStats, Member, Stats};
use self::tag_names::TagNames;
pub use self::vocabulary::{KeyWords, Subject, Vocabulary};
use crate::model::Switches;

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
    unlisted_headers: Mutex<BTreeMap<String, u64>>,
    meters: Mutex<Vec<Arc<Meter>>>,
    /// Each meter has its own state of these. They change under the lock of `meters`.
    switches: Mutex<Switches>,
    is_kept_off: AtomicBool,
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
            meters: Mutex::default(),
            switches: Mutex::default(),
            is_kept_off: AtomicBool::new(false),
            tag_names: TagNames::default(),
            counters: Default::default(),
            #[cfg(feature = "metrics")]
            publisher: metrics::Publisher::new(namespace),
        }
    }

    pub fn add(&self, counter: Counter, count: u64) {
        self.counters[counter as usize].fetch_add(count, Relaxed);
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
            self.set_switch(&meter);
            meters.push(meter.clone());
            meter
        })
    }

    pub fn meters(&self) -> Vec<Arc<Meter>> {
        self.meters.lock().clone()
    }

    /// That of each kind of layer. Layers of one kind have the same reasons.
    pub fn vocabularies(&self) -> Vec<&'static dyn Vocabulary> {
        let meters = self.meters.lock();
        let kinds = meters.iter().filter_map(|it| Some((it.reasons(), it.vocabulary()?)));
        BTreeMap::from_iter(kinds).into_values().collect()
    }

    pub fn tag_names(&self) -> &TagNames {
        &self.tag_names
    }

    pub fn switches(&self) -> Switches {
        self.switches.lock().clone()
    }

    /// Takes in those settings that are later than its own, and turns the layers off or on.
    pub fn follow_switches(&self, settings: &Switches) {
        let meters = self.meters.lock();
        if !self.switches.lock().covers(settings) {
            self.switches.lock().merge(settings);
            meters.iter().for_each(|meter| self.set_switch(meter));
        }
    }

    /// Keeps every later layer off, whatever the switches say.
    pub fn keep_off(&self) {
        self.is_kept_off.store(true, Relaxed);
    }

    fn set_switch(&self, meter: &Meter) {
        meter.set_off(self.is_kept_off.load(Relaxed) || self.switches.lock().is_off(meter.name()));
    }

    /// A second has passed.
    pub fn tick(&self) {
        self.meters.lock().iter().for_each(|meter| meter.tick());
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
        for meter in self.meters.lock().iter().filter(|meter| meter.is_used()) {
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
