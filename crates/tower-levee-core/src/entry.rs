//! An entry as this instance holds it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use crate::clock::{AtomicTime, Time};
use crate::config::Config;
use crate::key::Key;
use crate::ledger::Ledger;
use crate::lifetime::{Lifetime, XFetch, backoff, renewal_lead};
use crate::tag::{Tag, Token};

/// A front end's value. The engine never looks inside.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

pub(crate) type Tags = SmallVec<[Tag; 2]>;
pub(crate) type Tokens = SmallVec<[Token; 2]>;

/// What an entry costs beyond its key, tags and value: this struct, moka's bookkeeping and the
/// allocator's. The `footprint` scenario of `measure` compares it with resident memory.
const OVERHEAD: usize = 848;

/// What every copy of an entry has in common, in memory and in Redis.
#[derive(Clone, Debug, PartialEq)]
#[repr(C)]
pub(crate) struct Facts {
    /// When the load ended.
    pub born: Time,
    /// Random, and new with each load.
    pub id: u64,
    /// The key's implicit tags, then those that the load named.
    pub tags: Tags,
    pub lifetime: Lifetime,
    pub load_time: Duration,
}

/// Whether an entry can answer a request by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Fresh,
    /// Inside its stale-while-revalidate window.
    Stale,
    /// Past its life or its memory TTL. It can still be renewed or stand in for a failed load.
    Lapsed,
}

/// Background work that a hit has taken on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Upkeep {
    /// The memory TTL is about to end.
    Renew,
    /// The entry's life is about to end.
    Refresh,
}

/// What a hit reads comes first, on as few cache lines as can be.
#[repr(C)]
pub(crate) struct Entry {
    /// It has left moka, and a front that still has it must look again.
    retired: AtomicBool,
    failures: AtomicU32,
    pub key: Key,
    pub value: AnyValue,
    /// No invalidation up to this ledger position concerns the entry.
    checked: AtomicU64,
    fresh_until: Time,
    trusted_until: AtomicTime,
    renew_at: AtomicTime,
    refresh_at: AtomicTime,
    pub facts: Facts,
    /// The tokens of `facts.tags`, once Redis has given them.
    pub tokens: OnceLock<Tokens>,
    pub weight: u32,
}

impl Entry {
    /// `since` is the ledger position at which the load or read began.
    pub fn new(
        key: Key,
        value: AnyValue,
        size: usize,
        facts: Facts,
        since: u64,
        config: &Config,
    ) -> Self {
        let fresh_until = facts.born + facts.lifetime.fresh;
        let weight =
            OVERHEAD + key.as_bytes().len() + size + facts.tags.len() * size_of::<(Tag, Token)>();
        Self {
            refresh_at: AtomicTime::new(fresh_until - xfetch(&facts, config).horizon()),
            key,
            value,
            facts,
            tokens: OnceLock::new(),
            weight: weight.try_into().unwrap_or(u32::MAX),
            fresh_until,
            trusted_until: AtomicTime::new(Time::NEVER),
            renew_at: AtomicTime::new(Time::NEVER),
            checked: AtomicU64::new(since),
            failures: AtomicU32::new(0),
            retired: AtomicBool::new(false),
        }
    }

    /// Starts the memory TTL anew: the entry was current at `known_at`.
    pub fn trust(&self, known_at: Time, config: &Config) {
        let Some(memory_ttl) = config.memory_ttl else {
            return;
        };
        let until = known_at + memory_ttl;
        self.trusted_until.set(until);
        // Where the life ends first, the refresh does the renewing.
        let outlives = self.fresh_until > until;
        let lead = renewal_lead(memory_ttl, self.facts.load_time);
        self.renew_at.set(if outlives { until - lead } else { Time::NEVER });
    }

    /// Whether no invalidation that this instance knows of has ended the entry.
    #[inline]
    pub fn holds(&self, ledger: &Ledger) -> bool {
        self.held_at(ledger.position(), ledger)
    }

    /// Whether a request that arrived at this ledger position may have the entry.
    #[inline]
    pub fn held_at(&self, position: u64, ledger: &Ledger) -> bool {
        self.checked.load(Relaxed) >= position || self.check(position, ledger)
    }

    fn check(&self, position: u64, ledger: &Ledger) -> bool {
        let holds = !ledger.names_any(&self.facts.tags, self.checked.load(Relaxed));
        if holds {
            self.checked.fetch_max(position, Relaxed);
        }
        holds
    }

    #[inline]
    pub fn standing(&self, now: Time) -> Standing {
        if now >= self.trusted_until.get() {
            Standing::Lapsed
        } else if now < self.fresh_until {
            Standing::Fresh
        } else if self.may_revalidate_later(now) {
            Standing::Stale
        } else {
            Standing::Lapsed
        }
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        now < self.fresh_until
    }

    /// Whether stale-while-revalidate is granted and has not run out.
    pub fn may_revalidate_later(&self, now: Time) -> bool {
        self.within(self.facts.lifetime.stale_while_revalidate, now)
    }

    /// Whether stale-if-error is granted and has not run out.
    pub fn may_stand_in(&self, now: Time) -> bool {
        self.within(self.facts.lifetime.stale_if_error, now)
    }

    fn within(&self, window: Duration, now: Time) -> bool {
        !window.is_zero() && now < self.fresh_until + window
    }

    /// How much longer Redis should keep the entry.
    pub fn retention_left(&self, now: Time) -> Duration {
        self.facts.born + self.facts.lifetime.retention() - now
    }

    /// The upkeep that a hit at `now` must start. Only one hit gets it, until it is given back.
    #[inline]
    pub fn claim_upkeep(&self, now: Time, config: &Config) -> Option<Upkeep> {
        if now >= self.refresh_at.get()
            && xfetch(&self.facts, config).fires(self.fresh_until - now, rand::random())
            && self.refresh_at.claim(now)
        {
            return Some(Upkeep::Refresh);
        }
        (now >= self.renew_at.get() && self.renew_at.claim(now)).then_some(Upkeep::Renew)
    }

    /// Lets a later hit try the upkeep again, each time after a longer pause.
    pub fn give_back(&self, upkeep: Upkeep, now: Time) {
        let failures = self.failures.fetch_add(1, Relaxed);
        let pause =
            backoff(Duration::from_millis(100), Duration::from_secs(5), failures, rand::random());
        match upkeep {
            Upkeep::Renew => self.renew_at.set(now + pause),
            Upkeep::Refresh => self.refresh_at.set(now + pause),
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }
}

fn xfetch(facts: &Facts, config: &Config) -> XFetch {
    XFetch { life: facts.lifetime.fresh, load_time: facts.load_time, beta: config.beta }
}
