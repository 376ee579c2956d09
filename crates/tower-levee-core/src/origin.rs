//! The limit on loads at once, and what a load nested in another knows of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::key::Key;

tokio::task_local! {
    static ENCLOSING: Enclosing;
}

pub(crate) struct Origin {
    slots: Arc<Semaphore>,
    limit: usize,
    peak: AtomicUsize,
}

pub(crate) type Slot = OwnedSemaphorePermit;

/// The loads that the current task is part of: the key of each, and its instance's slots.
#[derive(Clone, Default)]
pub(crate) struct Enclosing(Vec<(Arc<Semaphore>, Key)>);

impl Origin {
    pub fn new(limit: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(limit)), limit, peak: AtomicUsize::new(0) }
    }

    /// A slot, if one is free within `wait`.
    pub async fn slot(&self, wait: Duration) -> Option<Slot> {
        let slot = match self.slots.clone().try_acquire_owned() {
            Ok(slot) => slot,
            Err(_) if wait.is_zero() => return None,
            Err(_) => {
                tokio::time::timeout(wait, self.slots.clone().acquire_owned()).await.ok()?.ok()?
            }
        };
        self.peak.fetch_max(self.in_use(), Relaxed);
        Some(slot)
    }

    pub fn in_use(&self) -> usize {
        self.limit - self.slots.available_permits()
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Runs `load` as a load of `key`, inside the loads that enclosed its leader.
    pub fn enclose<F: Future>(
        &self,
        mut outer: Enclosing,
        key: &Key,
        load: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        outer.0.push((self.slots.clone(), key.clone()));
        ENCLOSING.scope(outer, load)
    }

    /// Whether the current task is inside a load of this instance. Such a task must not wait for
    /// a slot: the one that it waits for may be its own.
    pub fn is_nested(&self) -> bool {
        self.encloses(|_| true)
    }

    /// Whether the current task is inside the load of `key`, and so must not wait for it.
    #[inline]
    pub fn is_loading(&self, key: &[u8]) -> bool {
        self.encloses(|loading| loading.as_bytes() == key)
    }

    #[inline]
    fn encloses(&self, matches: impl Fn(&Key) -> bool) -> bool {
        let is_ours =
            |(slots, key): &(Arc<Semaphore>, Key)| Arc::ptr_eq(slots, &self.slots) && matches(key);
        ENCLOSING.try_with(|loads| loads.0.iter().any(is_ours)).unwrap_or(false)
    }
}

impl Enclosing {
    pub fn current() -> Self {
        ENCLOSING.try_with(Self::clone).unwrap_or_default()
    }
}
