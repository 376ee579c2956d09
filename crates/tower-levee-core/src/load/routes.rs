//! Routes, among which the origin's slots are shared.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

/// Past this many routes, a layer's new ones all count as one.
const MOST_ROUTES: usize = 1024;

/// A full table is searched for routes to forget once in this many requests for a new one.
const SWEEP_INTERVAL: u64 = 256;

/// This many successful responses that cannot be stored show that a route is never stored.
const ENOUGH_UNSTORED: u32 = 3;

const HAS_STORED: u32 = u32::MAX;

/// A read that finds nothing in Redis adds this to its route's score, and any other takes one off. So the
/// score rises while over a quarter of reads find nothing.
const EMPTY_READ: u8 = 3;
const OFTEN_EMPTY: u8 = 32;

/// What a request says of its route.
#[derive(Clone, Copy, Default)]
pub struct RouteName<'a> {
    /// Tells apart the routes of one layer.
    pub path: &'a str,
    /// The layer's own origin limit.
    pub limit: Option<&'a Arc<LayerLimit>>,
}

/// The most loads that one layer may run at once.
pub struct LayerLimit {
    most: usize,
    /// Changed only under the lock of the instance's slots.
    running: AtomicUsize,
}

pub(crate) struct Route {
    id: u64,
    limit: Option<Arc<LayerLimit>>,
    /// How many successful responses could not be stored, or [`HAS_STORED`].
    unstored: AtomicU32,
    /// See [`EMPTY_READ`].
    empty_reads: AtomicU8,
}

#[derive(Default)]
pub(crate) struct Routes(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By a hash of the layer and the path.
    routes: HashMap<u64, Arc<Route>>,
    /// How often a route was asked for that the table did not have.
    misses: u64,
}

impl LayerLimit {
    /// Panics if `most` is zero.
    #[track_caller]
    pub fn new(most: usize) -> Arc<Self> {
        assert!(most > 0, "`max_loads` must be at least 1");
        Arc::new(Self { most, running: AtomicUsize::new(0) })
    }

    /// How many more loads it may start.
    pub(super) fn free(&self) -> usize {
        self.most - self.running.load(Relaxed)
    }

    pub(super) fn add(&self, loads: usize) {
        self.running.fetch_add(loads, Relaxed);
    }

    pub(super) fn remove(&self, loads: usize) {
        self.running.fetch_sub(loads, Relaxed);
    }
}

impl Routes {
    pub fn get(&self, layer: &str, name: RouteName<'_>) -> Arc<Route> {
        let Table { routes, misses } = &mut *self.0.lock();
        // Each route keeps its limit alive, so no other limit can have that address.
        let limit = name.limit.map(Arc::as_ptr);
        let mut hash = routes.hasher().hash_one((layer, limit, name.path));
        if let Some(route) = routes.get(&hash) {
            return route.clone();
        }
        *misses += 1;
        if routes.len() >= MOST_ROUTES && misses.is_multiple_of(SWEEP_INTERVAL) {
            // A crawler's wrong guesses must not crowd out the real routes.
            routes.retain(|_, it| Arc::strong_count(it) > 1 || it.unstored.load(Relaxed) > 0);
        }
        let mut unstored = 0;
        if routes.len() >= MOST_ROUTES {
            (hash, unstored) = (routes.hasher().hash_one((layer, limit)), HAS_STORED);
        }
        let route = Route {
            id: *misses,
            limit: name.limit.cloned(),
            unstored: unstored.into(),
            empty_reads: 0.into(),
        };
        routes.entry(hash).or_insert_with(|| Arc::new(route)).clone()
    }
}

impl Route {
    /// Routes are numbered in the order in which they were first seen.
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn limit(&self) -> Option<&Arc<LayerLimit>> {
        self.limit.as_ref()
    }

    /// An entry of this route has been made, here or elsewhere. So it stays within the limit.
    pub fn note_stored(&self) {
        if self.unstored.load(Relaxed) != HAS_STORED {
            self.unstored.store(HAS_STORED, Relaxed);
        }
    }

    /// Counts a read of Redis for a key that memory lacks.
    pub fn note_read(&self, is_empty: bool) {
        let score = self.empty_reads.load(Relaxed);
        let new = if is_empty {
            (score + EMPTY_READ).min(2 * OFTEN_EMPTY)
        } else {
            score.saturating_sub(1)
        };
        // Every request of the route reads this line, so it is written only if it changes.
        if new != score {
            self.empty_reads.store(new, Relaxed);
        }
    }

    /// Whether Redis so often lacks its keys that asking for the lease need not wait for the read.
    pub fn is_often_empty(&self) -> bool {
        self.empty_reads.load(Relaxed) >= OFTEN_EMPTY
    }

    pub(super) fn note_unstored(&self) {
        let count = |seen| (seen < ENOUGH_UNSTORED).then(|| seen + 1);
        let _ = self.unstored.fetch_update(Relaxed, Relaxed, count);
    }

    /// Whether the cache has nothing to offer it, so that its requests are as free as a bypass.
    pub(super) fn is_never_stored(&self) -> bool {
        self.unstored.load(Relaxed) == ENOUGH_UNSTORED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_bounded_and_keeps_the_routes_that_it_knows_something_of() {
        let routes = Routes::default();
        let get = |path: &str| routes.get("http", RouteName { path, limit: None });
        (0..ENOUGH_UNSTORED).for_each(|_| get("poll").note_unstored());
        (0..10 * MOST_ROUTES).for_each(|guess| drop(get(&guess.to_string())));
        assert!(routes.0.lock().routes.len() <= MOST_ROUTES + 1);
        assert!(get("poll").is_never_stored());

        get("poll").note_stored();
        get("poll").note_unstored();
        assert!(!get("poll").is_never_stored());
    }
}
