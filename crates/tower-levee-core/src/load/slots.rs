//! The origin limit: each load takes one of a fixed number of slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct OriginSlots {
    free: Arc<Semaphore>,
    limit: usize,
    peak: AtomicUsize,
}

pub(crate) type Slot = OwnedSemaphorePermit;

impl OriginSlots {
    pub fn new(limit: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), limit, peak: AtomicUsize::new(0) }
    }

    /// A slot, if one is free within `wait`.
    pub async fn take(&self, wait: Duration) -> Option<Slot> {
        let slot = match self.free.clone().try_acquire_owned() {
            Ok(slot) => slot,
            Err(_) if wait.is_zero() => return None,
            Err(_) => {
                tokio::time::timeout(wait, self.free.clone().acquire_owned()).await.ok()?.ok()?
            }
        };
        self.peak.fetch_max(self.in_use(), Relaxed);
        Some(slot)
    }

    pub fn in_use(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}
