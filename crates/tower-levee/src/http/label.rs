//! The values of `Cache-Status` (RFC 9211), but for those that give a reason for not caching.

use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub const MEMORY_HIT: HeaderValue = HeaderValue::from_static("levee; hit; detail=memory");
pub const REDIS_HIT: HeaderValue = HeaderValue::from_static("levee; hit; detail=redis");
pub const STALE_MEMORY_HIT: HeaderValue =
    HeaderValue::from_static("levee; hit; detail=stale-memory");
pub const STALE_REDIS_HIT: HeaderValue = HeaderValue::from_static("levee; hit; detail=stale-redis");
pub const STAND_IN: HeaderValue =
    HeaderValue::from_static("levee; fwd=stale; detail=stale-if-error");
pub const COLLAPSED: HeaderValue = HeaderValue::from_static("levee; fwd=miss; collapsed");
pub const STORED: HeaderValue = HeaderValue::from_static("levee; fwd=miss; stored");
pub const REVALIDATED: HeaderValue =
    HeaderValue::from_static("levee; fwd=stale; fwd-status=304; stored");
pub const LOAD_FAILED: HeaderValue =
    HeaderValue::from_static("levee; fwd=miss; collapsed; detail=failed");
pub const OVERLOADED: HeaderValue = HeaderValue::from_static("levee; fwd=miss; detail=overloaded");
pub const TIMED_OUT: HeaderValue =
    HeaderValue::from_static("levee; fwd=miss; collapsed; detail=timed-out");

/// Replaces the label that an entry's headers were stored with. Those of caches further upstream
/// come before it, and stay.
pub fn relabel(headers: &mut HeaderMap, label: HeaderValue) {
    match headers.entry(CACHE_STATUS) {
        Entry::Occupied(mut labels) => {
            match labels.iter_mut().next_back().filter(|last| **last == MEMORY_HIT) {
                Some(ours) => *ours = label,
                None => labels.append(label),
            }
        }
        Entry::Vacant(none) => drop(none.insert(label)),
    }
}
