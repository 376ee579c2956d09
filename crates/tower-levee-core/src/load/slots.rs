//! The origin limit: each load takes one of a fixed number of slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::contract::Refusal;

pub(crate) struct OriginSlots {
    free: Arc<Semaphore>,
    /// Reloads of copies that could stand in take at most half the slots.
    for_reloads: Arc<Semaphore>,
    limit: usize,
    peak: AtomicUsize,
}

pub(crate) struct Slot {
    _permits: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

/// What a load asks of the origin limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SlotNeed {
    /// It has a caller and nothing else to answer with, so it waits for a slot.
    Wait,
    /// It is part of a load that has a slot.
    Nested,
    /// A refresh takes only a free slot.
    IfFree,
    /// So does the reload of a copy that Redis cannot confirm, and only while reloads have room.
    Reload,
}

impl OriginSlots {
    pub fn new(limit: usize) -> Self {
        let [free, for_reloads] =
            [limit, (limit / 2).max(1)].map(|count| Arc::new(Semaphore::new(count)));
        Self { free, for_reloads, limit, peak: AtomicUsize::new(0) }
    }

    /// Gives the slot that the load needs, if it needs one. An error says that there is none for it.
    pub async fn take(&self, need: SlotNeed, wait: Duration) -> Result<Option<Slot>, Refusal> {
        let if_free = |slots: &Arc<Semaphore>| {
            slots.clone().try_acquire_owned().map_err(|_| Refusal::Overloaded)
        };
        let for_reload = match need {
            SlotNeed::Nested => return Ok(None),
            SlotNeed::Reload => Some(if_free(&self.for_reloads)?),
            SlotNeed::Wait | SlotNeed::IfFree => None,
        };
        let permit = match if_free(&self.free) {
            Err(refusal) if need == SlotNeed::Wait && !wait.is_zero() => {
                let permit = tokio::time::timeout(wait, self.free.clone().acquire_owned()).await;
                permit.ok().and_then(Result::ok).ok_or(refusal)?
            }
            permit => permit?,
        };
        self.peak.fetch_max(self.in_use(), Relaxed);
        Ok(Some(Slot { _permits: (permit, for_reload) }))
    }

    pub fn has_room_for_reload(&self) -> bool {
        self.free.available_permits() > 0 && self.for_reloads.available_permits() > 0
    }

    pub fn in_use(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}
