//! A memory hit.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::hot_index::Scratch;
use super::receipt::{Place, Receipt};
use crate::config::Config;
use crate::model::{AnyValue, Entry, Freshness, Trust, Upkeep};
use crate::runtime::Time;
use crate::telemetry::{Event, Meter};

/// An entry in memory, borrowed for the length of a visit. It may be past serving.
pub struct MemoryEntry<'a> {
    entry: &'a Arc<Entry>,
    scratch: Option<Scratch<'a>>,
    place: Place,
    freshness: Option<Freshness>,
    trust: Trust,
    now: Time,
    config: &'a Config,
    meter: &'a Meter,
}

/// Background work that one hit has taken on. Hand it to
/// [`FrontEnd::refresh`](crate::front_end::FrontEnd::refresh), because no other hit will do it.
#[must_use]
pub struct RefreshClaim(Arc<Entry>, Upkeep);

impl<'a> MemoryEntry<'a> {
    #[inline]
    pub(crate) fn new(
        entry: &'a Arc<Entry>,
        (scratch, place): (Option<Scratch<'a>>, Place),
        freshness: Option<Freshness>,
        (trust, now): (Trust, Time),
        config: &'a Config,
        meter: &'a Meter,
    ) -> Self {
        Self { entry, scratch, place, freshness, trust, now, config, meter }
    }

    /// The front end's value.
    #[inline]
    pub fn value(&self) -> &'a AnyValue {
        self.entry.value()
    }

    /// The time since its load ended.
    #[inline]
    pub fn age(&self) -> Duration {
        self.now - self.entry.loaded_at()
    }

    /// Whether it is stale, or `None` if it may not be served.
    #[inline]
    pub fn staleness(&self) -> Option<bool> {
        Some(self.freshness? == Freshness::Stale)
    }

    /// The same, and counts a hit if it may be served.
    #[inline]
    pub fn serve(&self) -> Option<bool> {
        let is_stale = self.staleness()?;
        let event = if is_stale { Event::Stale } else { Event::MemoryHit };
        self.meter.count_request(event, self.entry.key());
        Some(is_stale)
    }

    /// The background work that this hit must start, if one is due.
    #[inline]
    pub fn claim(&self) -> Option<RefreshClaim> {
        RefreshClaim::of(self.entry, self.now, self.trust, self.config)
    }

    /// The refresh of an entry that is nearly due, for a batch that refreshes others now.
    pub(crate) fn claim_early(&self) -> Option<RefreshClaim> {
        let is_claimed = self.freshness.is_some() && self.entry.claim_early(self.now, self.config);
        is_claimed.then(|| RefreshClaim(self.entry.clone(), Upkeep::Refresh))
    }

    /// For [`Scope::note_receipt`](crate::front_end::Scope::note_receipt), when the hit is awaited.
    #[inline]
    pub fn receipt(&self) -> Receipt {
        let is_stale = self.freshness != Some(Freshness::Fresh);
        Receipt::new(self.place, self.entry.fresh_until(), self.now, is_stale)
    }

    /// Something that is derived from the value, and kept for this thread while the entry is hot.
    /// `make` also gives its size in bytes. `None` if the entry is not hot or there is no room.
    #[inline]
    pub fn per_thread<T: Any + Send>(
        &mut self,
        make: impl FnOnce() -> (T, usize),
    ) -> Option<&'a mut T> {
        self.scratch.take()?.get_or_make(make)
    }
}

impl RefreshClaim {
    #[inline]
    pub(crate) fn of(entry: &Arc<Entry>, now: Time, trust: Trust, config: &Config) -> Option<Self> {
        let upkeep = entry.claim_upkeep(now, trust, config)?;
        Some(Self(entry.clone(), upkeep))
    }

    pub(crate) fn entry(&self) -> &Arc<Entry> {
        &self.0
    }

    pub(crate) fn upkeep(&self) -> Upkeep {
        self.1
    }

    /// The work was not done, so a later hit must try again.
    pub(crate) fn give_back(self, config: &Config) {
        self.0.retry_later(self.1, config.clock.now(), config);
    }
}
