//! The one place that says whether an entry may be served.

use std::time::Duration;

use super::entry::Entry;
use crate::runtime::Time;

/// How an entry came to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It is in memory, and Redis has not been asked about it.
    Memory,
    /// It is in memory, and Redis is away or no longer has it.
    Unconfirmed,
    /// Redis has just supplied or confirmed it.
    Redis,
    /// Another request on this instance loaded it while this one waited.
    Flight,
    /// It is to stand in for a load that gave nothing.
    StandIn,
}

/// How an entry is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// As if the origin had answered.
    Fresh,
    /// Marked as possibly out of date.
    Stale,
}

/// Whether `entry` may answer a request at `now`, and if so, how it must be marked.
#[inline]
pub(crate) fn may_serve(
    entry: &Entry,
    source: Source,
    is_purged: bool,
    now: Time,
) -> Option<Freshness> {
    let is_fresh = now < entry.fresh_until();
    let is_confirmed = now < entry.confirmed_until();
    let stale_within = |window: Duration| {
        (!window.is_zero() && now < entry.fresh_until() + window).then_some(Freshness::Stale)
    };
    let windows = &entry.meta().lifetime;
    match source {
        _ if is_purged => None,
        Source::StandIn => stale_within(windows.stale_if_error),
        // The copy may have missed a purge, so the request must ask Redis first.
        Source::Memory if !is_confirmed => None,
        Source::Unconfirmed if !is_confirmed => stale_within(windows.stale_while_revalidate),
        _ if is_fresh => Some(Freshness::Fresh),
        // Its life ended while it was handed over. Another load could do no better.
        Source::Flight => Some(Freshness::Stale),
        _ => stale_within(windows.stale_while_revalidate),
    }
}
