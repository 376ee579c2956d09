//! Single-flight: of the requests for one key, one does the work and the rest get its outcome.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::model::{Digest, Key};

type Table<T> = Arc<Mutex<HashMap<Digest, Vec<oneshot::Sender<T>>>>>;

pub(crate) struct Flights<T>(Table<T>);

pub(crate) enum Role<T: Clone> {
    Leader(Flight<T>),
    /// Gets an error if the leader goes away, and should then join again.
    Waiter(oneshot::Receiver<T>),
}

/// A leader's hold on its key. Dropping it sends the waiters back to join again.
pub(crate) struct Flight<T: Clone> {
    table: Option<Table<T>>,
    key: Digest,
}

impl<T: Clone> Flights<T> {
    pub fn new() -> Self {
        Self(Table::default())
    }

    /// The first request for a key leads its flight, and later ones wait for it.
    pub fn join(&self, key: &Key) -> Role<T> {
        match self.0.lock().entry(*key.digest()) {
            Entry::Vacant(vacant) => {
                vacant.insert(Vec::new());
                Role::Leader(Flight { table: Some(self.0.clone()), key: *key.digest() })
            }
            Entry::Occupied(mut flight) => {
                let waiters = flight.get_mut();
                if waiters.len() == waiters.capacity() {
                    // Callers who hung up must not pile up behind a slow load.
                    waiters.retain(|waiter| !waiter.is_closed());
                    waiters.reserve(waiters.len());
                }
                let (waiter, outcome) = oneshot::channel();
                waiters.push(waiter);
                Role::Waiter(outcome)
            }
        }
    }
}

impl<T: Clone> Flight<T> {
    /// Gives `outcome` to every waiter, and back. The next request for the key starts a new flight.
    pub fn land(mut self, outcome: T) -> T {
        for waiter in self.end() {
            let _ = waiter.send(outcome.clone());
        }
        outcome
    }

    fn end(&mut self) -> Vec<oneshot::Sender<T>> {
        self.table.take().and_then(|table| table.lock().remove(&self.key)).unwrap_or_default()
    }
}

impl<T: Clone> Drop for Flight<T> {
    fn drop(&mut self) {
        self.end();
    }
}
