//! Keys whose last load could not be shared. Their requests have nothing to gain from queueing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Time;
use crate::key::Key;

const CELLS: usize = 4096;
const REMEMBERED_SECONDS: u64 = 10;
const LOW_HALF: u64 = u32::MAX as u64;

/// Each cell holds half of a key's fingerprint and the second at which it is forgotten. A key that
/// loses its cell to another queues once more.
pub(crate) struct Passes(Box<[AtomicU64]>);

impl Passes {
    pub fn new() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn remember(&self, key: &Key, now: Time) {
        let (cell, name) = self.cell(key);
        cell.store(name | (second(now) + REMEMBERED_SECONDS).min(LOW_HALF), Relaxed);
    }

    pub fn contains(&self, key: &Key, now: impl FnOnce() -> Time) -> bool {
        let (cell, name) = self.cell(key);
        let found = cell.load(Relaxed);
        found & !LOW_HALF == name && second(now()) < found & LOW_HALF
    }

    pub fn forget(&self, key: &Key) {
        let (cell, name) = self.cell(key);
        let _ =
            cell.fetch_update(Relaxed, Relaxed, |found| (found & !LOW_HALF == name).then_some(0));
    }

    fn cell(&self, key: &Key) -> (&AtomicU64, u64) {
        let fingerprint = key.fingerprint();
        (&self.0[fingerprint as usize % CELLS], fingerprint & !LOW_HALF)
    }
}

fn second(time: Time) -> u64 {
    (time - Time(0)).as_secs()
}
