//! What all parts of a run share: its plan, its clock, its dice and its records.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::plan::Plan;
use crate::checks::{Counts, Findings, Harm, History, Rule, Trouble};
use crate::random::{Random, ms};

/// What a fleet gets to recover from any trouble: time to notice it, for a pause of a second before
/// the next attempt to connect, and for the replay. A lease that was left behind runs out sooner.
const RECOVERY: Duration = ms(3000);

pub(super) struct Run {
    pub plan: Plan,
    began: Instant,
    last_time: Mutex<Duration>,
    origin_slow_until: Mutex<Duration>,
    random: Mutex<Random>,
    history: Mutex<History>,
    events: Mutex<Counts<&'static str>>,
    findings: Mutex<Findings>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self {
            plan: Plan::draw(&mut random),
            began: Instant::now(),
            last_time: Mutex::default(),
            origin_slow_until: Mutex::default(),
            random: Mutex::new(random),
            history: Mutex::default(),
            events: Mutex::default(),
            findings: Mutex::default(),
        }
    }

    /// Virtual time moves in milliseconds, and much can happen in one. So each call adds a
    /// nanosecond, and the history shows which of any two events came first.
    pub fn now(&self) -> Duration {
        let mut last = self.last_time.lock();
        *last = self.began.elapsed().max(*last + Duration::from_nanos(1));
        *last
    }

    pub fn random(&self) -> MutexGuard<'_, Random> {
        self.random.lock()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn count(&self, event: &'static str, times: u64) {
        self.events.lock().add(event, times);
    }

    /// See [`Findings::require`].
    pub fn require(&self, rule: Rule, holds: bool, evidence: impl FnOnce() -> String) {
        self.findings.lock().require(rule, holds, || format!("{} at {:?}", evidence(), self.now()));
    }

    /// Records a trouble that begins now and lasts for `length`.
    pub fn trouble(
        &self,
        name: &'static str,
        instance: Option<usize>,
        harm: Harm,
        length: Duration,
    ) {
        let began = self.now();
        let mended = began + length + RECOVERY;
        self.history().troubles.push(Trouble { name, instance, harm, began, mended });
    }

    /// From now on an instance may have dropped all its memory.
    pub fn may_lose_memory(&self) {
        let now = self.now();
        self.history().first_memory_loss.get_or_insert(now);
    }

    /// Makes every load slow that begins within `length` from now.
    pub fn slow_origin_for(&self, length: Duration) {
        *self.origin_slow_until.lock() = self.now() + length;
    }

    pub fn is_origin_slow(&self) -> bool {
        self.began.elapsed() < *self.origin_slow_until.lock()
    }

    pub fn time_until_mended(&self) -> Duration {
        let mended = self.history().troubles.iter().map(|trouble| trouble.mended).max();
        mended.unwrap_or_default().saturating_sub(self.now())
    }

    pub fn take_records(&self) -> (History, Counts<&'static str>, Findings) {
        use std::mem::take;
        (take(&mut self.history()), take(&mut self.events.lock()), take(&mut self.findings.lock()))
    }
}
