//! The counters of one layer.
#![allow(missing_debug_implementations, reason = "users never meet this type")]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::report::LayerStats;
use crate::runtime::stripe::Striped;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    MemoryHit,
    RedisHit,
    Collapsed,
    Stale,
    Miss,
    Failed,
    Overloaded,
    TimedOut,
    Load,
    LoadFailed,
    Refresh,
    SplitLoad,
    Invalidated,
}

const EVENTS: usize = Event::Invalidated as usize + 1;
const CELLS: usize = 64;

/// The counters of one layer.
pub struct Meter {
    name: Box<str>,
    reasons: &'static [&'static str],
    /// The events, then for each reason its bypassed requests and its unstored loads.
    cells: Striped<[AtomicU64; CELLS]>,
}

impl Meter {
    pub(crate) fn new(name: &str, reasons: &'static [&'static str]) -> Self {
        assert!(EVENTS + 2 * reasons.len() <= CELLS, "a layer has too many reasons to count");
        Self {
            name: name.into(),
            reasons,
            cells: Striped::new(|| [const { AtomicU64::new(0) }; CELLS]),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn reasons(&self) -> &'static [&'static str] {
        self.reasons
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.cells.mine()[event as usize].fetch_add(1, Relaxed);
    }

    /// Counts a request that goes past the cache for the reason with this index.
    #[inline]
    pub fn count_bypass(&self, reason: usize) {
        self.cells.mine()[EVENTS + 2 * reason].fetch_add(1, Relaxed);
    }

    /// Counts a load that is not stored for the reason with this index.
    pub fn count_reason(&self, reason: usize) {
        self.cells.mine()[EVENTS + 2 * reason + 1].fetch_add(1, Relaxed);
    }

    pub(crate) fn is_used(&self) -> bool {
        (0..CELLS).any(|cell| self.sum(cell) > 0)
    }

    pub(crate) fn add_to(&self, stats: &mut LayerStats) {
        for (event, field) in [
            (Event::MemoryHit, &mut stats.memory_hits),
            (Event::RedisHit, &mut stats.redis_hits),
            (Event::Collapsed, &mut stats.collapsed),
            (Event::Stale, &mut stats.stale),
            (Event::Miss, &mut stats.misses),
            (Event::Failed, &mut stats.failed),
            (Event::Overloaded, &mut stats.overloaded),
            (Event::TimedOut, &mut stats.timed_out),
            (Event::Load, &mut stats.loads),
            (Event::LoadFailed, &mut stats.failed_loads),
            (Event::Refresh, &mut stats.refreshes),
            (Event::SplitLoad, &mut stats.split_loads),
            (Event::Invalidated, &mut stats.invalidated),
        ] {
            *field += self.sum(event as usize);
        }
        for (cell, reason) in (EVENTS..).step_by(2).zip(self.reasons) {
            let bypassed = self.sum(cell);
            stats.bypassed += bypassed;
            if let count @ 1.. = bypassed + self.sum(cell + 1) {
                *stats.reasons.entry(reason).or_default() += count;
            }
        }
    }

    fn sum(&self, cell: usize) -> u64 {
        self.cells.iter().map(|cells| cells[cell].load(Relaxed)).sum()
    }
}
