//! A memory hit.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::engine::Engine;
use crate::entry::{AnyValue, Entry, Standing, Upkeep};

use crate::memory::Scratch;
use crate::telemetry::{Event, Meter};

/// An entry in memory, borrowed for the length of a visit. It may be past serving.
pub struct Resident<'a> {
    engine: &'a Engine,
    meter: &'a Meter,
    entry: &'a Arc<Entry>,
    scratch: Option<Scratch<'a>>,
    now: Time,
    standing: Standing,
}

/// Background work that one hit has taken on. Hand it to
/// [`FrontEnd::refresh`](super::FrontEnd::refresh), because no other hit will do it.
#[must_use]
pub struct Claim {
    pub(super) entry: Arc<Entry>,
    pub(super) upkeep: Upkeep,
}

impl<'a> Resident<'a> {
    #[inline]
    pub(crate) fn visit<R>(
        engine: &Engine,
        meter: &Meter,
        key: &[u8],
        visit: impl FnOnce(Resident<'_>) -> Option<R>,
    ) -> Option<R> {
        // Inside its own load, a key would be refreshed with its old value.
        if engine.origin.is_loading(key) {
            return None;
        }
        // First, because reading the clock waits for every load from memory before it.
        let now = engine.now();
        engine.memory.visit(key, |entry, scratch| {
            let standing =
                if entry.holds(&engine.ledger) { entry.standing(now) } else { Standing::Lapsed };
            visit(Resident { engine, meter, entry, scratch, now, standing })
        })
    }

    /// The front end's value.
    #[inline]
    pub fn value(&self) -> &'a AnyValue {
        &self.entry.value
    }

    /// The time since its load ended.
    #[inline]
    pub fn age(&self) -> Duration {
        self.now - self.entry.facts.born
    }

    /// Counts a hit and says whether it is stale, or gives `None` if the entry may not be served.
    #[inline]
    pub fn serve(&self) -> Option<bool> {
        let stale = match self.standing {
            Standing::Fresh => false,
            Standing::Stale => true,
            Standing::Lapsed => return None,
        };
        self.meter.count(if stale { Event::Stale } else { Event::MemoryHit });
        Some(stale)
    }

    /// The refresh or renewal that this hit must start, if one is due.
    #[inline]
    pub fn claim(&self) -> Option<Claim> {
        let upkeep = self.entry.claim_upkeep(self.now, &self.engine.config)?;
        Some(Claim { entry: self.entry.clone(), upkeep })
    }

    /// Something of `size` bytes that is derived from the value, and kept for this thread while
    /// the entry is hot. `None` if the entry is not hot or there is no room.
    #[inline]
    pub fn per_thread<T: Any + Send>(
        &mut self,
        size: usize,
        make: impl FnOnce() -> T,
    ) -> Option<&'a mut T> {
        self.scratch.take()?.get_or_make(size, make)
    }
}

impl fmt::Debug for Resident<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident")
            .field("key", &self.entry.key)
            .field("standing", &self.standing)
            .finish()
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claim").field(&self.upkeep).finish()
    }
}
