//! A response as the cache holds it.

pub(super) mod format;
pub(super) mod statics;
pub(super) mod walk;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::ETAG;
use tower_levee_core::front_end::AnyValue;

use self::format::StoredParts;
use super::body::Reader;
use super::request::RequestView;
use super::rules::bans;
use super::rules::conditional::Validators;
use super::status::CACHE_STATUS;

/// The most variants that one instance loads beside an entry, during that entry's life.
const MAX_VARIANTS: usize = 32;

/// A response that is ready to be replayed.
///
/// It is made from its payload for Redis even where there is no Redis. So both tiers give the same
/// answer, and an entry keeps alive one buffer of its own and none of the origin's.
pub(crate) struct StoredResponse {
    parts: StoredParts,
    head_size: usize,
    validators: OnceLock<Box<Validators>>,
    /// The fingerprints of the keys that this entry has sent other requests on to.
    other_variants: Mutex<Vec<u64>>,
    /// The start of a body that is still arriving. Such a response is not in either tier.
    open_body: Option<Box<Reader>>,
}

impl StoredResponse {
    /// Decodes a payload into a value for the engine, and gives its size in memory.
    pub fn decode(payload: Bytes, open_body: Option<Reader>) -> Option<(AnyValue, usize)> {
        let (parts, head_size) = format::decode(&payload)?;
        let size = size_of::<Self>() + head_size + parts.body.data.len();
        let stored = Self {
            parts,
            head_size,
            validators: OnceLock::new(),
            other_variants: Mutex::default(),
            open_body: open_body.map(Box::new),
        };
        Some((Arc::new(stored), size))
    }

    /// Decodes a payload from Redis, where the first release may have left a response that its
    /// origin had banned from other proxies.
    pub fn from_redis(payload: &[u8]) -> Option<(AnyValue, usize)> {
        // Copying the payload frees the larger buffer that Redis's reply is a slice of.
        let (value, size) = Self::decode(payload.to_vec().into(), None)?;
        let is_banned = bans::forbid_storing(&value.downcast_ref::<Self>()?.parts.headers);
        (!is_banned).then_some((value, size))
    }

    #[inline]
    pub fn parts(&self) -> &StoredParts {
        &self.parts
    }

    pub fn open_body(&self) -> Option<&Reader> {
        self.open_body.as_deref()
    }

    #[inline]
    pub fn head_size(&self) -> usize {
        self.head_size
    }

    #[inline]
    pub fn suits(&self, request: &RequestView<'_>) -> bool {
        let is_allowed = !request.flags.has_authorization || self.parts.allows_authorization;
        is_allowed && self.parts.variant.suits(request.headers)
    }

    /// Its headers, without the label and the `ETag` that the layer has added.
    pub fn origin_headers(&self) -> HeaderMap {
        let mut headers = self.parts.headers.clone();
        headers.remove(CACHE_STATUS);
        if self.parts.has_generated_etag {
            headers.remove(ETAG);
        }
        headers
    }

    /// They are parsed for the first conditional request, and kept.
    pub fn validators(&self) -> &Validators {
        self.validators.get_or_init(|| Box::new(Validators::of(&self.parts.headers)))
    }

    /// Whether the variant whose key has this fingerprint may be cached beside this one.
    pub fn admits_variant(&self, fingerprint: u64) -> bool {
        let mut others = self.other_variants.lock().unwrap_or_else(PoisonError::into_inner);
        if others.len() + 1 < MAX_VARIANTS && !others.contains(&fingerprint) {
            others.push(fingerprint);
        }
        others.contains(&fingerprint)
    }

    /// Its `Age` after this long in the cache.
    #[inline]
    pub fn age_after(&self, cached_for: Duration) -> u64 {
        u64::from(self.parts.age) + cached_for.as_secs()
    }
}
