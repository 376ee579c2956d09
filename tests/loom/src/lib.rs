//! Stands in for `std`, `parking_lot`, `moka` and `foldhash`, with atomics and locks that loom can see.
//!
//! The checks import this crate under each of those names, so the engine's files compile
//! against it unchanged. Whatever is not defined here is the standard library's own.

mod cache;
mod mutex;

pub use std::*;

pub use foldhash::HashMap;

pub use self::mutex::{Mutex, MutexGuard};

/// `std::sync` and `moka::sync`.
pub mod sync {
    pub use std::sync::{Arc, LazyLock, OnceLock, Weak};

    pub use loom::sync::{Condvar, Mutex, MutexGuard, RwLock, atomic};

    pub use crate::cache::{Cache, CacheBuilder};
}

/// `moka::policy`.
pub mod policy {
    pub use crate::cache::EvictionPolicy;
}

/// `foldhash::fast`, with one seed. Hashes choose locks and atomics, and loom needs every run to choose the same.
pub mod fast {
    pub use foldhash::fast::FixedState as RandomState;
}
