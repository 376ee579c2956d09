//! The one place that says whether an entry may be served.

use std::time::Duration;

use super::entry::Entry;
use crate::runtime::Time;

/// How an entry came to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It is in memory.
    Memory,
    /// Redis has just supplied or confirmed it.
    Redis,
    /// Another request on this instance loaded it while this one waited.
    Flight,
    /// It is to stand in for a load that gave nothing, under `stale-if-error`.
    IfError,
    /// It is a copy that Redis cannot be asked about, and that cannot be reloaded just now.
    Outage,
}

/// How an entry is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// As if the origin had answered.
    Fresh,
    /// Marked as possibly out of date.
    Stale,
}

/// How far an instance can rely on having heard of every purge.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trust {
    /// Its last heartbeat confirms all its copies until then.
    pub confirmed_until: Time,
    pub is_connected: bool,
    /// Redis has failed the request in hand, though the instance may still count as connected.
    pub has_failed: bool,
}

impl Trust {
    /// Whether `entry` is known to have survived the purges that returned before `arrival`.
    #[inline]
    fn confirms(self, entry: &Entry, arrival: Time) -> bool {
        arrival < self.confirmed_until
            || arrival <= entry.known_at()
            // Purges do not wait for an instance that has lost Redis, so all that it can promise
            // is that no copy is older than the memory TTL.
            || !self.is_connected && arrival < entry.trusted_offline_until()
    }
}

/// Whether `entry` may answer a request that came at `arrival`, and if so, how it must be marked.
#[inline]
pub(crate) fn may_serve(
    entry: &Entry,
    source: Source,
    is_purged: bool,
    trust: Trust,
    (arrival, now): (Time, Time),
) -> Option<Freshness> {
    let is_confirmed = trust.confirms(entry, arrival);
    let is_cut_off = !trust.is_connected || trust.has_failed;
    // While Redis answers, a copy that may have missed a purge is not served, not even as stale.
    if is_purged || !is_confirmed && !is_cut_off {
        return None;
    }
    let fresh_until = entry.fresh_until();
    let stale_if = |is_allowed: bool| is_allowed.then_some(Freshness::Stale);
    let is_within = |window: Duration| !window.is_zero() && now < fresh_until + window;
    match source {
        Source::IfError => stale_if(is_within(entry.lifetime().stale_if_error)),
        Source::Outage => stale_if(is_cut_off && now < fresh_until),
        _ if is_confirmed && now < fresh_until => Some(Freshness::Fresh),
        // It was handed over too late, or took too long to load. Another load could do no better.
        Source::Flight if !entry.is_expired_early() => Some(Freshness::Stale),
        _ => stale_if(is_within(entry.lifetime().stale_while_revalidate)),
    }
}
