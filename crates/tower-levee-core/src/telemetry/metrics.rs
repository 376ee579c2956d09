//! Reports to the `metrics` facade.
//!
//! Counts are handed over in batches, so a memory hit never touches the recorder.

use std::time::Duration;

use metrics::{Label, SharedString, counter, gauge, histogram};
use parking_lot::Mutex;

use super::report::{Health, LayerStats, Stats};

type Field<T> = fn(&T) -> u64;

/// The `outcome` and `tier` labels of each way in which a request ends.
const REQUESTS: [(&str, &str, Field<LayerStats>); 9] = [
    ("hit", "memory", |layer| layer.memory_hits),
    ("hit", "redis", |layer| layer.redis_hits),
    ("stale", "either", |layer| layer.stale),
    ("collapsed", "origin", |layer| layer.collapsed),
    ("miss", "origin", |layer| layer.misses),
    ("bypass", "origin", |layer| layer.bypassed),
    ("failed", "none", |layer| layer.failed),
    ("overloaded", "none", |layer| layer.overloaded),
    ("timed-out", "none", |layer| layer.timed_out),
];

const PER_LAYER: [(&str, Field<LayerStats>); 5] = [
    ("levee_loads_total", |layer| layer.loads),
    ("levee_failed_loads_total", |layer| layer.failed_loads),
    ("levee_refreshes_total", |layer| layer.refreshes),
    ("levee_split_loads_total", |layer| layer.split_loads),
    ("levee_invalidated_total", |layer| layer.invalidated),
];

const PER_CACHE: [(&str, Field<Stats>); 4] = [
    ("levee_invalidations_total", |stats| stats.invalidations),
    ("levee_bus_gaps_total", |stats| stats.gaps),
    ("levee_redis_errors_total", |stats| stats.redis_errors),
    ("levee_redis_connections_total", |stats| stats.connections),
];

pub(super) struct Publisher {
    cache: Label,
    published: Mutex<Stats>,
}

impl Publisher {
    pub fn new(namespace: &str) -> Self {
        let namespace = SharedString::from_shared(namespace.into());
        Self { cache: Label::new("cache", namespace), published: Mutex::default() }
    }

    pub fn time_load(&self, layer: &str, took: Duration) {
        histogram!("levee_load_duration_seconds", self.labels(&[("layer", layer)])).record(took);
    }

    pub fn time_redis(&self, took: Duration) {
        histogram!("levee_redis_duration_seconds", self.labels(&[])).record(took);
    }

    pub fn publish(&self, report: impl FnOnce() -> (Stats, Health)) {
        // The report is made under the lock, so that no count seems to go back.
        let mut published = self.published.lock();
        let (stats, health) = report();
        for (name, layer) in &stats.layers {
            let before = published.layers.get(name).cloned().unwrap_or_default();
            self.publish_layer(name, layer, &before);
        }
        for (metric, field) in PER_CACHE {
            counter!(metric, self.labels(&[])).increment(field(&stats) - field(&published));
        }
        for (metric, value) in [
            ("levee_memory_entries", stats.memory_entries as f64),
            ("levee_memory_bytes", stats.memory_bytes as f64),
            ("levee_loads_in_flight", stats.loads_in_flight as f64),
            ("levee_queued_invalidations", health.queued_invalidations as f64),
            ("levee_members", health.members.len() as f64),
            ("levee_healthy", f64::from(health.is_healthy())),
            ("levee_breaker_open", f64::from(health.breaker_open)),
        ] {
            gauge!(metric, self.labels(&[])).set(value);
        }
        *published = stats;
    }

    fn publish_layer(&self, name: &str, now: &LayerStats, before: &LayerStats) {
        let layer = ("layer", name);
        for (outcome, tier, field) in REQUESTS {
            let labels = self.labels(&[layer, ("outcome", outcome), ("tier", tier)]);
            counter!("levee_requests_total", labels).increment(field(now) - field(before));
        }
        for (metric, field) in PER_LAYER {
            counter!(metric, self.labels(&[layer])).increment(field(now) - field(before));
        }
        for (reason, count) in &now.reasons {
            let added = count - before.reasons.get(reason).unwrap_or(&0);
            counter!("levee_uncached_total", self.labels(&[layer, ("reason", reason)]))
                .increment(added);
        }
    }

    fn labels(&self, more: &[(&'static str, &str)]) -> Vec<Label> {
        let more = more.iter().map(|&(name, value)| Label::new(name, value.to_owned()));
        std::iter::once(self.cache.clone()).chain(more).collect()
    }
}
