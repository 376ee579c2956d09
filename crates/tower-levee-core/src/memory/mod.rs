//! The memory tier: moka holds the entries, and an index for each thread finds the hot ones.
//!
//! moka's key is a seeded hash, and an entry is served only if its whole key matches. Two keys with
//! one hash would only push each other out.
//!
//! moka does not learn of a hit in a hot index. So that its order of use stays true, all indexes
//! are emptied each time a sixteenth of the capacity has been inserted. An entry that is replaced
//! or removed is retired, and no index serves it any more.

mod allowance;
mod hit;
mod hot_index;
mod receipt;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU32, AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release,
};

use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;
use parking_lot::{Mutex, MutexGuard};

use self::allowance::Allowance;
pub use self::hit::{MemoryEntry, RefreshClaim};
use self::hot_index::{HotIndex, Scratch};
use self::receipt::Place;
pub use self::receipt::Receipt;
use crate::model::{Entry, Key};
use crate::runtime::stripe::{self, Striped};

const VERSIONS: usize = 2048;

/// The indexes always have this fraction of the capacity. It is small, because an entry saves a
/// load, and an index only a part of a hit.
const INDEX_SHARE: u64 = 64;

/// The indexes are emptied each time this fraction of the capacity has been inserted.
const TURNOVER: u64 = 16;

pub(crate) struct Memory {
    entries: moka::sync::Cache<u64, Arc<Entry>, RandomState>,
    indexes: Striped<Mutex<HotIndex>>,
    allowance: Allowance,
    /// Whoever changes a key holds its lock, so that each entry which is replaced is retired.
    writers: [Mutex<()>; 64],
    /// An index may hold an entry that moka has evicted, and that nobody can therefore retire. So a
    /// change to a key that moka lacks raises the key's version, without which no index finds it.
    /// An eviction listener would do, but it makes every insert take a lock of moka's.
    versions: Box<[AtomicU32]>,
    hasher: RandomState,
    /// Tells this tier's receipts from those of other caches. It is not zero.
    id: u32,
    capacity: u64,
    /// Bytes inserted since the indexes were emptied.
    inserted: AtomicU64,
}

