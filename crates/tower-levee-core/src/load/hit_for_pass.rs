//! Marks the keys whose last load could not be shared. Their requests gain nothing by queueing for
//! a flight or a lease, so for a while they go straight to the origin.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::Key;
use crate::runtime::Time;

const CELLS: usize = 4096;
const MARK_SECONDS: u64 = 10;
const LOW_HALF: u64 = u32::MAX as u64;

/// Each cell holds half of a key's fingerprint and the second at which its mark ends. A key that
/// loses its cell to another queues once more.
pub(crate) struct HitForPass(Box<[AtomicU64]>);

impl HitForPass {
    pub fn new() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn mark(&self, key: &Key, now: Time) {
        let (cell, mark) = self.cell(key);
        cell.store(mark | (second(now) + MARK_SECONDS).min(LOW_HALF), Relaxed);
    }

    pub fn is_marked(&self, key: &Key, now: impl FnOnce() -> Time) -> bool {
        let (cell, mark) = self.cell(key);
        let found = cell.load(Relaxed);
        found & !LOW_HALF == mark && second(now()) < found & LOW_HALF
    }

    pub fn unmark(&self, key: &Key) {
        let (cell, mark) = self.cell(key);
        let clear_if_ours = |found| (found & !LOW_HALF == mark).then_some(0);
        let _ = cell.fetch_update(Relaxed, Relaxed, clear_if_ours);
    }

    fn cell(&self, key: &Key) -> (&AtomicU64, u64) {
        let fingerprint = key.fingerprint();
        (&self.0[fingerprint as usize % CELLS], fingerprint & !LOW_HALF)
    }
}

fn second(time: Time) -> u64 {
    (time - Time(0)).as_secs()
}
