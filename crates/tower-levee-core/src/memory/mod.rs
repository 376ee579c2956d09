//! The memory tier: moka holds the entries, and a front per thread finds the hot ones.
//!
//! A hit in a front is unknown to moka. So that moka's order of use stays true, all fronts are
//! emptied each time a sixteenth of the capacity has been inserted. An entry in a front is thus
//! always among moka's most recently used, and no front keeps an evicted entry alive for long.

mod front;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;
use parking_lot::{Mutex, MutexGuard};

use self::front::Front;
pub(crate) use self::front::Scratch;
use crate::entry::Entry;
use crate::key::Key;
use crate::stripe::{self, Striped};

pub(crate) struct Memory {
    entries: moka::sync::Cache<Key, Arc<Entry>, RandomState>,
    fronts: Striped<Mutex<Front>>,
    /// Whoever changes a key holds its lock, so that each entry which leaves moka is retired.
    writers: [Mutex<()>; 64],
    hasher: RandomState,
    /// Bytes inserted since the fronts were emptied.
    inserted: AtomicU64,
    turnover: u64,
}

impl Memory {
    pub fn new(capacity: u64) -> Self {
        let for_fronts = capacity / 8;
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity - for_fronts)
            .weigher(|_, entry: &Arc<Entry>| entry.weight)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(RandomState::default());
        let per_front = usize::try_from(for_fronts).unwrap_or(usize::MAX) / stripe::count();
        Self {
            entries,
            fronts: Striped::new(|| Mutex::new(Front::new(per_front))),
            writers: [const { Mutex::new(()) }; 64],
            hasher: RandomState::default(),
            inserted: AtomicU64::new(0),
            turnover: capacity / 16,
        }
    }

    /// Shows `visit` the entry under `key`, in whatever state it is. This never waits: a thread
    /// that finds its front in use asks moka.
    #[inline]
    pub fn visit<R>(
        &self,
        key: &[u8],
        visit: impl FnOnce(&Arc<Entry>, Option<Scratch<'_>>) -> Option<R>,
    ) -> Option<R> {
        let hash = self.hasher.hash_one(key);
        let mut front = self.fronts.mine().try_lock();
        let from_moka;
        let (entry, scratch) = match front.as_mut().and_then(|front| front.find(hash, key)) {
            Some(slot) => front.as_mut()?.open(slot)?,
            None => {
                from_moka = self.get_for_front(key, hash, front.as_deref_mut())?;
                (&from_moka, None)
            }
        };
        visit(entry, scratch)
    }

    fn get_for_front(
        &self,
        key: &[u8],
        hash: u64,
        front: Option<&mut Front>,
    ) -> Option<Arc<Entry>> {
        let entry = self.get(key)?;
        match front {
            Some(front) => front.offer(hash, &entry),
            None => stripe::step_aside(),
        }
        Some(entry)
    }

    pub fn get(&self, key: &[u8]) -> Option<Arc<Entry>> {
        self.entries.get(key).filter(|entry| !entry.is_retired())
    }

    /// Inserts `entry`, unless its key has one that it may not replace.
    pub fn insert(&self, entry: &Arc<Entry>, replaces: impl FnOnce(&Entry) -> bool) {
        let writing = self.lock(&entry.key);
        let old = self.get(entry.key.as_bytes());
        if !old.as_deref().is_none_or(replaces) {
            return;
        }
        self.entries.insert(entry.key.clone(), entry.clone());
        if let Some(old) = old {
            old.retire();
        }
        drop(writing);

        let weight = u64::from(entry.weight);
        if self.inserted.fetch_add(weight, Relaxed) + weight >= self.turnover {
            self.inserted.store(0, Relaxed);
            // moka evicts only now and then, which large entries would outrun.
            self.entries.run_pending_tasks();
            self.empty_fronts();
        }
    }

    /// Removes `entry`, unless another has taken its place.
    pub fn remove(&self, entry: &Entry) {
        entry.retire();
        let (key, _writing) = (entry.key.as_bytes(), self.lock(&entry.key));
        if self.entries.get(key).is_some_and(|resident| resident.is_retired()) {
            self.entries.invalidate(key);
        }
    }

    fn lock(&self, key: &Key) -> MutexGuard<'_, ()> {
        self.writers[key.fingerprint() as usize % self.writers.len()].lock()
    }

    /// Makes room in the fronts for the keys that are hot from now on.
    pub fn empty_fronts(&self) {
        for front in self.fronts.iter() {
            let slots = front.lock().take();
            drop(slots);
        }
    }

    /// The number of entries and their weight in bytes, after moka's pending evictions.
    pub fn usage(&self) -> (u64, u64) {
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }
}
