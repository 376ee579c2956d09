//! As much of moka's cache as the memory tier uses. Each call is one atomic step.

use std::marker::PhantomData;

use crate::Mutex;

/// A cache that evicts only in [`run_pending_tasks`](Self::run_pending_tasks).
#[derive(Debug)]
pub struct Cache<K, V, S = ()> {
    /// The least recently used comes first.
    entries: Mutex<Vec<(K, V)>>,
    settings: CacheBuilder<K, V>,
    hasher: PhantomData<S>,
}

/// The settings of a [`Cache`].
#[derive(Debug)]
pub struct CacheBuilder<K, V> {
    capacity: u64,
    weigher: fn(&K, &V) -> u32,
}

/// The order in which entries are evicted.
#[derive(Debug)]
pub struct EvictionPolicy;

impl EvictionPolicy {
    /// The least recently used goes first. There is no other policy here.
    pub fn lru() -> Self {
        Self
    }
}

impl<K, V> CacheBuilder<K, V> {
    /// The most that the entries may weigh together.
    pub fn max_capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// What an entry weighs.
    pub fn weigher(self, weigher: fn(&K, &V) -> u32) -> Self {
        Self { weigher, ..self }
    }

    /// Accepts the only policy that there is.
    pub fn eviction_policy(self, _: EvictionPolicy) -> Self {
        self
    }

    /// An empty cache. It compares keys and never hashes them.
    pub fn build_with_hasher<S>(self, _: S) -> Cache<K, V, S> {
        Cache { entries: Mutex::default(), settings: self, hasher: PhantomData }
    }
}

impl<K, V> Cache<K, V> {
    /// The settings of a cache without a limit.
    pub fn builder() -> CacheBuilder<K, V> {
        CacheBuilder { capacity: u64::MAX, weigher: |_, _| 1 }
    }
}

impl<K: Eq, V: Clone, S> Cache<K, V, S> {
    /// The value under `key`, which becomes the most recently used.
    pub fn get(&self, key: &K) -> Option<V> {
        let mut entries = self.entries.lock();
        let at = entries.iter().position(|(other, _)| key == other)?;
        entries[at..].rotate_left(1);
        entries.last().map(|(_, value)| value.clone())
    }

    /// Whether `key` has a value. This does not count as a use.
    pub fn contains_key(&self, key: &K) -> bool {
        self.entries.lock().iter().any(|(other, _)| key == other)
    }

    /// Replaces whatever is under `key`.
    pub fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.lock();
        entries.retain(|(other, _)| *other != key);
        entries.push((key, value));
    }

    /// Removes whatever is under `key`.
    pub fn invalidate(&self, key: &K) {
        self.entries.lock().retain(|(other, _)| key != other);
    }

    /// Evicts until the entries fit.
    pub fn run_pending_tasks(&self) {
        let mut entries = self.entries.lock();
        while self.weigh(&entries) > self.settings.capacity {
            entries.remove(0);
        }
    }

    /// The entries that there are now.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)>
    where
        K: Clone,
    {
        self.entries.lock().clone().into_iter()
    }

    /// How many entries there are.
    pub fn entry_count(&self) -> u64 {
        self.entries.lock().len() as u64
    }

    /// What the entries weigh together.
    pub fn weighted_size(&self) -> u64 {
        self.weigh(&self.entries.lock())
    }

    fn weigh(&self, entries: &[(K, V)]) -> u64 {
        entries.iter().map(|(key, value)| u64::from((self.settings.weigher)(key, value))).sum()
    }
}
