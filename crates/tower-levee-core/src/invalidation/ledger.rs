//! This instance's record of recent purges.
//!
//! A purge does not look for entries. It takes the next position in the ledger. An entry is purged
//! if one of its tags has a position later than the one at which its load or read began. So a purge
//! costs the same however many entries it ends, and it reaches loads in flight, whose tags nobody
//! knows yet.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Entry, Tag};

/// Cells in the filter that spares most checks the lock.
const CELLS: usize = 4096;

/// The ledger remembers at least this many tags, and at most twice as many.
const REMEMBERED: usize = 50_000;

pub(crate) struct Ledger {
    position: AtomicU64,
    /// The last position of any tag that falls into each cell.
    filter: Box<[AtomicU64]>,
    exact: Mutex<Exact>,
}

/// The last position of each tag, by its fingerprint, in two generations.
#[derive(Default)]
struct Exact {
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    /// No position in `older` is later than this.
    older_until: u64,
    /// Any tag may have been invalidated as late as this.
    forgotten_until: u64,
}

impl Ledger {
    pub fn new() -> Self {
        let filter = (0..CELLS).map(|_| AtomicU64::new(0)).collect();
        Self { position: AtomicU64::new(0), filter, exact: Mutex::default() }
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position.load(SeqCst)
    }

    /// Ends everything with one of these tags whose load or read has begun.
    pub fn record(&self, tags: &[Tag]) {
        let mut exact = self.exact.lock();
        let position = self.position() + 1;
        for &tag in tags {
            exact.insert(tag, position);
            self.cell(tag).store(position, SeqCst);
        }
        // Last, so that whoever sees this position also sees its tags.
        self.position.store(position, SeqCst);
    }

    /// Whether a purge that this instance knows of has ended `entry`.
    #[inline]
    pub fn has_purged(&self, entry: &Entry) -> bool {
        self.had_purged(entry, self.position())
    }

    /// Whether `entry` is ruled out for a request that arrived at `position`. That request may
    /// still have an entry that was purged after its arrival.
    #[inline]
    pub fn had_purged(&self, entry: &Entry, position: u64) -> bool {
        entry.checked().load(Relaxed) < position && self.check(entry, position)
    }

    fn check(&self, entry: &Entry, position: u64) -> bool {
        let is_purged = self.has_any_since(&entry.meta().tags, entry.checked().load(Relaxed));
        if !is_purged {
            entry.checked().fetch_max(position, Relaxed);
        }
        is_purged
    }

    /// Whether one of `tags` may have been invalidated after the position `since`.
    pub fn has_any_since(&self, tags: &[Tag], since: u64) -> bool {
        tags.iter()
            .any(|&tag| self.cell(tag).load(SeqCst) > since && self.exact.lock().last(tag) > since)
    }

    fn cell(&self, tag: Tag) -> &AtomicU64 {
        &self.filter[tag.fingerprint() as usize % CELLS]
    }
}

impl Exact {
    fn insert(&mut self, tag: Tag, position: u64) {
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
            self.forgotten_until = std::mem::replace(&mut self.older_until, position);
        }
        self.recent.insert(tag.fingerprint(), position);
    }

    fn last(&self, tag: Tag) -> u64 {
        let tag = tag.fingerprint();
        *self.recent.get(&tag).or_else(|| self.older.get(&tag)).unwrap_or(&self.forgotten_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_others(ledger: &Ledger, count: usize) {
        (1..=count as u128).for_each(|n| ledger.record(&[Tag(n.to_le_bytes())]));
    }

    #[test]
    fn an_invalidation_ends_only_what_began_before_it() {
        let (ledger, tag) = (Ledger::new(), Tag::named("a"));
        let before = ledger.position();
        ledger.record(&[tag]);
        assert!(ledger.has_any_since(&[Tag::named("b"), tag], before));
        assert!(!ledger.has_any_since(&[tag], ledger.position()));
    }

    #[test]
    fn other_tags_in_the_same_cell_end_nothing() {
        let ledger = Ledger::new();
        record_others(&ledger, REMEMBERED);
        assert!(!ledger.has_any_since(&[Tag::named("a")], 0));
    }

    #[test]
    fn a_forgotten_invalidation_still_counts() {
        let (ledger, tag) = (Ledger::new(), Tag::named("a"));
        ledger.record(&[tag]);
        record_others(&ledger, 3 * REMEMBERED);
        assert!(ledger.has_any_since(&[tag], 0));
        let exact = ledger.exact.lock();
        assert!(exact.recent.len() + exact.older.len() <= 2 * REMEMBERED);
    }
}
