//! Samples of recent requests, whose cost and size do not grow with the traffic.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::model::Key;

/// Each second, this many events are all taken, as many again at half the rate, and so on.
const TAKEN_AT_EACH_RATE: u32 = 256;

/// Counts are kept for the current window of this many seconds, and for the one before it.
const SECONDS_PER_WINDOW: u32 = 60;

/// 2⁶⁴ divided by the golden ratio. Its multiples are spread evenly, and fall in step with no
/// pattern of requests.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

const SETS: usize = 32;
const WAYS: usize = 4;

/// A key can hold a request's body, and a sample keeps its keys alive.
const LONGEST_KEY: usize = 4096;

const MOST_ROUTES: usize = 128;
const LONGEST_ROUTE: usize = 128;

/// Takes a share of the events that it is offered into a table `T`, each with the number of events
/// that it stands for.
pub(super) struct Recent<T> {
    /// An event is taken if its mixed number is at most this.
    threshold: AtomicU64,
    windows: Box<Mutex<Windows<T>>>,
}

#[derive(Default)]
struct Windows<T> {
    current: T,
    previous: T,
    taken_this_second: u32,
    seconds: u32,
}

impl<T: Default> Recent<T> {
    pub fn new() -> Self {
        Self { threshold: AtomicU64::new(u64::MAX), windows: Box::default() }
    }

    /// `number` is the event's own on a counter that has been raised anyway, so an event that is
    /// not taken costs a multiplication and a comparison.
    #[inline]
    pub fn offer(&self, number: u64, add: impl FnOnce(&mut T, u64)) {
        let threshold = self.threshold.load(Relaxed);
        if number.wrapping_mul(GOLDEN) <= threshold {
            self.take(threshold, add);
        }
    }

    /// No request waits for the table.
    #[cold]
    #[inline(never)]
    fn take(&self, threshold: u64, add: impl FnOnce(&mut T, u64)) {
        let Some(mut windows) = self.windows.try_lock() else { return };
        add(&mut windows.current, 1 << threshold.leading_zeros().min(32));
        windows.taken_this_second += 1;
        if windows.taken_this_second.is_multiple_of(TAKEN_AT_EACH_RATE) {
            self.threshold.store(self.threshold.load(Relaxed) / 2, Relaxed);
        }
    }

    /// A second has passed.
    pub fn tick(&self) {
        let mut windows = self.windows.lock();
        if std::mem::take(&mut windows.taken_this_second) >= TAKEN_AT_EACH_RATE {
            self.threshold.store(u64::MAX, Relaxed);
        }
        windows.seconds = (windows.seconds + 1) % SECONDS_PER_WINDOW;
        if windows.seconds == 0 {
            windows.previous = std::mem::take(&mut windows.current);
        }
    }

    /// Shows `read` the table of each window.
    pub fn read(&self, read: impl FnMut(&T)) {
        let windows = self.windows.lock();
        [&windows.previous, &windows.current].into_iter().for_each(read);
    }
}

impl Recent<KeyCounts> {
    /// Each key with its count, once for each window that has it.
    pub fn keys(&self) -> Vec<(Key, u64)> {
        let mut keys = Vec::new();
        self.read(|table| keys.extend(table.iter().map(|(key, count)| (key.clone(), count))));
        keys
    }
}

/// The most frequent keys. Adding to it never allocates.
#[derive(Default)]
pub(super) struct KeyCounts([[(Option<Key>, u64); WAYS]; SETS]);

impl KeyCounts {
    /// A key without a place wears down the least count of its set, and takes that place once nothing
    /// is left of it. So a frequent key outlasts any number of rare ones, and no count is too high.
    pub fn add(&mut self, key: &Key, weight: u64) {
        let set = &mut self.0[key.fingerprint() as usize % SETS];
        if let Some((_, count)) = set.iter_mut().find(|(known, _)| known.as_ref() == Some(key)) {
            *count += weight;
        } else if let Some(least) = set.iter_mut().min_by_key(|(_, count)| *count) {
            if least.1 > weight {
                least.1 -= weight;
            } else if key.as_bytes().len() <= LONGEST_KEY {
                *least = (Some(key.clone()), weight);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, u64)> {
        self.0.iter().flatten().filter_map(|(key, count)| Some((key.as_ref()?, *count)))
    }
}

/// For each route, how often each reason for not caching applied.
#[derive(Default)]
pub(super) struct RouteCounts(BTreeMap<String, BTreeMap<usize, u64>>);

impl RouteCounts {
    pub fn add(&mut self, route: &str, reason: usize, weight: u64) {
        let has_room = self.0.len() < MOST_ROUTES && route.len() <= LONGEST_ROUTE;
        let route = if has_room || self.0.contains_key(route) { route } else { "other" };
        let reasons = match self.0.get_mut(route) {
            Some(reasons) => reasons,
            None => self.0.entry(route.to_owned()).or_default(),
        };
        *reasons.entry(reason).or_default() += weight;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, usize, u64)> {
        self.0.iter().flat_map(|(route, reasons)| {
            reasons.iter().map(move |(&reason, &count)| (route.as_str(), reason, count))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Tag;

    fn key(number: u64) -> Key {
        Key::new(&number.to_le_bytes(), Tag::NAMESPACE)
    }

    fn count_of(sample: &Recent<KeyCounts>, wanted: &Key) -> u64 {
        sample.keys().iter().filter(|(key, _)| key == wanted).map(|(_, count)| count).sum()
    }

    #[test]
    fn few_events_of_a_flood_are_taken_and_they_show_its_frequent_keys() {
        let (sample, mut taken) = (Recent::<KeyCounts>::new(), 0);
        for number in 0..1_000_000 {
            // A period that is a power of two would hide a key from a sample of every nth event.
            let chosen = if number % 4 == 1 { 0 } else { number };
            sample.offer(number, |table, weight| {
                taken += 1;
                table.add(&key(chosen), weight);
            });
        }
        assert!(taken < 4000, "{taken}");
        let count = count_of(&sample, &key(0));
        assert!((200_000..300_000).contains(&count), "{count}");
    }

    #[test]
    fn light_traffic_is_counted_exactly_and_forgotten_after_two_windows() {
        let sample = Recent::<KeyCounts>::new();
        (0..100).for_each(|number| sample.offer(number, |table, it| table.add(&key(7), it)));
        (1..2 * SECONDS_PER_WINDOW).for_each(|_| sample.tick());
        assert_eq!(count_of(&sample, &key(7)), 100);
        sample.tick();
        assert_eq!(count_of(&sample, &key(7)), 0);
    }

    #[test]
    fn routes_past_the_bound_are_counted_together() {
        let mut counts = RouteCounts::default();
        (0..1000).for_each(|route| counts.add(&route.to_string(), 0, 1));
        assert_eq!(counts.iter().count(), MOST_ROUTES + 1);
        assert_eq!(counts.iter().map(|(.., count)| count).sum::<u64>(), 1000);
    }
}
