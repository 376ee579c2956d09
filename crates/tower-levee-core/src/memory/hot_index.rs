//! A small index of hot entries that one thread uses alone.
//!
//! Threads that get one key from moka all write to that entry's cache lines. Through an index of
//! their own, they only read them.

use std::any::Any;
use std::sync::Arc;

use super::allowance::Allowance;
use crate::model::{Entry, allocation};

/// A key may be in any bucket of one set.
const WAYS: usize = 2;

const MOST_SETS: usize = 1 << 14;

/// Each hit credits a bucket, up to this limit. At the limit its entry is hot, and gets scratch space.
const HOT: u8 = 4;

/// It has no sets until the first entry is offered.
#[derive(Default)]
pub(super) struct HotIndex(Box<[Set]>);

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Set([Bucket; WAYS]);

#[derive(Default)]
pub(super) struct Bucket {
    entry: Option<Arc<Entry>>,
    scratch: Option<Box<Charged<dyn Any + Send>>>,
    /// The bits of the hash that did not choose the set.
    check: u32,
    credit: u8,
}

/// A value, and the bytes of the allowance that it has taken.
struct Charged<T: ?Sized> {
    size: usize,
    value: T,
}

/// Room beside a hot entry for something that a front end derives from it for one thread.
pub(crate) struct Scratch<'a> {
    kept: &'a mut Option<Box<Charged<dyn Any + Send>>>,
    allowance: &'a Allowance,
}

impl HotIndex {
    #[inline]
    pub fn find(&mut self, hash: u64, key: &[u8]) -> Option<&mut Bucket> {
        let is_current = |entry: &Arc<Entry>| entry.is_current_for(key);
        self.set(hash)?.iter_mut().find(|bucket| {
            bucket.check == check(hash) && bucket.entry.as_ref().is_some_and(is_current)
        })
    }

    /// Takes `entry` in if one of its buckets has no credit left, and otherwise takes a credit
    /// away. So a hot key outlasts a few cold ones.
    pub fn offer(&mut self, hash: u64, entry: &Arc<Entry>, allowance: &Allowance) {
        if self.0.is_empty() {
            let sets = (allowance.for_one_index() / size_of::<Set>()).clamp(1, MOST_SETS);
            self.0 = (0..1 << sets.ilog2()).map(|_| Set::default()).collect();
        }
        let credit_of = |bucket: &Bucket| {
            bucket.entry.as_ref().filter(|entry| !entry.is_retired()).map(|_| bucket.credit)
        };
        let ways = self.set(hash).into_iter().flatten();
        let Some(bucket) = ways.min_by_key(|bucket| credit_of(bucket)) else { return };
        if credit_of(bucket) > Some(0) {
            bucket.credit -= 1;
        } else {
            bucket.clear(allowance);
            (bucket.entry, bucket.check) = (Some(entry.clone()), check(hash));
        }
    }

    /// Drops the index, and gives back what its scratch space has taken.
    pub fn release(self, allowance: &Allowance) {
        self.0.into_iter().flat_map(|set| set.0).for_each(|mut bucket| bucket.clear(allowance));
    }

    #[inline]
    fn set(&mut self, hash: u64) -> Option<&mut [Bucket; WAYS]> {
        let mask = self.0.len().wrapping_sub(1);
        self.0.get_mut(hash as usize & mask).map(|set| &mut set.0)
    }
}

#[inline]
fn check(hash: u64) -> u32 {
    (hash >> 32) as u32
}

impl Bucket {
    /// Counts a hit.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        allowance: &'a Allowance,
    ) -> Option<(&'a Arc<Entry>, Option<Scratch<'a>>)> {
        let is_hot = self.credit + 1 >= HOT;
        // A hit that writes nothing leaves the cache line clean.
        if self.credit < HOT {
            self.credit += 1;
        }
        // One that has lost credit to other keys still has its scratch space.
        let has_scratch = is_hot || self.scratch.is_some();
        let scratch = Scratch { kept: &mut self.scratch, allowance };
        Some((self.entry.as_ref()?, has_scratch.then_some(scratch)))
    }

    fn clear(&mut self, allowance: &Allowance) {
        if let Some(kept) = std::mem::take(self).scratch {
            allowance.give_back(kept.size);
        }
    }
}

impl<'a> Scratch<'a> {
    /// What is here, or else what `make` gives, unless the allowance is used up.
    #[inline]
    pub fn get_or_make<T: Any + Send>(
        self,
        make: impl FnOnce() -> (T, usize),
    ) -> Option<&'a mut T> {
        if self.kept.is_none() && self.allowance.has_room() {
            let (value, size) = make();
            let size = size + allocation(size_of::<Charged<T>>());
            self.allowance.take(size);
            *self.kept = Some(Box::new(Charged { size, value }));
        }
        self.kept.as_mut()?.value.downcast_mut()
    }
}
