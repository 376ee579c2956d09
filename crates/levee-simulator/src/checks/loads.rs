//! The rules about when the origin is called, and when a request may fail: P1, P2 and P6.
//!
//! They need a history that has every load and every trouble.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::time::Duration;

use super::findings::{Findings, Rule};
use super::history::{Answer, Caller, History, Load, NEVER, Product, Read};
use crate::random::ms;

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// The most that can pass between two steps of one request that is not waiting for a load. It is
/// the longest wait for an origin slot, and some round trips.
const LONGEST_PAUSE: Duration = ms(1500);

/// How long a refresh waits for an origin slot.
const REFRESH_WAIT: Duration = ms(1000);

/// How long requests that cannot follow an open body wait for its end.
const OPEN_BODY_WAIT: Duration = ms(5000);

/// Twice as long as a read inside a batch waits for another's load, or any read for an open body.
const LONGEST_STANDSTILL: Duration = ms(10_000);

/// Events within one millisecond happen at one instant, as far as the engine's timers can tell.
const INSTANT: Duration = ms(1);

/// What the rules need to know of the fleet.
#[derive(Clone, Copy, Debug)]
pub struct Fleet {
    /// The origin limit of each instance.
    pub max_loads: usize,
    /// See [`route_of`].
    pub routes: u32,
    /// The longest round trip to Redis while there is no trouble.
    pub round_trip: Duration,
    /// No purge names a key from this one up, so only those keys show what a calm fleet loads.
    /// Their TTLs are many round trips long.
    pub first_spared_key: u32,
}

/// Even keys are typed values, which share one route. Odd ones are spread over half of `routes`.
pub fn route_of(key: u32, routes: u32) -> u32 {
    if key.is_multiple_of(2) { 0 } else { key % routes }
}

/// Checks every load of `history`, and every read that got no body.
pub fn check(history: &History, fleet: Fleet, findings: &mut Findings) {
    let judge = Judge::new(history, fleet);
    for loads in judge.by_entry.values() {
        for (index, load) in loads.iter().enumerate() {
            judge.check_origin_limit(load, findings);
            judge.check_collapsed(load, &loads[..index], findings);
            judge.check_refresh_came_first(load, findings);
            judge.check_loaded_once(load, loads.get(index + 1).copied(), findings);
        }
    }
    for call in history.calls() {
        judge.check_not_deadlocked(call, findings);
        judge.check_failures(&call.parts, findings);
    }
    for read in history.reads.iter().filter(|read| read.instance.is_some()) {
        if let Answer::Body { load, .. } = read.answer {
            judge.check_refreshed(read, load, findings);
        }
    }
    judge.check_failures(&history.reads, findings);
    judge.check_copies_stand_in(findings);
}

struct Judge<'a> {
    history: &'a History,
    fleet: Fleet,
    /// The calls to the origin for each key and caller, as they began.
    by_entry: BTreeMap<(u32, Caller), Vec<&'a Load>>,
    /// The calls to the origin of each instance, as they began, without the bypasses.
    by_instance: BTreeMap<usize, Vec<&'a Load>>,
    /// For each instance, the route of each thing that may have held a slot, and for how long.
    slot_holders: BTreeMap<usize, Vec<(u32, Range<Duration>)>>,
    /// For an instance and a route, the time in which the route counted as never stored.
    never_stored: BTreeMap<(usize, u32), Range<Duration>>,
}

impl<'a> Judge<'a> {
    fn new(history: &'a History, fleet: Fleet) -> Self {
        let (by_entry, by_instance, slot_holders, never_stored) = Default::default();
        let mut judge = Self { history, fleet, by_entry, by_instance, slot_holders, never_stored };
        for call in history.calls().filter(|it| it.product != Product::Set && !it.caller.bypasses())
        {
            // A nested load takes its slot before it knows whether another instance has the lease.
            let parts = call.parts.iter().map(|part| (part.key, part.began..part.ended));
            let holders = parts.chain([(call.key, call.began..call.ended)]);
            let holders = holders.map(|(key, time)| (route_of(key, fleet.routes), time));
            judge.slot_holders.entry(call.instance).or_default().extend(holders);
        }
        for load in history.loads.values().filter(|load| load.product != Product::Set) {
            if !load.caller.bypasses() {
                judge.by_instance.entry(load.instance).or_default().push(load);
            }
            judge.by_entry.entry((load.key, load.caller)).or_default().push(load);
        }
        for &instance in judge.by_instance.keys() {
            for route in 0..fleet.routes {
                let time = judge.time_never_stored(instance, route);
                judge.never_stored.extend(time.map(|time| ((instance, route), time)));
            }
        }
        judge
    }

