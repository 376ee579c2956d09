//! A thread's index may hold an entry that moka no longer has. It must not serve that entry.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::memory::Memory;
use crate::model::Entry;
use crate::runtime::stripe;
use crate::support::{entry, key, other_entry, spawn};

/// Large enough that a few small entries do not empty the indexes.
const CAPACITY: u64 = 64 << 10;

const OLD: u64 = 1;
const NEW: u64 = 2;

fn memory_with(entry: &Arc<Entry>) -> Arc<Memory> {
    let memory = Memory::new(CAPACITY);
    memory.insert(entry, |_| true);
    Arc::new(memory)
}

/// The id of the entry that this thread is served. The visit also puts it in the thread's index.
fn served(memory: &Memory) -> Option<u64> {
    memory.visit(key().as_bytes(), |entry, _, _| Some(entry.id()))
}

/// The id of the entry in moka.
fn resident(memory: &Memory) -> Option<u64> {
    memory.get(key().as_bytes()).map(|entry| entry.id())
}

/// Runs `write` on the old entry, which this thread has indexed, while another thread indexes it
/// too. Once `write` has returned, both must be served the id that it gave.
fn assert_served_after(write: impl FnOnce(&Memory) -> Option<u64>) {
    let (memory, is_written) = (memory_with(&entry(OLD)), Arc::new(AtomicBool::new(false)));
    assert_eq!(served(&memory), Some(OLD));
    let reader = spawn(&memory, {
        let is_written = is_written.clone();
        move |memory| {
            stripe::move_to_next();
            served(memory);
            is_written.load(Acquire).then(|| served(memory))
        }
    });

    let expected = write(&memory);
    is_written.store(true, Release);
    assert_eq!(served(&memory), expected, "the writer's index is out of date");
    if let Some(served) = reader.join() {
        assert_eq!(served, expected, "the reader's index is out of date");
    }
    stripe::move_to_next();
    assert_eq!(served(&memory), expected, "the reader has left its index out of date");
}

pub fn no_index_serves_an_entry_after_insert_has_replaced_it() {
    assert_served_after(|memory| {
        memory.insert(&entry(NEW), |_| true);
        Some(NEW)
    });
}

pub fn no_index_serves_an_entry_after_its_removal() {
    assert_served_after(|memory| {
        memory.remove_key(&key());
        None
    });
}

pub fn no_index_keeps_an_entry_after_a_large_insert_evicts_it() {
    assert_served_after(|memory| {
        memory.insert(&other_entry(b"large", CAPACITY as usize), |_| true);
        // The old entry stays if the reader used it last.
        resident(memory)
    });
}

/// Hits in an index do not reach moka, so reads of other keys make a hot entry the next to go.
pub fn no_index_serves_an_entry_that_was_evicted_and_then_replaced() {
    let (memory, small) = (memory_with(&entry(OLD)), other_entry(b"small", 0));
    // Just enough to fill moka, which gets all but a 64th of the capacity. Weights go in steps.
    let room = CAPACITY / 64 * 63 - u64::from(entry(OLD).weight() + small.weight()) - 32;
    let large = other_entry(b"large", room as usize);
    memory.insert(&large, |_| true);
    assert_eq!(served(&memory), Some(OLD));

    memory.get(large.key().as_bytes());
    memory.insert(&small, |_| true);
    memory.usage();
    assert_eq!(resident(&memory), None);
    memory.insert(&entry(NEW), |_| true);
    assert_eq!(served(&memory), Some(NEW));
}

pub fn threads_that_share_an_index_never_get_a_replaced_entry() {
    let memory = memory_with(&entry(OLD));
    let reader = spawn(&memory, served);

    memory.insert(&entry(NEW), |_| true);
    assert_eq!(served(&memory), Some(NEW));
    reader.join();
    assert_eq!(served(&memory), Some(NEW));
}

pub fn inserts_at_the_same_time_retire_all_but_the_resident() {
    let entries = [1, 2, 3].map(entry);
    let memory = memory_with(&entries[0]);
    let second = entries[1].clone();
    let writer = spawn(&memory, move |memory| memory.insert(&second, |_| true));

    memory.insert(&entries[2], |_| true);
    writer.join();
    let current = entries.iter().filter(|entry| !entry.is_retired());
    let current: Vec<_> = current.map(|entry| Some(entry.id())).collect();
    assert_eq!(current, [resident(&memory)]);
}

pub fn an_insert_that_may_not_replace_never_does() {
    let memory = Arc::new(Memory::new(CAPACITY));
    let slow_read = spawn(&memory, |memory| memory.insert(&entry(OLD), |_| false));

    memory.insert(&entry(NEW), |_| true);
    slow_read.join();
    assert_eq!(served(&memory), Some(NEW));
}

pub fn removing_an_entry_spares_the_one_that_takes_its_place() {
    let old = entry(OLD);
    let memory = memory_with(&old);
    let writer = spawn(&memory, |memory| memory.insert(&entry(NEW), |_| true));

    memory.remove(&old);
    writer.join();
    assert!(old.is_retired());
    assert_eq!(resident(&memory), Some(NEW));
}
