//! An entry as this instance holds it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::freshness::Trust;
use super::key::Key;
use super::lifetime::{Lifetime, XFetch, backoff, reload_lead, visit_interval};
use super::tag::{Tag, Tags, Token, Tokens};
use crate::config::Config;
use crate::runtime::{AtomicTime, Time};

/// A front end's value. The engine never looks inside.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// What an entry costs beyond its key, tags and value: this struct, moka's bookkeeping and the
/// allocator's. The `footprint` scenario of `measure` compares it with resident memory.
const OVERHEAD: usize = 864;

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
    /// Reading the entry in Redis keeps it from being evicted there, and finds any newer one.
    Visit,
    /// Redis is away and the memory TTL is about to end, so the copy must be loaded again.
    Reload,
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
    fresh_until: AtomicTime,
    visit_at: AtomicTime,
    refresh_at: AtomicTime,
    meta: EntryMeta,
    /// No purge that had returned by then concerns the entry.
    known_at: AtomicTime,
    /// One memory TTL after its load or read began.
    trusted_offline_until: Time,
    reload_at: AtomicTime,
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
            fresh_until: AtomicTime::new(fresh_until),
            visit_at: AtomicTime::new(Time::NEVER),
            refresh_at: AtomicTime::new(fresh_until - xfetch(&meta, config).horizon()),
            meta,
            known_at: AtomicTime::new(start.time),
            trusted_offline_until: start.time + config.membership(),
            reload_at: AtomicTime::new(Time::NEVER),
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
        self.fresh_until.get()
    }

    /// Whether a soft purge has ended its freshness.
    pub fn is_expired_early(&self) -> bool {
        self.fresh_until() < self.meta.loaded_at + self.meta.lifetime.fresh
    }

    /// Ends its freshness at `time`, and so starts its stale windows. Returns false if it has none.
    pub fn expire(&self, time: Time) -> bool {
        let Lifetime { stale_while_revalidate, stale_if_error, .. } = self.meta.lifetime;
        if self.fresh_until.lower_to(time) {
            self.refresh_at.lower_to(time);
        }
        !stale_while_revalidate.is_zero() || !stale_if_error.is_zero()
    }

    /// Whether instances that read the entry would refresh it about now by themselves.
    pub fn is_near_its_end(&self, now: Time, config: &Config) -> bool {
        self.fresh_until() - now <= xfetch(&self.meta, config).horizon()
    }

    /// Whether a refresh that reads this entry, and wants its own to live for `wanted`, must load it
    /// anew. As with any refresh, that is never in the first half of its life.
    pub fn ends_too_soon(
        &self,
        wanted: Duration,
        now: Time,
        trust: Trust,
        config: &Config,
    ) -> bool {
        let lapses_soon = |memory_ttl: Duration| self.lapses_at(trust) - now <= memory_ttl / 2;
        self.fresh_until() - now <= wanted.min(self.meta.lifetime.fresh / 2)
            || !trust.is_connected && config.memory_ttl.is_some_and(lapses_soon)
    }

    /// When it can no longer be served as fresh without word from Redis.
    fn lapses_at(&self, trust: Trust) -> Time {
        trust.confirmed_until.max(self.trusted_offline_until)
    }

    /// For an entry that is kept out of Redis, where a visit would find nothing and load it again.
    pub fn never_visit(&self) {
        self.visit_at.set(Time::NEVER);
    }

    pub fn known_at(&self) -> Time {
        self.known_at.get()
    }

    pub fn trusted_offline_until(&self) -> Time {
        self.trusted_offline_until
    }

    /// Whether it comes from a later load than `other`.
    pub fn replaces(&self, other: &EntryMeta) -> bool {
        self.meta.id != other.id && self.meta.loaded_at > other.loaded_at
    }

    /// How much longer Redis should keep the entry.
    pub fn retention_left(&self, now: Time) -> Duration {
        self.meta.loaded_at + self.meta.lifetime.retention() - now
    }

    /// Notes that the entry was current at `time`, and when its next upkeep may begin.
    pub fn confirm(&self, time: Time, config: &Config) {
        self.known_at.set(time.max(self.known_at()));
        let interval = visit_interval(self.meta.lifetime.fresh, config.membership());
        self.visit_at.set(time.max(self.meta.loaded_at) + interval);
        self.reload_at.set(time);
    }

    /// The upkeep that a hit at `now` must start. Only one hit gets it.
    #[inline]
    pub fn claim_upkeep(&self, now: Time, trust: Trust, config: &Config) -> Option<Upkeep> {
        if now >= self.refresh_at.get()
            && xfetch(&self.meta, config).fires(self.fresh_until() - now, config.random.draw())
            && self.refresh_at.claim(now)
        {
            return Some(Upkeep::Refresh);
        }
        if trust.is_connected {
            (now >= self.visit_at.get() && self.visit_at.claim(now)).then_some(Upkeep::Visit)
        } else {
            self.claim_reload(now, trust, config.memory_ttl?)
        }
    }

    /// Claims the refresh without a draw, if it could be due within as long again as its window is.
    pub fn claim_early(&self, now: Time, config: &Config) -> bool {
        let window = xfetch(&self.meta, config).horizon();
        let is_past_half = self.fresh_until() - now <= self.meta.lifetime.fresh / 2;
        is_past_half && self.refresh_at.claim(now + window)
    }

    fn claim_reload(&self, now: Time, trust: Trust, memory_ttl: Duration) -> Option<Upkeep> {
        let lapses_at = self.lapses_at(trust);
        // An entry whose life ends first is refreshed anyway.
        let is_due = lapses_at < self.fresh_until()
            && now + reload_lead(memory_ttl, self.meta.load_time) >= lapses_at;
        (is_due && self.reload_at.claim(now)).then_some(Upkeep::Reload)
    }

    /// Lets a later hit claim the upkeep again, each time after a longer pause.
    pub fn retry_later(&self, upkeep: Upkeep, now: Time, config: &Config) {
        let failures = self.failed_upkeeps.fetch_add(1, Relaxed);
        let due = now + backoff(FIRST_RETRY, LAST_RETRY, failures, config.random.draw());
        match upkeep {
            Upkeep::Visit => self.visit_at.set(due),
            Upkeep::Reload => self.reload_at.set(due),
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
