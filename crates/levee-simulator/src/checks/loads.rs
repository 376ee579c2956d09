//! The rules about when the origin is called, and when a request may fail: P1, P2 and P6.
//!
//! They need a history that has every load and every trouble.

use std::collections::BTreeMap;
use std::time::Duration;

use super::findings::{Findings, Rule};
use super::history::{Answer, Caller, History, Load, NEVER, Product, Read};
use crate::random::ms;

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// The most that can pass between two steps of one request that is not waiting for a load. It is
/// the longest wait for an origin slot, and some round trips.
const LONGEST_PAUSE: Duration = ms(1500);

/// Events within one millisecond happen at one instant, as far as the engine's timers can tell.
const INSTANT: Duration = ms(1);

/// What the rules need to know of the fleet.
#[derive(Clone, Copy, Debug)]
pub struct Fleet {
    /// The origin limit of each instance.
    pub max_loads: usize,
    /// The longest round trip to Redis while there is no trouble.
    pub round_trip: Duration,
    /// No purge names a key from this one up, so only those keys show what a calm fleet loads.
    /// Their TTLs are many round trips long.
    pub first_spared_key: u32,
}

/// Checks every load of `history`, and every read that got no body.
pub fn check(history: &History, fleet: Fleet, findings: &mut Findings) {
    let judge = Judge::new(history, fleet);
    for loads in judge.by_entry.values() {
        for (index, load) in loads.iter().enumerate() {
            judge.check_origin_limit(load, &loads[..index], findings);
            judge.check_loaded_once(load, loads.get(index + 1).copied(), findings);
        }
    }
    for read in history.reads.iter().filter(|read| read.instance.is_some()) {
        match read.answer {
            Answer::Body { load, .. } => judge.check_refreshed(read, load, findings),
            _ => findings.require(Rule::Failed, judge.may_fail(read), || format!("{read:?}")),
        }
    }
    judge.check_copies_stand_in(findings);
}

struct Judge<'a> {
    history: &'a History,
    fleet: Fleet,
    /// The calls to the origin for each key and caller, as they began.
    by_entry: BTreeMap<(u32, Caller), Vec<&'a Load>>,
    /// The loads that must have had an origin slot.
    limited: Vec<&'a Load>,
}

impl<'a> Judge<'a> {
    fn new(history: &'a History, fleet: Fleet) -> Self {
        let mut judge = Self { history, fleet, by_entry: BTreeMap::new(), limited: Vec::new() };
        for load in history.loads.values().filter(|load| load.product != Product::Set) {
            if judge.takes_slot(load) {
                judge.limited.push(load);
            }
            judge.by_entry.entry((load.key, load.caller)).or_default().push(load);
        }
        judge
    }

