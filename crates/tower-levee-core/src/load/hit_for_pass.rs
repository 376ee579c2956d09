//! Marks the keys whose last load could not be shared. Their requests gain nothing by queueing for
//! a flight or a lease, so for a while they load in parallel, each with an origin slot.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::invalidation::Ledger;
use crate::model::{Key, Start, Tag};
use crate::runtime::Time;

const CELLS: usize = 4096;
const MARK_LIFE: Duration = Duration::from_secs(10);

/// A key that loses its cell to another queues once more.
pub(crate) struct HitForPass {
    cells: Box<[Mutex<Option<Box<Mark>>>]>,
    ledger: Arc<Ledger>,
}

struct Mark {
    fingerprint: u64,
    until: Time,
    /// An invalidation of one of these after `position` ends the mark, as it would an entry.
    tags: Vec<Tag>,
    position: u64,
}

impl HitForPass {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self { cells: (0..CELLS).map(|_| Mutex::default()).collect(), ledger }
    }

    /// Marks a key whose load began at `start`, and named these `tags`.
    pub fn mark(&self, key: &Key, tags: &[Tag], start: Start, now: Time) {
        // Extend the mark by the load time, so that it cannot expire while the next load runs.
        let until = now + (now - start.time) + MARK_LIFE;
        let (fingerprint, tags) = (key.fingerprint(), [&key.implicit_tags(), tags].concat());
        *self.cell(key) =
            Some(Box::new(Mark { fingerprint, until, tags, position: start.position }));
    }

    pub fn is_marked(&self, key: &Key, now: impl FnOnce() -> Time) -> bool {
        self.cell(key).as_ref().is_some_and(|mark| {
            mark.fingerprint == key.fingerprint()
                && now() < mark.until
                && !self.ledger.has_changed_since(&mark.tags, mark.position)
        })
    }

    pub fn unmark(&self, key: &Key) {
        self.cell(key).take_if(|mark| mark.fingerprint == key.fingerprint());
    }

    fn cell(&self, key: &Key) -> MutexGuard<'_, Option<Box<Mark>>> {
        self.cells[key.fingerprint() as usize % CELLS].lock()
    }
}
