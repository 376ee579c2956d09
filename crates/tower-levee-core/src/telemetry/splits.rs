//! Notices a path that is loaded under one key after another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::Key;

const CELLS: usize = 1024;
const LOW_HALF: u64 = u32::MAX as u64;

/// Each cell holds half of a path's fingerprint and half of that of its last loaded key. A path
/// that loses its cell to another goes uncounted once.
pub(super) struct Splits(Box<[AtomicU64]>);

impl Splits {
    pub fn new() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }

    /// Notes a load of `key`, and says whether the last load of its path had another key.
    pub fn follows_another(&self, key: &Key) -> bool {
        let path = key.subject().fingerprint();
        let this = path & !LOW_HALF | key.fingerprint() & LOW_HALF;
        let last = self.0[path as usize % CELLS].swap(this, Relaxed);
        let is_same_path = last & !LOW_HALF == this & !LOW_HALF;
        is_same_path && last != this
    }
}
