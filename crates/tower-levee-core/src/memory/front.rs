//! A small index of hot entries that one thread uses alone.
//!
//! Threads that get one key from moka all write to that entry's cache lines. Through a front they
//! only read them.

use std::any::Any;
use std::sync::Arc;

use crate::entry::Entry;

/// The slots among which a key may be.
const WAYS: usize = 2;

const MOST_SLOTS: usize = 1 << 15;

/// The hits after which a slot has earned its scratch space, and the most that it is credited.
const HOT: u8 = 4;

pub(super) struct Front {
    /// Empty until the first entry is offered.
    slots: Box<[Slot]>,
    slot_count: usize,
    scratch_budget: usize,
    scratch_left: usize,
}

#[derive(Default)]
pub(super) struct Slot {
    entry: Option<Arc<Entry>>,
    scratch: Option<Box<dyn Any + Send>>,
    /// The bits of the hash that did not choose the slot.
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

impl Front {
    /// Half of `budget`, in bytes, goes to the slots and the rest to scratch space.
    pub fn new(budget: usize) -> Self {
        let slot_count = 1 << (budget / 2 / size_of::<Slot>()).clamp(WAYS, MOST_SLOTS).ilog2();
        let scratch_budget = budget.saturating_sub(slot_count * size_of::<Slot>());
        Self { slots: Box::default(), slot_count, scratch_budget, scratch_left: scratch_budget }
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<usize> {
        let first = self.first_slot(hash);
        let is_current = |entry: &Arc<Entry>| !entry.is_retired() && entry.key.as_bytes() == key;
        let ways = self.slots.get(first..first + WAYS)?;
        let way = ways.iter().position(|slot| {
            slot.check == check(hash) && slot.entry.as_ref().is_some_and(is_current)
        });
        Some(first + way?)
    }

    /// Counts a hit on the slot that [`find`](Self::find) gave.
    #[inline]
    pub fn open(&mut self, slot: usize) -> Option<(&Arc<Entry>, Option<Scratch<'_>>)> {
        let Slot { entry, scratch, scratch_size, credit, .. } = &mut self.slots[slot];
        *credit = HOT.min(*credit + 1);
        let scratch = Scratch { value: scratch, size: scratch_size, left: &mut self.scratch_left };
        Some((entry.as_ref()?, (*credit == HOT).then_some(scratch)))
    }

    /// Takes `entry` in if a slot has no credit left. A hot key outlasts a few cold ones.
    pub fn offer(&mut self, hash: u64, entry: &Arc<Entry>) {
        if self.slots.is_empty() {
            self.slots = (0..self.slot_count).map(|_| Slot::default()).collect();
        }
        let first = self.first_slot(hash);
        let worth = |slot: &Slot| {
            slot.entry.as_ref().filter(|entry| !entry.is_retired()).map(|_| slot.credit)
        };
        let Some(slot) = self.slots[first..first + WAYS].iter_mut().min_by_key(|slot| worth(slot))
        else {
            return;
        };
        if worth(slot) > Some(0) {
            slot.credit -= 1;
        } else {
            self.scratch_left += usize::from(slot.scratch_size);
            *slot = Slot { entry: Some(entry.clone()), check: check(hash), ..Slot::default() };
        }
    }

    /// Empties the front. The caller drops the slots, outside the lock.
    pub fn take(&mut self) -> Box<[Slot]> {
        self.scratch_left = self.scratch_budget;
        std::mem::take(&mut self.slots)
    }

    #[inline]
    fn first_slot(&self, hash: u64) -> usize {
        (hash as usize).wrapping_mul(WAYS) & (self.slot_count - 1)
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