    fn loads_of(&self, key: u32, caller: Caller) -> impl Iterator<Item = &'a Load> {
        self.by_entry.get(&(key, caller)).into_iter().flatten().copied()
    }

    fn loads_on(&self, instance: usize) -> impl Iterator<Item = &'a Load> + Clone {
        self.by_instance.get(&instance).into_iter().flatten().copied()
    }

    fn route(&self, key: u32) -> u32 {
        route_of(key, self.fleet.routes)
    }

    /// From a route's third success that could not be stored, until it is seen to have an entry.
    fn time_never_stored(&self, instance: usize, route: u32) -> Option<Range<Duration>> {
        let loads = self.loads_on(instance).filter(|load| self.route(load.key) == route);
        let private = loads.clone().filter(|load| load.product == Product::Private);
        let mut private: Vec<_> = private.map(|load| load.ended).collect();
        private.sort();
        let from = *private.get(2)?;

        let is_entry = |load: &Load| load.product == Product::Cacheable && !load.caller.bypasses();
        let loaded = loads.filter(|load| {
            is_entry(load) && !is_overdue(load, load.ended) && !self.may_have_stale_part(load)
        });
        let reads = self.history.all_reads();
        let read_from_redis = reads.filter(|read| {
            let Answer::Body { load, .. } = read.answer else { return false };
            let load = self.history.loads.get(&load);
            read.instance == Some(instance)
                && self.route(read.key) == route
                && load.is_some_and(|load| is_entry(load) && load.instance != instance)
        });
        let stored = loaded.map(|load| load.ended).chain(read_from_redis.map(|read| read.ended));
        let until = stored.min().unwrap_or(NEVER) + INSTANT;
        (from < until).then_some(from..until)
    }

    /// P6: an instance stays within its limit. Only a load whose route has counted as never stored
    /// while it ran is left out. A batch is one call, and a load lends its slot to one inside it.
    fn check_origin_limit(&self, load: &Load, findings: &mut Findings) {
        let is_counted = |other: &Load| {
            let free = self.never_stored.get(&(other.instance, self.route(other.key)));
            let admitted = || self.part_before(other).unwrap_or(other).began;
            !free.is_some_and(|free| free.start < load.began && admitted() < free.end)
        };
        if !load.caller.bypasses() && is_counted(load) {
            let mut calls: Vec<_> =
                self.loads_on(load.instance).filter(|it| is_running(it, load.began)).collect();
            calls.retain(|call| !is_being_called_off(call, load.began));
            calls.dedup_by(|one, other| one.batch.is_some() && one.batch == other.batch);
            let lenders: Vec<_> = calls.iter().flat_map(|it| self.history.around(it)).collect();
            calls.retain(|&call| is_counted(call) && !lenders.iter().any(|&it| ptr::eq(it, call)));
            let is_within = calls.len() <= self.fleet.max_loads;
            findings.require(Rule::OriginLimit, is_within, || format!("at once {calls:#?}"));
        }
    }

    /// P6: loads do not wait for each other in a circle, which their timeouts would hide.
    fn check_not_deadlocked(&self, load: &Load, findings: &mut Findings) {
        let Some(waited) = &load.waited else { return };
        let (mut from, until) = (waited.start, waited.end.min(load.ended));
        let mut is_stuck = false;
        if from + LONGEST_STANDSTILL < until {
            let mut work: Vec<_> = self.history.calls().flat_map(times_at_work).collect();
            work.sort_by_key(|work| work.start);
            for work in work.into_iter().chain(Some(until..until)) {
                is_stuck |=
                    self.history.calm_from(from) + LONGEST_STANDSTILL < work.start.min(until);
                from = from.max(work.end);
            }
        }
        findings.require(Rule::Deadlocked, !is_stuck, || format!("{load:?}"));
    }

    /// Whether an earlier load of its key has left the requests to load for themselves. The cache
    /// remembers an uncacheable success for ten seconds, and for as long again as it took.
    fn may_be_alone(&self, load: &Load) -> bool {
        let lets_it = |earlier: &Load| {
            let (from, remembered) = match earlier.product {
                Product::Private => (earlier.ended, ms(10_000) + (earlier.ended - earlier.began)),
                Product::Rejected => (earlier.ended, Duration::ZERO),
                _ => match self.outlasts_its_waiters(earlier) {
                    Some(from) => (from, Duration::ZERO),
                    None => return false,
                },
            };
            self.is_soon_after(load, from, earlier.ended + remembered)
        };
        // Two batches can each need a key that the other is loading, so reads in them do not wait.
        let is_in_batch = self.history.around(load).any(|outer| outer.batch.is_some());
        load.caller.bypasses() || is_in_batch || self.loads_of(load.key, load.caller).any(lets_it)
    }

    /// When others stopped waiting for the rest of `load`: an open body, or the whole after a part.
    fn outlasts_its_waiters(&self, load: &Load) -> Option<Duration> {
        let is_long = |from: &Duration| *from + OPEN_BODY_WAIT < load.ended + INSTANT;
        let after_part =
            Some(load.began).filter(|from| is_long(from) && self.part_before(load).is_some());
        after_part.or(load.opened.filter(is_long)).map(|from| from + OPEN_BODY_WAIT - INSTANT)
    }

    /// The range whose flight went on to `load` the whole, without asking for a slot again.
    fn part_before(&self, load: &Load) -> Option<&'a Load> {
        self.loads_of(load.key, load.caller).find(|part| {
            part.product == Product::Part
                && !load.has_caller
                && part.instance == load.instance
                && (part.ended..part.ended + INSTANT).contains(&load.began)
        })
    }

    /// Whether `load` may have been set off by something that happened in this stretch.
    fn is_soon_after(&self, load: &Load, from: Duration, until: Duration) -> bool {
        from <= load.began && load.began < self.history.calm_from(until) + LONGEST_PAUSE
    }

    /// Whether `load` may have gone without the lease, as those do whose wait for it gave no entry.
    fn may_lack_lease(&self, load: &Load) -> bool {
        self.may_be_alone(load)
            || self.part_before(load).is_some_and(|part| self.may_lack_lease(part))
            || self.loads_of(load.key, load.caller).any(|earlier| {
                let failed = match earlier.product {
                    _ if is_overdue(earlier, earlier.ended) => {
                        earlier.began + LOAD_TIMEOUT - INSTANT
                    }
                    Product::Failure | Product::Absent => earlier.ended,
                    _ if self.may_have_stale_part(earlier) => earlier.ended,
                    _ if self.has_outlasted_its_ttl(earlier) => earlier.ended,
                    _ => return false,
                };
                self.is_soon_after(load, failed, failed)
            })
    }

    /// An entry ages from its head, so a slow body can leave nothing fresh for other instances.
    fn has_outlasted_its_ttl(&self, load: &Load) -> bool {
        let stored = load.ended + self.time_to_queue();
        load.opened.is_some_and(|opened| opened + load.ttl.mul_f64(0.9) < stored)
    }

    /// When the first part of `load` ends at the earliest. A purge can end one at any time. An
    /// absent key does not say how old it is, and nor do the hits of a batch that has failed.
    fn earliest_end_of_parts(&self, load: &Load) -> Duration {
        let is_unknown = |part: &&Read| {
            part.key < self.fleet.first_spared_key
                || !matches!(part.answer, Answer::Body { .. } | Answer::Missed)
        };
        if self.history.parts_of(load).iter().any(is_unknown) {
            return Duration::ZERO;
        }
        let end = |part: &Load| {
            (dated(part) + part.ttl.mul_f64(0.9))
                .saturating_sub(2 * self.fleet.round_trip + INSTANT)
        };
        self.history.end_of_parts(load, end)
    }

    /// Whether a part may have ended before the fleet could read what `load` made of it.
    fn may_have_stale_part(&self, load: &Load) -> bool {
        !load.parts.is_empty()
            && self.earliest_end_of_parts(load) < load.ended + self.time_to_queue()
    }

    /// Jitter takes up to a tenth off, and no entry outlives its parts.
    fn shortest_life(&self, load: &Load) -> Duration {
        load.ttl.mul_f64(0.9).min(self.earliest_end_of_parts(load).saturating_sub(dated(load)))
    }

    /// P1: an instance loads a key once at a time.
    fn check_collapsed(&self, load: &Load, earlier: &[&Load], findings: &mut Findings) {
        if self.may_be_alone(load) {
            return;
        }
        let twin = earlier.iter().find(|other| {
            other.instance == load.instance
                && is_running(other, load.began)
                && !is_overdue(other, load.began)
                && !self.may_be_alone(other)
        });
        findings
            .require(Rule::NotCollapsed, twin.is_none(), || format!("{load:?}\n  and {twin:?}"));
    }

    /// P1 and P2: `load` serves the whole fleet for the first half of its life at least.
    fn check_loaded_once(&self, load: &Load, next: Option<&Load>, findings: &mut Findings) {
        // Each of two instances knows the fleet's clock only to within a round trip.
        let half_life = (self.shortest_life(load) / 2).saturating_sub(2 * self.fleet.round_trip);
        let due = load.ended.max(dated(load) + half_life.saturating_sub(INSTANT));
        // A slow load that began earlier can fail or prove the key uncacheable in between.
        let too_early = next.filter(|next| next.began < due && !self.may_lack_lease(next));
        if self.is_shared_calmly(load, too_early.map_or(due, |next| next.began)) {
            findings.require(Rule::LoadedTwice, too_early.is_none(), || {
                format!("{load:?}\n  and {too_early:?}")
            });
        }
    }

    /// P2: a hit in the last tenth of a life, or the last three load times, starts a refresh. If
    /// other loads have the slots, it waits for one.
    fn check_refreshed(&self, read: &Read, number: u64, findings: &mut Findings) {
        let Some(load) = self.history.loads.get(&number) else { return };
        let end_of_parts = self.history.end_of_parts(load, |part| part.ended + part.ttl);
        let life = load.ttl.min(end_of_parts.saturating_sub(dated(load)));
        let last_moments = (3 * (dated(load) - load.began)).clamp(life / 10, life / 2);
        // A HEAD may have a handler of its own, which gives no body to refresh the entry with.
        if read.is_head || read.began <= load.ended + life - last_moments + 4 * INSTANT {
            return;
        }
        let mut deadline = read.ended + self.time_to_queue();
        let mut instances = self.by_instance.keys();
        if instances.clone().any(|&it| self.is_saturated(it, load.key, load.ended, deadline)) {
            deadline += REFRESH_WAIT;
            if instances.any(|&it| self.is_busy_for_a_whole_wait(it, load.ended, deadline)) {
                return;
            }
        }
        if self.is_shared_calmly(load, deadline) {
            let mut loads = self.loads_of(load.key, load.caller);
            let is_refreshed =
                loads.any(|other| other.ended > load.ended && other.began < deadline);
            findings
                .require(Rule::NotRefreshed, is_refreshed, || format!("{read:?}\n  of {load:?}"));
        }
    }

    /// A refresh reads Redis, perhaps twice, and takes the lease. It may join a renewal first.
    fn time_to_queue(&self) -> Duration {
        6 * self.fleet.round_trip + INSTANT
    }

    /// P2: while a refresh waits for a slot, its route starts no load for a request that waits.
    fn check_refresh_came_first(&self, load: &Load, findings: &mut Findings) {
        let Some(hit_at) = load.hit_at else { return };
        let (queued, from) = (hit_at + self.time_to_queue(), hit_at.saturating_sub(LONGEST_PAUSE));
        let may_have_held_lease = |&instance: &usize| {
            let has_loaded = |other: &Load| {
                other.key == load.key
                    && other.began < load.began
                    && other.ended + self.time_to_queue() > hit_at
            };
            instance != load.instance
                && (self.is_busy_for_a_whole_wait(instance, from, load.began)
                    || self.loads_on(instance).any(has_loaded))
        };
        let has_waited_for_slot = queued < load.began
            && self.is_calm(from, load.began)
            && !self.by_instance.keys().any(may_have_held_lease);
        if has_waited_for_slot {
            let ahead = self.loads_on(load.instance).find(|other| {
                other.has_caller
                    && other.outer.is_none()
                    && self.route(other.key) == self.route(load.key)
                    && (queued..load.began - INSTANT).contains(&other.began)
            });
            findings.require(Rule::RefreshOvertaken, ahead.is_none(), || {
                format!("{load:?}\n  by {ahead:?}")
            });
        }
    }

    /// P6: whatever has become of Redis, an instance answers for an entry that it has served, until
    /// that entry's life is over.
    fn check_copies_stand_in(&self, findings: &mut Findings) {
        let history = self.history;
        let kept_until = history.first_memory_loss.unwrap_or(NEVER);
        let mut held = BTreeMap::new();
        // A batch is refused as a whole, for any key that it lacks.
        let batches = history.reads.chunk_by(is_same_batch);
        let reads =
            batches.filter(|it| it.len() == 1 || it[0].answer != Answer::Overloaded).flatten();
        for read in reads.take_while(|read| read.ended < kept_until) {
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
                && self.loads_of(read.key, read.caller).all(|it| {
                    !matches!(it.product, Product::Private | Product::Rejected | Product::Absent)
                });
            if let (true, Answer::Body { load, stale: false }) = (is_kept, &read.answer)
                && let Some(load) = history.loads.get(load)
                && matches!(load.product, Product::Cacheable)
                && !is_overdue(load, load.ended)
                && !self.may_have_lost_lease(load)
            {
                let life = self.shortest_life(load).saturating_sub(LONGEST_PAUSE / 2);
                // Another instance that replaces the entry early has every copy dropped.
                let replaced = self
                    .loads_of(read.key, read.caller)
                    .filter(|it| Some(it.instance) != read.instance && it.ended > load.ended)
                    .map(|it| it.ended);
                let until = replaced.fold(dated(load) + life, Duration::min);
                held.insert(copy, (read.ended.max(load.ended + INSTANT), until));
            }
        }
    }

    /// A load that has lost its lease cannot tell whether a newer one came between, so its instance
    /// does not keep the entry. A lease lasts for a second past a renewal that fails.
    fn may_have_lost_lease(&self, load: &Load) -> bool {
        load.ended - load.began > ms(1000)
            && self.history.troubles.iter().any(|trouble| {
                trouble.hits(load.instance)
                    && trouble.began < load.ended
                    && trouble.mended > load.began
            })
    }

    /// Whether `load` made an entry for the fleet, with nothing in the way `until` then.
    fn is_shared_calmly(&self, load: &Load, until: Duration) -> bool {
        let is_shareable = load.key >= self.fleet.first_spared_key
            && load.product == Product::Cacheable
            && !is_overdue(load, load.ended)
            && self.outlasts_its_waiters(load).is_none()
            && !self.may_have_stale_part(load)
            && !self.may_lack_lease(load);
        // Requests that waited for an earlier load carry its troubles with them.
        let loads = self.loads_of(load.key, load.caller);
        let awaited = loads.filter(|other| other.ended + LONGEST_PAUSE > load.began);
        let from = awaited.map(|other| other.began).min().unwrap_or(load.began);
        is_shareable && self.is_calm(from, until)
    }

    fn is_calm(&self, from: Duration, until: Duration) -> bool {
        self.history.troubles.iter().all(|trouble| trouble.mended < from || trouble.began > until)
    }

    /// Whether `instance` had no slot for the route of `key` at some time in this stretch. A route
    /// that holds some may take another only if it holds fewer than seven for each that it leaves.
    fn is_saturated(&self, instance: usize, key: u32, from: Duration, until: Duration) -> bool {
        let holders = self.slot_holders.get(&instance).into_iter().flatten();
        let holders: Vec<_> = holders
            .filter(|(_, it)| it.start < until + INSTANT && it.end + INSTANT > from)
            .collect();
        holders.iter().any(|(_, time)| {
            let beside =
                holders.iter().filter(|(_, it)| (it.start..it.end + INSTANT).contains(&time.start));
            let held = beside.clone().filter(|(route, _)| *route == self.route(key)).count();
            let left = self.fleet.max_loads.checked_sub(beside.count() + 1);
            left.is_none_or(|left| held > 0 && held >= 7 * left)
        })
    }

    /// Whether `instance` ran loads without a break, in this stretch, for as long as a refresh waits.
    fn is_busy_for_a_whole_wait(&self, instance: usize, from: Duration, until: Duration) -> bool {
        let mut busy = from..from;
        self.loads_on(instance).take_while(|load| load.began < until).any(|load| {
            if load.began > busy.end + INSTANT {
                busy.start = load.began;
            }
            busy.end = busy.end.max(load.ended);
            busy.end + 2 * INSTANT > busy.start + REFRESH_WAIT
        })
    }

    /// P6: only the origin makes a request fail, by failing or by being slow. One key fails its batch.
    fn check_failures(&self, reads: &[Read], findings: &mut Findings) {
        for batch in reads.chunk_by(is_same_batch) {
            if matches!(batch[0].answer, Answer::Nothing | Answer::Overloaded | Answer::TimedOut) {
                let may_fail = batch.iter().any(|read| self.may_fail(read));
                findings.require(Rule::Failed, may_fail, || format!("{batch:?}"));
            }
        }
    }

    fn may_fail(&self, read: &Read) -> bool {
        let mut loads = self.loads_of(read.key, read.caller);
        match read.answer {
            Answer::Nothing => loads.any(|load| {
                load.product == Product::Failure
                    && Some(load.instance) == read.instance
                    && (read.began.saturating_sub(INSTANT)..read.ended).contains(&load.ended)
            }),
            Answer::Overloaded => read
                .instance
                .is_some_and(|it| self.is_saturated(it, read.key, read.began, read.ended)),
            Answer::TimedOut => {
                // The wait can be for several loads in turn, with pauses between them.
                let from = read.began.saturating_sub(LOAD_TIMEOUT);
                let overlap =
                    |load: &Load| load.ended.min(read.ended).saturating_sub(load.began.max(from));
                loads.map(overlap).sum::<Duration>() > LOAD_TIMEOUT / 2
            }
            // The rules about answers judge these.
            Answer::Body { .. } | Answer::Absent | Answer::Missed | Answer::Broken(_) => true,
        }
    }
}

fn is_same_batch(one: &Read, other: &Read) -> bool {
    (one.instance, one.began) == (other.instance, other.began)
}

/// Before and after it waits for its parts.
fn times_at_work(load: &Load) -> [Range<Duration>; 2] {
    let waited = load.waited.clone().unwrap_or(load.ended..load.ended);
    [load.began..waited.start, waited.end.min(load.ended)..load.ended]
}

fn is_running(load: &Load, time: Duration) -> bool {
    (load.began..load.ended).contains(&time)
}

/// The engine cannot drop an inline load, and does not wait for the caller's task to do so.
fn is_being_called_off(load: &Load, time: Duration) -> bool {
    let is_ending = load.product == Product::Cancelled && load.ended < time + INSTANT;
    load.is_inline && is_overdue(load, time) && is_ending
}

fn is_overdue(load: &Load, time: Duration) -> bool {
    load.began + LOAD_TIMEOUT < time + INSTANT
}

/// The earliest time from which its entry can age.
fn dated(load: &Load) -> Duration {
    load.opened.unwrap_or(load.ended)
}

#[cfg(test)]
mod tests;
