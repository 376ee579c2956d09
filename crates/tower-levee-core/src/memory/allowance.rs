//! The bytes that the hot indexes may use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::stripe;

/// Half is for the indexes' tables, in equal parts. The other half is scratch space, which goes to
/// whichever threads need it.
pub(super) struct Allowance {
    half: AtomicUsize,
    scratch_taken: AtomicUsize,
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self { half: AtomicUsize::new(bytes / 2), scratch_taken: AtomicUsize::new(0) }
    }

    pub fn set(&self, bytes: usize) {
        self.half.store(bytes / 2, Relaxed);
    }

    pub fn for_one_index(&self) -> usize {
        self.half.load(Relaxed) / stripe::count()
    }

    /// A value's size is known only once it is made, so the last one can pass the limit.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.scratch_taken.load(Relaxed) < self.half.load(Relaxed)
    }

    pub fn take(&self, bytes: usize) {
        self.scratch_taken.fetch_add(bytes, Relaxed);
    }

    pub fn give_back(&self, bytes: usize) {
        self.scratch_taken.fetch_sub(bytes, Relaxed);
    }
}
