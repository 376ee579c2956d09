//! P6: an instance keeps its origin limit, and its loads do not wait for each other in a circle.

use super::*;

/// Twice as long as a read inside a batch waits for another's load, or any read for an open body.
const LONGEST_STANDSTILL: Duration = ms(10_000);

/// For each route of an instance, the time in which it counted as never stored.
type NeverStored = Vec<Option<Range<Duration>>>;

pub(super) fn check_origin_limits(judge: &Judge<'_>, findings: &mut Findings) {
    for (&instance, loads) in &judge.by_instance {
        let routes = 0..judge.fleet.routes;
        let never_stored = routes.map(|route| time_never_stored(judge, instance, route)).collect();
        loads.iter().for_each(|load| check_origin_limit(judge, load, &never_stored, findings));
    }
}

/// An instance stays within its limit. A batch is one call, and a load lends its slot to one inside it.
fn check_origin_limit(
    judge: &Judge<'_>,
    load: &Load,
    never_stored: &NeverStored,
    findings: &mut Findings,
) {
    let free_time = |load: &Load| never_stored[judge.route(load.key) as usize].as_ref();
    let is_counted = |other: &Load| {
        // The whole of a body is loaded on the slot of the part before it.
        let admitted = judge.part_before(other).unwrap_or(other);
        let is_free = |time: &Range<_>| time.start < load.began && admitted.began < time.end;
        // A route that proves never to be stored gives up its slots, and also those that it has lent.
        let has_lost_loan = |lender: &Load| {
            free_time(lender).is_some_and(|it| (admitted.began..load.began).contains(&it.start))
        };
        !free_time(other).is_some_and(is_free) && !judge.history.around(other).any(has_lost_loan)
    };
    if is_counted(load) {
        let mut calls: Vec<_> =
            judge.loads_on(load.instance).filter(|it| is_running(it, load.began)).collect();
        calls.retain(|call| !is_being_called_off(call, load.began));
        calls.dedup_by(|one, other| one.batch.is_some() && one.batch == other.batch);
        let lenders: Vec<_> = calls.iter().flat_map(|it| judge.history.around(it)).collect();
        let has_lent = |call: &Load| lenders.iter().any(|&it| ptr::eq(it, call));
        calls.retain(|&call| {
            is_counted(call) && !has_lent(call) && !judge.part_before(call).is_some_and(has_lent)
        });
        let is_within = calls.len() <= judge.fleet.max_loads;
        findings.require(Rule::OriginLimit, is_within, || format!("at once {calls:#?}"));
    }
}

/// P6: loads do not wait for each other in a circle, which their timeouts would hide.
pub(super) fn check_not_deadlocked(judge: &Judge<'_>, load: &Load, findings: &mut Findings) {
    let Some(waited) = &load.waited else { return };
    let (mut from, until) = (waited.start, waited.end.min(load.ended));
    let mut is_stuck = false;
    if from + LONGEST_STANDSTILL < until {
        let mut work: Vec<_> = judge.history.calls().flat_map(times_at_work).collect();
        work.sort_by_key(|work| work.start);
        for work in work.into_iter().chain(Some(until..until)) {
            is_stuck |= judge.history.calm_from(from) + LONGEST_STANDSTILL < work.start.min(until);
            from = from.max(work.end);
        }
    }
    findings.require(Rule::Deadlocked, !is_stuck, || format!("{load:?}"));
}

/// From a route's third success that could not be stored, until it is seen to have an entry.
fn time_never_stored(judge: &Judge<'_>, instance: usize, route: u32) -> Option<Range<Duration>> {
    let loads = judge.loads_on(instance).filter(|load| judge.route(load.key) == route);
    let private = loads.clone().filter(|load| load.product == Product::Private);
    let mut private: Vec<_> = private.map(|load| load.ended).collect();
    private.sort();
    let from = *private.get(2)?;

    let is_entry = |load: &Load| load.product == Product::Cacheable && !load.caller.bypasses();
    // What a load asks of its own key is loaded in place, and is not stored.
    let is_inside_own_load =
        |load: &Load| judge.history.around(load).any(|it| judge.history.is_making(it, load.key));
    let loaded = loads.filter(|load| {
        is_entry(load)
            && !is_overdue(load, load.ended)
            && !judge.may_have_stale_part(load)
            && !is_inside_own_load(load)
    });
    let reads = judge.history.all_reads();
    let read_from_redis = reads.filter(|read| {
        let Answer::Body { load, .. } = read.answer else { return false };
        let load = judge.history.loads.get(&load);
        read.instance == Some(instance)
            && judge.route(read.key) == route
            && load.is_some_and(|load| is_entry(load) && load.instance != instance)
    });
    let stored = loaded.map(|load| load.ended).chain(read_from_redis.map(|read| read.ended));
    let until = stored.min().unwrap_or(NEVER) + INSTANT;
    (from < until).then_some(from..until)
}

/// Before and after it waits for its parts.
fn times_at_work(load: &Load) -> [Range<Duration>; 2] {
    let waited = load.waited.clone().unwrap_or(load.ended..load.ended);
    [load.began..waited.start, waited.end.min(load.ended)..load.ended]
}

/// The engine cannot drop an inline load, and does not wait for the caller's task to do so.
fn is_being_called_off(load: &Load, time: Duration) -> bool {
    let is_ending = load.product == Product::Cancelled && load.ended < time + INSTANT;
    load.is_inline && is_overdue(load, time) && is_ending
}
