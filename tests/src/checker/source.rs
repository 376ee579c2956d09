//! The keys of a run, and the origin behind them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use levee_simulator::checks::{History, Load};
use levee_testkit::{Origin, OriginError};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tower_levee::CachePolicy;

/// Even keys are typed values, and odd ones are HTTP paths.
pub(super) const KEYS: u32 = 40;

/// Only these keys have tags and are purged by name. The rest live to meet their TTL.
pub(super) const PURGED_KEYS: u32 = 28;

pub(super) const TAGS: u32 = 16;

/// What all instances of a run share.
#[derive(Debug)]
pub(super) struct Run {
    pub seed: u64,
    started: Instant,
    loads: AtomicU64,
    history: Mutex<History>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        Self { seed, started: Instant::now(), loads: AtomicU64::new(0), history: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no panic while recording")
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    /// The `index`th of this run's sequences of random numbers for one purpose.
    pub fn rng(&self, purpose: u8, index: u64) -> StdRng {
        let mut seed = [purpose; 32];
        seed[..16].copy_from_slice([self.seed.to_le_bytes(), index.to_le_bytes()].as_flattened());
        StdRng::from_seed(seed)
    }
}

/// The origin as one instance reaches it. Its data changes all the time: no two loads are alike.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub run: Arc<Run>,
    pub instance: usize,
    /// Counts the loads that run at once.
    pub gauge: Origin,
}

impl Source {
    /// Gives the load's number and policy, or fails one time in fifty.
    pub async fn load(self, key: u32) -> Result<(u64, CachePolicy), OriginError> {
        let (number, began) = (self.run.loads.fetch_add(1, Relaxed), self.run.now());
        let mut rng = self.run.rng(b'l', number);
        let millis = if rng.random_ratio(1, 20) { 40 } else { rng.random_range(0..6) };
        self.gauge.set_delay(Duration::from_millis(millis));
        self.gauge.call().await?;
        if rng.random_ratio(1, 50) {
            return Err(OriginError);
        }

        // One tag is known only when the load has ended.
        let tags = match key {
            ..PURGED_KEYS => vec![key % TAGS, rng.random_range(0..TAGS)],
            _ => Vec::new(),
        };
        let ttl = Duration::from_millis([100, 400, 3000][rng.random_range(0..3)]);
        let policy = CachePolicy::new().ttl(ttl).tags(tags.iter().map(u32::to_string));
        let (policy, stale_window) = match rng.random_range(0..4) {
            0 => (policy.stale_while_revalidate(ttl), ttl),
            1 => (policy.stale_if_error(ttl), ttl),
            _ => (policy, Duration::ZERO),
        };
        let (instance, ended) = (self.instance, self.run.now());
        let load = Load { instance, key, tags, began, ended, ttl, stale_window, ..Load::default() };
        self.run.history().loads.insert(number, load);
        Ok((number, policy))
    }
}
