//! How the commands on a connection fare. A heartbeat can succeed while reads, stores or purges fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::advice::Adviser;
use crate::config::Config;
use crate::remote::Fault;
use crate::runtime::Time;
use crate::telemetry::{Counter, contain_panic};

/// One slow moment fails every command in flight, so timeouts count only if they go on this long.
const LONGEST_HICCUP: Duration = Duration::from_secs(1);

/// A command that is not tried again for this long no longer counts as failing.
const MEMORY: Duration = Duration::from_secs(15);

/// What a command is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    Purge,
    Read,
    /// Leases too, since a load without one is not stored.
    Store,
    /// Heartbeats, acknowledgements and the like, whose failures the breaker deals with.
    Fleet,
    /// Freeing memory, which may fail without harm.
    Chore,
}

pub(super) struct Monitor {
    /// Only commands that have failed lately are listed.
    failing: Mutex<BTreeMap<(Work, &'static str), Failures>>,
    is_any_failing: AtomicBool,
    unfit: watch::Sender<Option<Fault>>,
    adviser: Arc<Adviser>,
    config: Arc<Config>,
}

struct Failures {
    /// A bit for each of the last four attempts, set if it failed.
    recent: u8,
    first: Time,
    last: Time,
    fault: Fault,
}

impl Monitor {
    pub fn new(adviser: Arc<Adviser>, config: Arc<Config>) -> Self {
        let (failing, is_any_failing, unfit) = Default::default();
        Self { failing, is_any_failing, unfit, adviser, config }
    }

    pub fn adviser(&self) -> &Adviser {
        &self.adviser
    }

    /// Notes how one command ended.
    pub fn note(&self, work: Work, command: &'static str, fault: Option<&Fault>) {
        if let Some(fault) = fault {
            contain_panic(|| tracing::debug!(%fault, "a Redis command failed"));
            self.config.telemetry.add(Counter::RedisErrors, 1);
            self.adviser.advise_on(fault);
        } else if !self.is_any_failing.load(Relaxed) {
            return;
        }
        let (now, mut failing) = (self.config.clock.unmoved(), self.failing.lock());
        failing.retain(|_, failures| failures.recent != 0 && now - failures.last < MEMORY);
        if let Some(fault) = fault {
            let new = || Failures { recent: 0, first: now, last: now, fault: fault.clone() };
            let failures = failing.entry((work, command)).or_insert_with(new);
            (failures.last, failures.fault) = (now, fault.clone());
        }
        if let Some(failures) = failing.get_mut(&(work, command)) {
            failures.recent = (failures.recent << 1 | u8::from(fault.is_some())) & 0b1111;
        }
        self.is_any_failing.store(!failing.is_empty(), Relaxed);
    }

    /// What keeps failing, with its cause and its remedy.
    pub fn trouble(&self) -> Option<Fault> {
        let now = self.config.clock.unmoved();
        self.failing.lock().iter().find_map(|(&(work, _), failures)| {
            let what = match work {
                Work::Purge => "purges",
                Work::Read => "reads",
                Work::Store => "stores",
                Work::Fleet | Work::Chore => return None,
            };
            let Failures { recent, first, last, fault } = failures;
            let is_lasting = fault.was_answered() || *last - *first >= LONGEST_HICCUP;
            (is_lasting && recent.count_ones() >= 3 && now - *last < MEMORY).then(|| {
                let trouble = Fault::refused(format!("{what} keep failing: {fault}"));
                trouble.with_remedy(self.adviser.remedy(fault))
            })
        })
    }

    /// A reply has shown that this connection cannot work, though a new one may.
    pub fn give_up(&self, fault: &Fault) {
        self.unfit.send_replace(Some(fault.clone()));
    }

    pub async fn given_up(&self) -> Fault {
        let _ = self.unfit.subscribe().wait_for(Option::is_some).await;
        self.unfit.borrow().clone().unwrap_or_else(Fault::unexpected)
    }
}
