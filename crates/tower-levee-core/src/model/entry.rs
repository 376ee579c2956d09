//! An entry as this instance holds it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::freshness::Trust;
use super::key::Key;
use super::lifetime::{Lifetime, XFetch, backoff, reload_lead, visit_interval};
use super::span::{PackedLifetime, Span};
use super::tag::{Tag, Tags, Token, Tokens};
use super::weight::{allocation, arc_allocation};
use crate::config::Config;
use crate::runtime::{AtomicTime, Time};

/// A front end's value. The engine never looks inside.
pub type AnyValue = Arc<dyn Any + Send + Sync>;

/// What moka allocates for an entry: six small objects, and its share of the hash table. The
/// `footprint` scenarios of `measure` compare weights with resident memory.
const IN_MOKA: usize = 312;

/// The shortest and the longest pause before upkeep that failed is tried again.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// What every copy of an entry has in common, in memory and in Redis.
#[derive(Clone, Debug, PartialEq)]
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
    failed_upkeeps: AtomicU16,
    weight: u32,
    key: Key,
    value: AnyValue,
    /// No purge up to this position in the ledger concerns the entry.
    checked: AtomicU64,
    fresh_until: AtomicTime,
    visit_at: AtomicTime,
    refresh_at: AtomicTime,
    loaded_at: Time,
    /// No purge that had returned by then concerns the entry.
    known_at: AtomicTime,
    /// One memory TTL after its load or read began.
    trusted_offline_until: Time,
    reload_at: AtomicTime,
    id: u64,
    lifetime: PackedLifetime,
    load_time: Span,
    named_tags: Box<[Tag]>,
    /// The tokens of its tags, once Redis has given them.
    tokens: OnceLock<Tokens>,
}

impl Entry {
    /// `size` is what `value` holds outside its `Arc`, in bytes.
    pub fn new(
        key: Key,
        value: AnyValue,
        size: usize,
        meta: EntryMeta,
        start: Start,
        config: &Config,
    ) -> Arc<Self> {
        let (lifetime, load_time) = (PackedLifetime::new(meta.lifetime), Span::new(meta.load_time));
        let life = lifetime.get().fresh;
        let fresh_until = meta.loaded_at + life;
        let xfetch = XFetch { life, load_time: load_time.get(), beta: config.beta };
        let named_tags: Box<[_]> =
            meta.tags.get(key.implicit_tags().len()..).unwrap_or_default().into();
        // The tokens of the implicit tags alone are inline.
        let spilled_tokens = if named_tags.is_empty() { 0 } else { meta.tags.len() };
        let weight = IN_MOKA
            + arc_allocation(size_of::<Self>())
            + key.weight()
            + arc_allocation(size_of_val(&*value))
            + allocation(size)
            + allocation(size_of_val(&*named_tags))
            + allocation(spilled_tokens * size_of::<Token>());
        let entry = Arc::new(Self {
            retired: AtomicBool::new(false),
            failed_upkeeps: AtomicU16::new(0),
            weight: weight.try_into().unwrap_or(u32::MAX),
            key,
            value,
            checked: AtomicU64::new(start.position),
            fresh_until: AtomicTime::new(fresh_until),
            visit_at: AtomicTime::new(Time::NEVER),
            refresh_at: AtomicTime::new(fresh_until - xfetch.horizon()),
            loaded_at: meta.loaded_at,
            known_at: AtomicTime::new(start.time),
            trusted_offline_until: start.time + config.membership(),
            reload_at: AtomicTime::new(Time::NEVER),
            id: meta.id,
            lifetime,
            load_time,
            named_tags,
            tokens: OnceLock::new(),
        });
        entry.confirm(start.time, config);
        entry
    }

    #[inline]
    pub fn key(&self) -> &Key {
        &self.key
    }

    #[inline]
    pub fn value(&self) -> &AnyValue {
        &self.value
    }

    /// A copy of what the accessors below give, for the entry's form in Redis.
    pub fn meta(&self) -> EntryMeta {
        EntryMeta {
            loaded_at: self.loaded_at,
            id: self.id,
            tags: self.tags(),
            lifetime: self.lifetime(),
            load_time: self.load_time(),
        }
    }

