//! An entry as this instance holds it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::key::Key;
use super::lifetime::{Lifetime, XFetch, backoff, renewal_lead};
use super::tag::{Tag, Tags, Token, Tokens};
use crate::config::Config;
use crate::runtime::{AtomicTime, Time};

/// A front end's value. The engine never looks inside.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// What an entry costs beyond its key, tags and value: this struct, moka's bookkeeping and the
/// allocator's. The `footprint` scenario of `measure` compares it with resident memory.
const OVERHEAD: usize = 848;

/// The shortest and the longest pause before upkeep that failed is tried again.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// What every copy of an entry has in common, in memory and in Redis.
#[derive(Clone, Debug, PartialEq)]
#[repr(C)]
pub(crate) struct EntryMeta {
    /// When the load ended.
    pub loaded_at: Time,
    /// Random, and new with each load.
    pub id: u64,
    /// The key's implicit tags, then those that the load named.
    pub tags: Tags,
    pub lifetime: Lifetime,
    pub load_time: Duration,
}

/// The moment at which a load or a read began.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    /// A purge after this position in the ledger has overtaken it.
    pub position: u64,
    pub time: Time,
}

/// Background work that a hit has taken on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Upkeep {
    /// The memory TTL is about to end, so Redis must confirm the copy.
    Renew,
    /// The entry's life is about to end, so it must be loaded again.
    Refresh,
}

/// The fields that a hit reads come first, so that they share as few cache lines as can be.
#[repr(C)]
pub(crate) struct Entry {
    /// It has been replaced or removed, and a hot index that still has it must look again.
    retired: AtomicBool,
    failed_upkeeps: AtomicU32,
    key: Key,
    value: AnyValue,
    /// No purge up to this position in the ledger concerns the entry.
    checked: AtomicU64,
    fresh_until: Time,
    confirmed_until: AtomicTime,
    renew_at: AtomicTime,
    refresh_at: AtomicTime,
    meta: EntryMeta,
    /// The tokens of its tags, once Redis has given them.
    tokens: OnceLock<Tokens>,
    weight: u32,
}

impl Entry {
    pub fn new(
        key: Key,
        value: AnyValue,
        size: usize,
        meta: EntryMeta,
        start: Start,
        config: &Config,
    ) -> Arc<Self> {
        let fresh_until = meta.loaded_at + meta.lifetime.fresh;
        let for_tags = meta.tags.len() * size_of::<(Tag, Token)>();
        let weight = OVERHEAD + key.as_bytes().len() + size + for_tags;
        let entry = Self {
            retired: AtomicBool::new(false),
            failed_upkeeps: AtomicU32::new(0),
            key,
            value,
            checked: AtomicU64::new(start.position),
            fresh_until,
            confirmed_until: AtomicTime::new(Time::NEVER),
            renew_at: AtomicTime::new(Time::NEVER),
            refresh_at: AtomicTime::new(fresh_until - xfetch(&meta, config).horizon()),
            meta,
            tokens: OnceLock::new(),
            weight: weight.try_into().unwrap_or(u32::MAX),
        };
        entry.confirm(start.time, config);
        Arc::new(entry)
    }

    #[inline]
    pub fn key(&self) -> &Key {
        &self.key
    }

    #[inline]
    pub fn value(&self) -> &AnyValue {
        &self.value
    }

    #[inline]
    pub fn meta(&self) -> &EntryMeta {
        &self.meta
    }

    /// The tags that its load named.
    pub fn named_tags(&self) -> &[Tag] {
        &self.meta.tags[self.key.implicit_tags().len()..]
    }

    pub fn tokens(&self) -> &OnceLock<Tokens> {
        &self.tokens
    }

    /// What it costs in memory, in bytes.
    pub fn weight(&self) -> u32 {
        self.weight
    }

    #[inline]
    pub fn checked(&self) -> &AtomicU64 {
        &self.checked
    }

    #[inline]
    pub fn fresh_until(&self) -> Time {
        self.fresh_until
    }

    /// The end of its memory TTL.
    #[inline]
    pub fn confirmed_until(&self) -> Time {
        self.confirmed_until.get()
    }

    /// Whether it comes from a later load than `other`.
    pub fn replaces(&self, other: &EntryMeta) -> bool {
        self.meta.id != other.id && self.meta.loaded_at > other.loaded_at
    }

    /// How much longer Redis should keep the entry.
    pub fn retention_left(&self, now: Time) -> Duration {
        self.meta.loaded_at + self.meta.lifetime.retention() - now
    }

    /// Starts the memory TTL anew, because the entry is known to have been current at `time`.
    pub fn confirm(&self, time: Time, config: &Config) {
        let Some(memory_ttl) = config.memory_ttl else { return };
        let until = time + memory_ttl;
        self.confirmed_until.set(until);
        // An entry whose life ends first needs no renewal, since it will be refreshed.
        let needs_renewal = self.fresh_until > until;
        let lead = renewal_lead(memory_ttl, self.meta.load_time);
        self.renew_at.set(if needs_renewal { until - lead } else { Time::NEVER });
    }

    /// The upkeep that a hit at `now` must start. Only one hit gets it.
    #[inline]
    pub fn claim_upkeep(&self, now: Time, config: &Config) -> Option<Upkeep> {
        if now >= self.refresh_at.get()
            && xfetch(&self.meta, config).fires(self.fresh_until - now, config.random.draw())
            && self.refresh_at.claim(now)
        {
            return Some(Upkeep::Refresh);
        }
        (now >= self.renew_at.get() && self.renew_at.claim(now)).then_some(Upkeep::Renew)
    }

    /// Lets a later hit claim the upkeep again, each time after a longer pause.
    pub fn retry_later(&self, upkeep: Upkeep, now: Time, config: &Config) {
        let failures = self.failed_upkeeps.fetch_add(1, Relaxed);
        let due = now + backoff(FIRST_RETRY, LAST_RETRY, failures, config.random.draw());
        match upkeep {
            Upkeep::Renew => self.renew_at.set(due),
            Upkeep::Refresh => self.refresh_at.set(due),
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

fn xfetch(meta: &EntryMeta, config: &Config) -> XFetch {
    XFetch { life: meta.lifetime.fresh, load_time: meta.load_time, beta: config.beta }
}
