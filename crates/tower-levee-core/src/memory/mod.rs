//! The memory tier: moka holds the entries, and an index for each thread finds the hot ones.
//!
//! moka does not learn of a hit in a hot index. So that its order of use stays true, all indexes
//! are emptied each time a sixteenth of the capacity has been inserted. An entry that is replaced
//! or removed is retired, and no index serves it any more.

mod hashed;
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

use self::hashed::{HashedKey, Sought};
pub use self::hit::{MemoryEntry, RefreshClaim};
use self::hot_index::{HotIndex, Scratch};
use self::receipt::Place;
pub use self::receipt::Receipt;
use crate::model::{Entry, Key};
use crate::runtime::stripe::{self, Striped};

const VERSIONS: usize = 2048;

pub(crate) struct Memory {
    entries: moka::sync::Cache<HashedKey, Arc<Entry>, RandomState>,
    indexes: Striped<Mutex<HotIndex>>,
    /// Whoever changes a key holds its lock, so that each entry which is replaced is retired.
    writers: [Mutex<()>; 64],
    /// An index may hold an entry that moka has evicted, and that nobody can therefore retire. So a
    /// change to a key that moka lacks raises the key's version, without which no index finds it.
    /// An eviction listener would do, but it makes every insert take a lock of moka's.
    versions: Box<[AtomicU32]>,
    hasher: RandomState,
    /// Tells this tier's receipts from those of other caches. It is not zero.
    id: u32,
    /// Bytes inserted since the indexes were emptied.
    inserted: AtomicU64,
    /// The indexes are emptied when this many bytes have been inserted.
    turnover: u64,
}

impl Memory {
    pub fn new(capacity: u64) -> Self {
        let for_indexes = capacity / 8;
        let entries = moka::sync::Cache::builder()
            .max_capacity(capacity - for_indexes)
            .weigher(|_, entry: &Arc<Entry>| entry.weight())
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(RandomState::default());
        let per_index = usize::try_from(for_indexes).unwrap_or(usize::MAX) / stripe::count();
        Self {
            entries,
            indexes: Striped::new(|| Mutex::new(HotIndex::new(per_index))),
            writers: [const { Mutex::new(()) }; 64],
            versions: (0..VERSIONS).map(|_| AtomicU32::new(0)).collect(),
            hasher: RandomState::default(),
            id: RandomState::default().hash_one(capacity) as u32 | 1,
            inserted: AtomicU64::new(0),
            turnover: capacity / 16,
        }
    }

    /// Shows `visit` the entry under `key`, in whatever state it is. This never waits: a thread
    /// that finds its index in use asks moka.
    #[inline]
    pub fn visit<R>(
        &self,
        key: &[u8],
        visit: impl FnOnce(&Arc<Entry>, Option<Scratch<'_>>, Place) -> Option<R>,
    ) -> Option<R> {
        let place = Place { hash: self.hasher.hash_one(key), tier: self.id };
        let hash = place.hash ^ u64::from(self.version(place.hash).load(Acquire)) << 32;
        let mut index = self.indexes.mine().try_lock();
        let from_moka;
        let (entry, scratch) = match index.as_mut().and_then(|index| index.find(hash, key)) {
            Some(bucket) => index.as_mut()?.open(bucket)?,
            None => {
                from_moka = self.find(Sought(place.hash, Some(key)))?;
                match index.as_mut() {
                    Some(index) => index.offer(hash, &from_moka),
                    None => stripe::move_to_next(),
                }
                (&from_moka, None)
            }
        };
        visit(entry, scratch, place)
    }

    pub fn get(&self, key: &[u8]) -> Option<Arc<Entry>> {
        self.find(self.sought(key))
    }

    pub fn has_issued(&self, receipt: &Receipt) -> bool {
        receipt.place().tier == self.id
    }

    /// The entry that a receipt of this tier is for, if it is still here.
    pub fn redeem(&self, receipt: &Receipt) -> Option<Arc<Entry>> {
        self.find(Sought(receipt.place().hash, None)).filter(|it| receipt.is_for(it.fresh_until()))
    }

    fn find(&self, sought: Sought<'_>) -> Option<Arc<Entry>> {
        self.entries.get(&sought).filter(|entry| !entry.is_retired())
    }

    fn sought<'a>(&self, key: &'a [u8]) -> Sought<'a> {
        Sought(self.hasher.hash_one(key), Some(key))
    }

    /// Inserts `entry`, unless its key has an entry for which `replaces` is false.
    pub fn insert(&self, entry: &Arc<Entry>, replaces: impl FnOnce(&Entry) -> bool) {
        let sought @ Sought(hash, _) = self.sought(entry.key().as_bytes());
        let writing = self.lock(entry.key());
        let old = self.find(sought);
        if !old.as_deref().is_none_or(replaces) {
            return;
        }
        self.entries.insert(HashedKey(hash, entry.key().clone()), entry.clone());
        match old {
            Some(old) => old.retire(),
            None => self.raise_version(entry.key()),
        }
        drop(writing);

        let weight = u64::from(entry.weight());
        if self.inserted.fetch_add(weight, Relaxed) + weight >= self.turnover {
            self.inserted.store(0, Relaxed);
            // moka evicts only now and then, which large entries would outrun.
            self.entries.run_pending_tasks();
            self.empty_indexes();
        }
    }

    /// Removes `entry`, unless another has taken its place.
    pub fn remove(&self, entry: &Entry) {
        entry.retire();
        let key = &self.sought(entry.key().as_bytes());
        let _writing = self.lock(entry.key());
        if self.entries.get(key).is_some_and(|resident| resident.is_retired()) {
            self.entries.invalidate(key);
        }
    }

    /// Removes whatever entry `key` has.
    pub fn remove_key(&self, key: &Key) {
        match self.get(key.as_bytes()) {
            Some(entry) => self.remove(&entry),
            None => self.raise_version(key),
        }
    }

    #[inline]
    fn version(&self, hash: u64) -> &AtomicU32 {
        &self.versions[hash as usize % VERSIONS]
    }

    fn raise_version(&self, key: &Key) {
        self.version(self.hasher.hash_one(key.as_bytes())).fetch_add(1, Release);
    }

    fn lock(&self, key: &Key) -> MutexGuard<'_, ()> {
        self.writers[key.fingerprint() as usize % self.writers.len()].lock()
    }

    /// Removes each entry for which `is_unwanted` is true.
    pub fn remove_if(&self, is_unwanted: impl Fn(&Entry) -> bool) {
        self.entries.iter().filter(|(_, it)| is_unwanted(it)).for_each(|(_, it)| self.remove(&it));
    }

    /// Makes room in the indexes for the keys that are hot from now on.
    pub fn empty_indexes(&self) {
        for index in self.indexes.iter() {
            let buckets = index.lock().take();
            drop(buckets);
        }
    }

    /// The number of entries and their weight in bytes, after moka's pending evictions.
    pub fn usage(&self) -> (u64, u64) {
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }
}