impl Memory {
    pub fn new(capacity: u64) -> Self {
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity - capacity / INDEX_SHARE)
            .weigher(|_, entry: &Arc<Entry>| entry.weight())
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(RandomState::default());
        Self {
            entries,
            indexes: Striped::new(Mutex::default),
            allowance: Allowance::new(for_indexes(capacity, 0)),
            writers: [const { Mutex::new(()) }; 64],
            versions: (0..VERSIONS).map(|_| AtomicU32::new(0)).collect(),
            hasher: RandomState::default(),
            id: RandomState::default().hash_one(capacity) as u32 | 1,
            capacity,
            inserted: AtomicU64::new(0),
        }
    }

    /// Shows `visit` the entry under `key`, in whatever state it is. This never waits: a thread
    /// that finds its index in use asks moka.
    #[inline(always)]
    pub fn visit<R>(
        &self,
        key: &[u8],
        visit: impl FnOnce(&Arc<Entry>, Option<Scratch<'_>>, Place) -> Option<R>,
    ) -> Option<R> {
        let place = Place { hash: self.hasher.hash_one(key), tier: self.id };
        let versioned = place.hash ^ u64::from(self.version(place.hash).load(Acquire)) << 32;
        let mut index = self.indexes.mine().try_lock();
        let from_moka;
        let (entry, scratch) = match index.as_mut().and_then(|index| index.find(versioned, key)) {
            Some(bucket) => bucket.open(&self.allowance)?,
            None => {
                from_moka = self.ask_moka(key, place.hash, versioned, index.as_deref_mut())?;
                (&from_moka, None)
            }
        };
        visit(entry, scratch, place)
    }

    #[inline(never)]
    fn ask_moka(
        &self,
        key: &[u8],
        hash: u64,
        versioned: u64,
        index: Option<&mut HotIndex>,
    ) -> Option<Arc<Entry>> {
        let entry = self.resident(hash).filter(|entry| entry.is_current_for(key))?;
        match index {
            Some(index) => index.offer(versioned, &entry, &self.allowance),
            None => stripe::move_to_next(),
        }
        Some(entry)
    }

    pub fn get(&self, key: &[u8]) -> Option<Arc<Entry>> {
        self.resident(self.hasher.hash_one(key)).filter(|entry| entry.is_current_for(key))
    }

    pub fn has_issued(&self, receipt: &Receipt) -> bool {
        receipt.place().tier == self.id
    }

    /// The entry that a receipt of this tier is for, if it is still here.
    pub fn redeem(&self, receipt: &Receipt) -> Option<Arc<Entry>> {
        let entry = self.resident(receipt.place().hash)?;
        (!entry.is_retired() && receipt.is_for(entry.fresh_until())).then_some(entry)
    }

    /// For a key that moka lacks, `contains_key` takes an eighth of the work of `get`, which reads the
    /// clock and queues a note for moka's upkeep.
    fn resident(&self, hash: u64) -> Option<Arc<Entry>> {
        self.entries.contains_key(&hash).then(|| self.entries.get(&hash))?
    }

    /// Inserts `entry`, unless its key has an entry for which `replaces` is false.
    pub fn insert(&self, entry: &Arc<Entry>, replaces: impl FnOnce(&Entry) -> bool) {
        let key = entry.key().as_bytes();
        let hash = self.hasher.hash_one(key);
        let writing = self.lock(hash);
        let old = self.resident(hash).filter(|old| old.is_current_for(key));
        if !old.as_deref().is_none_or(replaces) {
            return;
        }
        self.entries.insert(hash, entry.clone());
        match old {
            Some(old) => old.retire(),
            None => self.raise_version(hash),
        }
        drop(writing);

        let weight = u64::from(entry.weight());
        if self.inserted.fetch_add(weight, Relaxed) + weight >= self.capacity / TURNOVER {
            self.inserted.store(0, Relaxed);
            self.empty_indexes();
        }
    }

    /// Removes `entry`, unless another has taken its place.
    pub fn remove(&self, entry: &Entry) {
        entry.retire();
        let hash = self.hasher.hash_one(entry.key().as_bytes());
        let _writing = self.lock(hash);
        if self.entries.get(&hash).is_some_and(|resident| resident.is_retired()) {
            self.entries.invalidate(&hash);
        }
    }

    /// Removes whatever entry `key` has.
    pub fn remove_key(&self, key: &Key) {
        match self.get(key.as_bytes()) {
            Some(entry) => self.remove(&entry),
            None => self.raise_version(self.hasher.hash_one(key.as_bytes())),
        }
    }

    #[inline]
    fn version(&self, hash: u64) -> &AtomicU32 {
        &self.versions[hash as usize % VERSIONS]
    }

    fn raise_version(&self, hash: u64) {
        self.version(hash).fetch_add(1, Release);
    }

    fn lock(&self, hash: u64) -> MutexGuard<'_, ()> {
        self.writers[hash as usize % self.writers.len()].lock()
    }

    /// Removes each entry for which `is_unwanted` is true.
    pub fn remove_if(&self, is_unwanted: impl Fn(&Entry) -> bool) {
        self.entries().filter(|it| is_unwanted(it)).for_each(|it| self.remove(&it));
    }

    /// Every entry, in whatever state it is. This does not count as a use.
    pub fn entries(&self) -> impl Iterator<Item = Arc<Entry>> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    /// Makes room in the indexes for the keys that are hot from now on.
    pub fn empty_indexes(&self) {
        // moka evicts only now and then, which large entries would outrun.
        self.entries.run_pending_tasks();
        self.allowance.set(for_indexes(self.capacity, self.entries.weighted_size()));
        for index in self.indexes.iter() {
            let full = std::mem::take(&mut *index.lock());
            full.release(&self.allowance);
        }
    }

    /// The number of entries and their weight in bytes, after moka's pending evictions.
    pub fn usage(&self) -> (u64, u64) {
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }
}

/// The indexes may use whatever entries cannot come to need before the indexes are next emptied.
fn for_indexes(capacity: u64, in_entries: u64) -> usize {
    let free = capacity.saturating_sub(in_entries + capacity / TURNOVER);
    free.max(capacity / INDEX_SHARE).try_into().unwrap_or(usize::MAX)
}
