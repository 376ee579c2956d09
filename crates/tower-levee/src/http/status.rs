//! What the cache did with a request, as a type and as `Cache-Status` (RFC 9211).

use http::{HeaderName, HeaderValue};

use super::Reason;

pub(super) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// What the cache did with a request. It is in the extensions of the responses of a layer with
/// [`status_extension`](super::HttpCacheLayer::status_extension).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CacheStatus {
    /// A fresh entry from memory.
    MemoryHit,
    /// A fresh entry from Redis.
    RedisHit,
    /// An entry from memory, served under `stale-while-revalidate`, or while Redis is away and
    /// cannot confirm it.
    StaleMemoryHit,
    /// An entry from Redis, served under `stale-while-revalidate`.
    StaleRedisHit,
    /// An old entry stands in for a load that gave nothing.
    StaleIfError,
    /// Another request on this instance loaded the entry meanwhile.
    Collapsed,
    /// This request loaded the entry.
    Stored,
    /// This request renewed the entry, which the origin confirmed with a 304.
    Revalidated,
    /// The load that this request waited for failed.
    LoadFailed,
    /// The load timeout passed, or a gRPC call's own deadline did.
    TimedOut,
    /// No origin slot came free.
    Overloaded,
    /// The request went past the cache.
    Bypassed(Reason),
    /// This request loaded the response, and it was not stored.
    NotStored(Reason),
}

impl CacheStatus {
    /// The value of the `Cache-Status` header.
    #[inline]
    pub(super) fn label(self) -> HeaderValue {
        macro_rules! label {
            ($text:literal) => {
                const { HeaderValue::from_static(concat!("levee; ", $text)) }
            };
        }
        match self {
            Self::MemoryHit => label!("hit; detail=memory"),
            Self::RedisHit => label!("hit; detail=redis"),
            Self::StaleMemoryHit => label!("hit; detail=stale-memory"),
            Self::StaleRedisHit => label!("hit; detail=stale-redis"),
            Self::StaleIfError => label!("fwd=stale; detail=stale-if-error"),
            Self::Collapsed => label!("fwd=miss; collapsed"),
            Self::Stored => label!("fwd=miss; stored"),
            Self::Revalidated => label!("fwd=stale; fwd-status=304; stored"),
            Self::LoadFailed => label!("fwd=miss; collapsed; detail=failed"),
            Self::TimedOut => label!("fwd=miss; collapsed; detail=timed-out"),
            Self::Overloaded => label!("fwd=miss; detail=overloaded"),
            Self::Bypassed(reason) | Self::NotStored(reason) => reason.label(),
        }
    }
}