    #[inline]
    pub fn loaded_at(&self) -> Time {
        self.loaded_at
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// The key's implicit tags, then those that its load named.
    pub fn tags(&self) -> Tags {
        self.each_tag().collect()
    }

    /// The same without allocating.
    pub fn each_tag(&self) -> impl Iterator<Item = Tag> {
        self.key.implicit_tags().into_iter().chain(self.named_tags.iter().copied())
    }

    /// The tags that its load named.
    pub fn named_tags(&self) -> &[Tag] {
        &self.named_tags
    }

    #[inline]
    pub fn lifetime(&self) -> Lifetime {
        self.lifetime.get()
    }

    pub fn load_time(&self) -> Duration {
        self.load_time.get()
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
        self.fresh_until() < self.loaded_at + self.lifetime().fresh
    }

    /// Ends its freshness at `time`, and so starts its stale windows. Returns false if it has none.
    pub fn expire(&self, time: Time) -> bool {
        let Lifetime { stale_while_revalidate, stale_if_error, .. } = self.lifetime();
        if self.fresh_until.lower_to(time) {
            self.refresh_at.lower_to(time);
        }
        !stale_while_revalidate.is_zero() || !stale_if_error.is_zero()
    }

    /// Whether instances that read the entry would refresh it about now by themselves.
    pub fn is_near_its_end(&self, now: Time, config: &Config) -> bool {
        self.fresh_until() - now <= self.xfetch(config).horizon()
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
        self.fresh_until() - now <= wanted.min(self.lifetime().fresh / 2)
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
        self.id != other.id && self.loaded_at > other.loaded_at
    }

    /// How much longer Redis should keep the entry.
    pub fn retention_left(&self, now: Time) -> Duration {
        self.loaded_at + self.lifetime().retention() - now
    }

    /// Notes that the entry was current at `time`, and when its next upkeep may begin.
    pub fn confirm(&self, time: Time, config: &Config) {
        self.known_at.set(time.max(self.known_at()));
        let interval = visit_interval(self.lifetime().fresh, config.membership());
        self.visit_at.set(time.max(self.loaded_at) + interval);
        self.reload_at.set(time);
    }

    /// The upkeep that a hit at `now` must start. Only one hit gets it.
    #[inline]
    pub fn claim_upkeep(&self, now: Time, trust: Trust, config: &Config) -> Option<Upkeep> {
        let is_quiet =
            trust.is_connected && now < self.visit_at.get() && now < self.refresh_at.get();
        if is_quiet { None } else { self.claim_what_is_due(now, trust, config) }
    }

    fn claim_what_is_due(&self, now: Time, trust: Trust, config: &Config) -> Option<Upkeep> {
        if now >= self.refresh_at.get()
            && self.xfetch(config).fires(self.fresh_until() - now, config.random.draw())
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
        let window = self.xfetch(config).horizon();
        let is_past_half = self.fresh_until() - now <= self.lifetime().fresh / 2;
        is_past_half && self.refresh_at.claim(now + window)
    }

    fn claim_reload(&self, now: Time, trust: Trust, memory_ttl: Duration) -> Option<Upkeep> {
        let lapses_at = self.lapses_at(trust);
        // An entry whose life ends first is refreshed anyway.
        let is_due = lapses_at < self.fresh_until()
            && now + reload_lead(memory_ttl, self.load_time()) >= lapses_at;
        (is_due && self.reload_at.claim(now)).then_some(Upkeep::Reload)
    }

    /// Lets a later hit claim the upkeep again, each time after a longer pause.
    pub fn retry_later(&self, upkeep: Upkeep, now: Time, config: &Config) {
        let failures = self.failed_upkeeps.fetch_add(1, Relaxed);
        let due = now + backoff(FIRST_RETRY, LAST_RETRY, failures.into(), config.random.draw());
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

    /// Whether memory may give it for `key`.
    #[inline]
    pub fn is_current_for(&self, key: &[u8]) -> bool {
        !self.is_retired() && self.key.as_bytes() == key
    }

    fn xfetch(&self, config: &Config) -> XFetch {
        XFetch { life: self.lifetime().fresh, load_time: self.load_time(), beta: config.beta }
    }
}
