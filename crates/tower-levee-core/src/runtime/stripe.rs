//! Spreads threads over copies of a structure, so that hits share no cache line.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Twice the cores, as a power of two, so that a thread soon finds a stripe of its own.
static COUNT: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (2 * cores).next_power_of_two().min(128)
});

thread_local! {
    static MINE: Cell<usize> = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Cell::new(NEXT.fetch_add(1, Relaxed))
    };
}

#[repr(align(128))]
struct Padded<T>(T);

pub(crate) struct Striped<T>(Box<[Padded<T>]>);

impl<T> Striped<T> {
    pub fn new(mut make: impl FnMut() -> T) -> Self {
        Self((0..count()).map(|_| Padded(make())).collect())
    }

    /// The calling thread's stripe. Other threads may use it too.
    #[inline]
    pub fn mine(&self) -> &T {
        &self.0[MINE.get() & (self.0.len() - 1)].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &stripe.0)
    }
}

pub(crate) fn count() -> usize {
    *COUNT
}

/// Moves the calling thread to the next stripe, because it has met another thread on its own.
pub(crate) fn move_to_next() {
    MINE.set(MINE.get().wrapping_add(1));
}
