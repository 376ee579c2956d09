//! P2: a key that is read near the end of its life is refreshed in time.

use super::*;

/// How long a refresh waits for an origin slot.
const REFRESH_WAIT: Duration = ms(1000);

/// P2: a hit in the last tenth of a life, or the last three load times, starts a refresh. If
/// other loads have the slots, it waits for one.
pub(super) fn check_refreshed(
    judge: &Judge<'_>,
    read: &Read,
    number: u64,
    findings: &mut Findings,
) {
    let Some(load) = judge.history.loads.get(&number) else { return };
    let end_of_parts = judge.history.end_of_parts(load, &|part| part.ended + part.ttl);
    let life = load.ttl.min(end_of_parts.saturating_sub(dated(load)));
    let last_moments = (3 * (dated(load) - load.began)).clamp(life / 10, life / 2);
    // A HEAD may have a handler of its own, which gives no body to refresh the entry with.
    if read.is_head || read.began <= load.ended + life - last_moments + 4 * INSTANT {
        return;
    }
    let mut deadline = read.ended + judge.time_to_queue();
    let mut instances = judge.by_instance.keys();
    if instances.clone().any(|&it| judge.is_saturated(it, load.key, load.ended, deadline)) {
        deadline += REFRESH_WAIT;
        if instances.any(|&it| is_busy_for_a_whole_wait(judge, it, load.ended, deadline)) {
            return;
        }
    }
    if judge.is_shared_calmly(load, deadline) {
        let mut loads = judge.loads_of(load.key, load.caller);
        let is_refreshed = loads.any(|other| other.ended > load.ended && other.began < deadline);
        findings.require(Rule::NotRefreshed, is_refreshed, || format!("{read:?}\n  of {load:?}"));
    }
}

/// P2: while a refresh waits for a slot, its route starts no load for a request that waits.
pub(super) fn check_refresh_came_first(judge: &Judge<'_>, load: &Load, findings: &mut Findings) {
    let Some(hit_at) = load.hit_at else { return };
    let (queued, from) = (hit_at + judge.time_to_queue(), hit_at.saturating_sub(LONGEST_PAUSE));
    let may_have_held_lease = |&instance: &usize| {
        let has_loaded = |other: &Load| {
            other.key == load.key
                && other.began < load.began
                && other.ended + judge.time_to_queue() > hit_at
        };
        instance != load.instance
            && (is_busy_for_a_whole_wait(judge, instance, from, load.began)
                || judge.loads_on(instance).any(has_loaded))
    };
    let has_waited_for_slot = queued < load.began
        && judge.is_calm(from, load.began)
        && !judge.by_instance.keys().any(may_have_held_lease);
    if has_waited_for_slot {
        let ahead = judge.loads_on(load.instance).find(|other| {
            other.has_caller
                && other.outer.is_none()
                && judge.route(other.key) == judge.route(load.key)
                && (queued..load.began - INSTANT).contains(&other.began)
        });
        findings.require(Rule::RefreshOvertaken, ahead.is_none(), || {
            format!("{load:?}\n  by {ahead:?}")
        });
    }
}

/// Whether `instance` ran loads without a break, in this stretch, for as long as a refresh waits.
fn is_busy_for_a_whole_wait(
    judge: &Judge<'_>,
    instance: usize,
    from: Duration,
    until: Duration,
) -> bool {
    let mut busy = from..from;
    judge.loads_on(instance).take_while(|load| load.began < until).any(|load| {
        if load.began > busy.end + INSTANT {
            busy.start = load.began;
        }
        busy.end = busy.end.max(load.ended);
        busy.end + 2 * INSTANT > busy.start + REFRESH_WAIT
    })
}
