//! The one source of randomness.

use std::sync::Arc;

use parking_lot::Mutex;
use rand::distr::{Distribution, StandardUniform};
use rand::{RngExt, rngs::StdRng};

/// The thread's own generator, or in a simulation a seeded one that all clones share.
#[derive(Clone, Default)]
pub(crate) struct Random(Option<Arc<Mutex<StdRng>>>);

impl Random {
    #[cfg(feature = "simulation")]
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Mutex::new(rand::SeedableRng::seed_from_u64(seed)))))
    }

    /// Any value of an integer or array type, or an `f64` in `0..1`.
    pub fn draw<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.as_ref().map_or_else(rand::random, |seeded| seeded.lock().random())
    }
}