    fn loads_of(&self, key: u32, caller: Caller) -> impl Iterator<Item = &'a Load> {
        self.by_entry.get(&(key, caller)).into_iter().flatten().copied()
    }

    /// A bypass takes none, nor does a key that has just proved uncacheable. The cache remembers
    /// that for ten seconds, and for as long again as it waited for that load.
    fn takes_slot(&self, load: &Load) -> bool {
        let is_remembered = |earlier: &Load| {
            let remembered = Duration::from_secs(10) + (earlier.ended - earlier.began);
            let until = self.history.calm_from(earlier.ended) + remembered + LONGEST_PAUSE;
            earlier.product == Product::Private && (earlier.ended..until).contains(&load.began)
        };
        !load.caller.bypasses() && !self.loads_of(load.key, load.caller).any(is_remembered)
    }

    /// P6: an instance stays within its limit, and loads a key once at a time.
    fn check_origin_limit(&self, load: &Load, earlier: &[&Load], findings: &mut Findings) {
        if !self.takes_slot(load) {
            return;
        }
        let is_running = |other: &Load| {
            other.instance == load.instance && (other.began..other.ended).contains(&load.began)
        };
        let running = self.limited.iter().filter(|other| is_running(other)).count();
        let twin = earlier.iter().find(|other| {
            let has_timed_out = other.began + LOAD_TIMEOUT < load.began + INSTANT;
            is_running(other) && !has_timed_out && self.takes_slot(other)
        });
        findings.require(
            Rule::OriginLimit,
            running <= self.fleet.max_loads && twin.is_none(),
            || format!("{running} loads at once with {load:?}\n  of which for its key {twin:?}"),
        );
    }

    /// P1 and P2: `load` serves the whole fleet for the first half of its life at least.
    fn check_loaded_once(&self, load: &Load, next: Option<&Load>, findings: &mut Findings) {
        // Jitter takes up to a tenth off, and each of two instances knows the fleet's clock only
        // to within a round trip.
        let half_life = (load.ttl.mul_f64(0.9) / 2).saturating_sub(2 * self.fleet.round_trip);
        let due = load.ended + half_life.saturating_sub(INSTANT);
        // A slow load that began earlier can prove the key uncacheable in between.
        let too_early = next.filter(|next| next.began < due && self.takes_slot(next));
        if self.is_shared_calmly(load, too_early.map_or(due, |next| next.began)) {
            findings.require(Rule::LoadedTwice, too_early.is_none(), || {
                format!("{load:?}\n  and {too_early:?}")
            });
        }
    }

    /// P2: a hit in the last tenth of a life, or the last three load times, starts a refresh.
    fn check_refreshed(&self, read: &Read, number: u64, findings: &mut Findings) {
        let Some(load) = self.history.loads.get(&number) else { return };
        let last_moments = (3 * (load.ended - load.began)).clamp(load.ttl / 10, load.ttl / 2);
        let is_late = read.began > load.ended + load.ttl - last_moments + 4 * INSTANT;
        // A refresh reads Redis, perhaps twice, and takes the lease. It may join a renewal first.
        let deadline = read.ended + 6 * self.fleet.round_trip + INSTANT;
        let must_refresh = is_late
            && self.is_shared_calmly(load, deadline)
            && !self.is_saturated(None, load.ended, deadline);
        if must_refresh {
            let mut loads = self.loads_of(load.key, load.caller);
            let is_refreshed =
                loads.any(|other| other.ended > load.ended && other.began < deadline);
            findings
                .require(Rule::NotRefreshed, is_refreshed, || format!("{read:?}\n  of {load:?}"));
        }
    }

    /// P6: whatever has become of Redis, an instance answers for an entry that it has served, until
    /// that entry's life is over.
    fn check_copies_stand_in(&self, findings: &mut Findings) {
        let history = self.history;
        let kept_until = history.first_memory_loss.unwrap_or(NEVER);
        let mut held = BTreeMap::new();
        for read in history.reads.iter().take_while(|read| read.ended < kept_until) {
            let copy = (read.instance, read.key, read.caller);
            if let Some(&(since, until)) = held.get(&copy)
                && since < read.began
                && read.ended < until
            {
                let is_answered = read.answer != Answer::Overloaded;
                findings.require(Rule::CopyWasted, is_answered, || format!("{read:?}"));
            }
            let is_kept = read.instance.is_some()
                && read.key >= self.fleet.first_spared_key
                && !read.caller.bypasses()
                && self.loads_of(read.key, read.caller).all(|it| it.product != Product::Private);
            if let (true, Answer::Body { load, stale: false }) = (is_kept, &read.answer)
                && let Some(load) = history.loads.get(load)
            {
                let life = load.ttl.mul_f64(0.9).saturating_sub(LONGEST_PAUSE / 2);
                held.insert(copy, (read.ended, load.ended + life));
            }
        }
    }

    /// Whether `load` made an entry for the fleet, with nothing in the way `until` then.
    fn is_shared_calmly(&self, load: &Load, until: Duration) -> bool {
        let is_shareable = load.key >= self.fleet.first_spared_key
            && load.product == Product::Cacheable
            && load.ended - load.began < LOAD_TIMEOUT - INSTANT
            && self.takes_slot(load);
        // Requests that waited for an earlier load carry its troubles with them.
        let loads = self.loads_of(load.key, load.caller);
        let awaited = loads.filter(|other| other.ended + LONGEST_PAUSE > load.began);
        let from = awaited.map(|other| other.began).min().unwrap_or(load.began);
        let mut troubles = self.history.troubles.iter();
        is_shareable && troubles.all(|trouble| trouble.mended < from || trouble.began > until)
    }

    /// Whether `instance`, or any if that is `None`, had no free slot at some time in this stretch.
    fn is_saturated(&self, instance: Option<usize>, from: Duration, until: Duration) -> bool {
        let loads = self.by_entry.values().flatten().filter(|load| {
            !load.caller.bypasses()
                && instance.is_none_or(|instance| instance == load.instance)
                && load.began < until + INSTANT
                && load.ended + INSTANT > from
        });
        loads.clone().any(|load| {
            let beside = loads.clone().filter(|other| {
                other.instance == load.instance
                    && (other.began..other.ended + INSTANT).contains(&load.began)
            });
            beside.count() >= self.fleet.max_loads
        })
    }

    /// P6: only the origin makes a request fail, by failing or by being slow.
    fn may_fail(&self, read: &Read) -> bool {
        let mut loads = self.loads_of(read.key, read.caller);
        match read.answer {
            Answer::Nothing => loads.any(|load| {
                load.product == Product::Failure
                    && Some(load.instance) == read.instance
                    && (read.began..read.ended).contains(&load.ended)
            }),
            Answer::Overloaded => self.is_saturated(read.instance, read.began, read.ended),
            Answer::TimedOut => {
                // The wait can be for several loads in turn, with pauses between them.
                let from = read.began.saturating_sub(LOAD_TIMEOUT);
                let overlap =
                    |load: &Load| load.ended.min(read.ended).saturating_sub(load.began.max(from));
                loads.map(overlap).sum::<Duration>() > LOAD_TIMEOUT / 2
            }
            // The rules about answers judge these.
            Answer::Body { .. } | Answer::Broken(_) => true,
        }
    }
}

#[cfg(test)]
mod tests;
