//! Builds the engine's types, so that a change to a constructor touches only this file.

use std::sync::Arc;
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key, Lifetime, Start, Tag};
use crate::runtime::Time;

/// Every entry is loaded at this time, and is fresh for [`LIFE`].
pub const LOADED_AT: Time = Time(0);
pub const LIFE: Duration = Duration::from_secs(100);

/// The subject of every key, and so a tag of every entry.
pub const TAG: Tag = Tag([1; 16]);

pub fn key() -> Key {
    Key::new(b"key", TAG)
}

/// An entry under [`key`], told apart from others by its `id`.
pub fn entry(id: u64) -> Arc<Entry> {
    build(key(), id, 0, 0, Duration::ZERO)
}

/// An entry whose load began when the ledger was at `position`.
pub fn entry_since(position: u64) -> Arc<Entry> {
    build(key(), 0, 0, position, Duration::ZERO)
}

/// An entry that may be served stale.
pub fn entry_with_window() -> Arc<Entry> {
    build(key(), 0, 0, 0, LIFE)
}

/// An entry with a value of `size` bytes, under another key.
pub fn other_entry(key: &[u8], size: usize) -> Arc<Entry> {
    build(Key::new(key, TAG), 0, size, 0, Duration::ZERO)
}

fn build(key: Key, id: u64, size: usize, since: u64, window: Duration) -> Arc<Entry> {
    let meta = EntryMeta {
        loaded_at: LOADED_AT,
        id,
        tags: key.implicit_tags().into_iter().collect(),
        lifetime: Lifetime { fresh: LIFE, stale_while_revalidate: window, ..Lifetime::default() },
        load_time: Duration::ZERO,
    };
    let start = Start { position: since, time: LOADED_AT };
    Entry::new(key, Arc::new(()), size, meta, start, &Config::default())
}

/// Runs `work` on `shared` in another of loom's threads.
pub fn spawn<S: 'static, T: 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> Thread<T> {
    let shared = shared.clone();
    Thread(thread::spawn(move || work(&shared)))
}

#[must_use]
pub struct Thread<T>(JoinHandle<T>);

impl<T> Thread<T> {
    pub fn join(self) -> T {
        self.0.join().unwrap()
    }
}
