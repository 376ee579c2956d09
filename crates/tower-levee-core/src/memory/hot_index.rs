//! A small index of hot entries that one thread uses alone.
//!
//! Threads that get one key from moka all write to that entry's cache lines. Through an index of
//! their own, they only read them.

use std::any::Any;
use std::sync::Arc;

use crate::model::Entry;

/// A key may be in either of two neighbouring buckets.
const WAYS: usize = 2;

const MOST_BUCKETS: usize = 1 << 15;

/// Each hit credits a bucket, up to this limit. At the limit its entry is hot, and gets scratch space.
const HOT: u8 = 4;

pub(super) struct HotIndex {
    /// Empty until the first entry is offered.
    buckets: Box<[Bucket]>,
    bucket_count: usize,
    scratch_budget: usize,
    scratch_left: usize,
}

#[derive(Default)]
pub(super) struct Bucket {
    entry: Option<Arc<Entry>>,
    scratch: Option<Box<dyn Any + Send>>,
    /// The bits of the hash that did not choose the bucket.
    check: u32,
    scratch_size: u16,
    credit: u8,
}

/// Room beside a hot entry for something that a front end derives from it for one thread.
pub(crate) struct Scratch<'a> {
    value: &'a mut Option<Box<dyn Any + Send>>,
    size: &'a mut u16,
    left: &'a mut usize,
}

impl HotIndex {
    /// Half of `budget`, in bytes, goes to the buckets and the rest to scratch space.
    pub fn new(budget: usize) -> Self {
        let bucket_count =
            1 << (budget / 2 / size_of::<Bucket>()).clamp(WAYS, MOST_BUCKETS).ilog2();
        let scratch_budget = budget.saturating_sub(bucket_count * size_of::<Bucket>());
        Self { buckets: Box::default(), bucket_count, scratch_budget, scratch_left: scratch_budget }
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<usize> {
        let first = self.first_bucket(hash);
        let is_current = |entry: &Arc<Entry>| !entry.is_retired() && entry.key().as_bytes() == key;
        let ways = self.buckets.get(first..first + WAYS)?;
        let way = ways.iter().position(|bucket| {
            bucket.check == check(hash) && bucket.entry.as_ref().is_some_and(is_current)
        });
        Some(first + way?)
    }

    /// Counts a hit on the bucket that [`find`](Self::find) gave.
    #[inline]
    pub fn open(&mut self, bucket: usize) -> Option<(&Arc<Entry>, Option<Scratch<'_>>)> {
        let Bucket { entry, scratch, scratch_size, credit, .. } = &mut self.buckets[bucket];
        *credit = HOT.min(*credit + 1);
        let scratch = Scratch { value: scratch, size: scratch_size, left: &mut self.scratch_left };
        Some((entry.as_ref()?, (*credit == HOT).then_some(scratch)))
    }

    /// Takes `entry` in if one of its buckets has no credit left, and otherwise takes a credit
    /// away. So a hot key outlasts a few cold ones.
    pub fn offer(&mut self, hash: u64, entry: &Arc<Entry>) {
        if self.buckets.is_empty() {
            self.buckets = (0..self.bucket_count).map(|_| Bucket::default()).collect();
        }
        let first = self.first_bucket(hash);
        let credit_of = |bucket: &Bucket| {
            bucket.entry.as_ref().filter(|entry| !entry.is_retired()).map(|_| bucket.credit)
        };
        let Some(bucket) =
            self.buckets[first..first + WAYS].iter_mut().min_by_key(|bucket| credit_of(bucket))
        else {
            return;
        };
        if credit_of(bucket) > Some(0) {
            bucket.credit -= 1;
        } else {
            self.scratch_left += usize::from(bucket.scratch_size);
            *bucket =
                Bucket { entry: Some(entry.clone()), check: check(hash), ..Bucket::default() };
        }
    }

    /// Empties the index. The caller drops the buckets, outside the lock.
    pub fn take(&mut self) -> Box<[Bucket]> {
        self.scratch_left = self.scratch_budget;
        std::mem::take(&mut self.buckets)
    }

    #[inline]
    fn first_bucket(&self, hash: u64) -> usize {
        (hash as usize).wrapping_mul(WAYS) & (self.bucket_count - 1)
    }
}

#[inline]
fn check(hash: u64) -> u32 {
    (hash >> 32) as u32
}

impl<'a> Scratch<'a> {
    /// What is here, or else what `make` gives if its `size` in bytes fits the budget.
    #[inline]
    pub fn get_or_make<T: Any + Send>(
        self,
        size: usize,
        make: impl FnOnce() -> T,
    ) -> Option<&'a mut T> {
        if self.value.is_none() {
            let charged = u16::try_from(size).ok()?;
            *self.left = self.left.checked_sub(size)?;
            *self.size = charged;
            *self.value = Some(Box::new(make()));
        }
        self.value.as_mut()?.downcast_mut()
    }
}
