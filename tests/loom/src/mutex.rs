//! `parking_lot`'s mutex, on top of loom's.

use std::fmt;
use std::sync::OnceLock;

pub use loom::sync::MutexGuard;

/// A mutex that registers with loom on first use, because loom has no `const` constructor.
pub struct Mutex<T> {
    initial: std::sync::Mutex<Option<T>>,
    registered: OnceLock<loom::sync::Mutex<T>>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { initial: std::sync::Mutex::new(Some(value)), registered: OnceLock::new() }
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.registered().lock().unwrap()
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.registered().try_lock().ok()
    }

    fn registered(&self) -> &loom::sync::Mutex<T> {
        let initial = || self.initial.lock().unwrap().take().expect("it registers only once");
        self.registered.get_or_init(|| loom::sync::Mutex::new(initial()))
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}
