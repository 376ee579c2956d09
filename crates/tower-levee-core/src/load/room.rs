//! The bound on the bytes of bodies that are being read from the origin or written to Redis.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// A small memory tier says nothing of how many bodies are under way.
const LEAST_BUDGET: usize = 32 << 20;

const FIRST_CHUNKS: usize = 16 << 10;

pub(crate) struct BodyBudget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

/// One body's share of the budget.
pub struct Room {
    budget: Arc<BodyBudget>,
    bytes: usize,
}

impl BodyBudget {
    pub fn new(memory_capacity: u64) -> Arc<Self> {
        let limit = usize::try_from(memory_capacity / 2).unwrap_or(usize::MAX).max(LEAST_BUDGET);
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    /// A share of no bytes yet.
    pub fn room(self: &Arc<Self>) -> Room {
        Room { budget: self.clone(), bytes: 0 }
    }
}

impl Room {
    /// Returns whether it now holds at least `bytes`. A body must leave as much free as it holds,
    /// unless it is the only one. So large bodies never shut out small ones.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        self.try_grow_within(bytes, self.budget.limit)
    }

    /// The same for a body that may need more later. Past their first chunks, such bodies share
    /// half the budget, so that some can always get all the room that they need, and finish.
    pub fn try_grow_for_now(&mut self, bytes: usize) -> bool {
        let shares = if bytes <= FIRST_CHUNKS { 1 } else { 2 };
        self.try_grow_within(bytes, self.budget.limit / shares)
    }

    fn try_grow_within(&mut self, bytes: usize, limit: usize) -> bool {
        let Some(more @ 1..) = bytes.checked_sub(self.bytes) else { return true };
        let grow = |used: usize| {
            let fits = used == self.bytes || used + more + bytes <= limit;
            fits.then_some(used + more)
        };
        self.budget.used.fetch_update(SeqCst, SeqCst, grow).map(|_| self.bytes = bytes).is_ok()
    }

    /// Waits until it holds at least `bytes`.
    pub async fn grow_to(&mut self, bytes: usize) {
        let budget = self.budget.clone();
        loop {
            let freed = budget.freed.notified();
            if self.try_grow_to(bytes) {
                return;
            }
            freed.await;
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget.used.fetch_sub(self.bytes, SeqCst);
            self.budget.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_leave_room_for_small_ones_and_one_alone_always_fits() {
        let budget = BodyBudget::new(0);
        let take =
            |bytes| Some(budget.room()).and_then(|mut it| it.try_grow_to(bytes).then_some(it));
        let large: Vec<_> = std::iter::from_fn(|| take(2 << 20)).collect();
        assert_eq!(large.len(), 15);
        assert!(take(100_000).is_some());
        drop(large);
        assert!(take(2 * LEAST_BUDGET).is_some());
    }
}
