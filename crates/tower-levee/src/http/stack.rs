//! One layer inside another's load of the same request.
//!
//! If both would keep the response under the same key, the inner one must not wait for a flight
//! that it is part of. It passes the request through, and hands its TTL and tags outward. If the
//! inner one sees the request differently, or has another cache, it does the caching and the outer
//! one stores nothing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::{Key, KeyBuf, LayerContext};

use super::settings::Settings;

/// In the extensions of a request that a layer is loading.
#[derive(Clone)]
pub(super) struct Outer(Arc<Load>);

struct Load {
    terms: Arc<LayerContext>,
    settings: Arc<Settings>,
    key: Key,
    /// The length of the key's partition.
    partition: usize,
    /// This load, or one around it, has an origin slot.
    has_slot: bool,
    handed: Mutex<Handed>,
}

#[derive(Default)]
pub(super) struct Handed {
    pub policy: CachePolicy,
    /// An inner layer has the say.
    pub vetoed: bool,
}

impl Outer {
    pub fn new(
        terms: Arc<LayerContext>,
        settings: Arc<Settings>,
        key: Key,
        partition: usize,
        has_slot: bool,
    ) -> Self {
        Self(Arc::new(Load { terms, settings, key, partition, has_slot, handed: Mutex::default() }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Whether the outer entry is as narrow as the one that an inner layer would keep under `key`.
    pub fn covers(&self, terms: &LayerContext, key: &[u8], partition: usize) -> bool {
        let (outer, inner) =
            (self.0.key.as_bytes().split_at(self.0.partition), key.split_at(partition));
        self.0.terms.same_cache(terms)
            && inner.1 == outer.1
            && (inner.0.is_empty() || inner.0 == outer.0)
    }

    /// An inner layer's key and the length of its partition, within the outer partition. It
    /// differs from the key of every load around it.
    pub fn nest(&self, key: &[u8], partition: usize) -> (KeyBuf, usize) {
        let mut prefix = KeyBuf::new();
        prefix.mark(b'n');
        prefix.field(&self.0.key.as_bytes()[..self.0.partition]);
        let prefix = prefix.as_bytes();
        (KeyBuf::from(&[prefix, key].concat()[..]), prefix.len() + partition)
    }

    pub fn has_slot_in(&self, terms: &LayerContext) -> bool {
        self.0.has_slot && self.0.terms.same_cache(terms)
    }

    /// Of several inner layers the innermost hands over first, and its word stands.
    pub fn hand(&self, policy: &CachePolicy) {
        let mut handed = self.handed();
        handed.policy = std::mem::take(&mut handed.policy).or(policy);
    }

    pub fn veto(&self) {
        self.handed().vetoed = true;
    }

    pub fn take(&self) -> Handed {
        std::mem::take(&mut self.handed())
    }

    fn handed(&self) -> MutexGuard<'_, Handed> {
        self.0.handed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
