//! A response as the cache holds it.
//!
//! It is made from its payload in Redis even where there is no Redis. So both tiers give the same
//! answer, and an entry keeps alive one buffer of its own and none of the origin's.
//!
//! The payload is: status (2 bytes), flags (1), age in seconds (4), three declared spans in
//! microseconds (8 each), four lists of fields, and the body. A list is a count (4), then for each
//! field whether it is sensitive (1), its name and its value, each behind its length (4).

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::AnyValue;

use super::body::Whole;
use super::label::CACHE_STATUS;
use super::rules::conditional::Validators;
use super::rules::vary::{Selectors, Variant};
use super::statics;

/// The most variants that one instance loads beside an entry, during that entry's life.
const MOST_VARIANTS: usize = 32;

/// What a field costs in a `HeaderMap`, beyond its bytes.
const FIELD_OVERHEAD: usize = 96;

const SUITS_AUTHORIZED: u8 = 1;
const OWN_ETAG: u8 = 2;
const HAS_TRAILERS: u8 = 4;
const UNDECLARED: u64 = u64::MAX;

/// All of a stored response but its body.
pub(super) struct Head {
    pub status: StatusCode,
    /// As a memory hit sends them, but for the value of `Age`.
    pub headers: HeaderMap,
    /// How old the response was when it was loaded, in seconds.
    pub age: u32,
    /// Requests with `Authorization` may have it.
    pub suits_authorized: bool,
    /// The layer made its `ETag`, which the origin would not know.
    pub own_etag: bool,
    /// The TTL and the two stale windows of its [`CachePolicy`], which hold again after a 304.
    pub declared: [Option<Duration>; 3],
    /// Request ids and traces that the origin copied from the request.
    pub echoed: Vec<HeaderName>,
}

pub(super) struct Stored {
    pub head: Head,
    pub body: Whole,
    pub variant: Variant,
    /// The bytes that the head takes.
    pub head_size: usize,
    validators: OnceLock<Box<Validators>>,
    other_variants: Mutex<Vec<u64>>,
}

impl Head {
    pub fn spans(policy: &CachePolicy) -> [Option<Duration>; 3] {
        [policy.ttl, policy.stale_while_revalidate, policy.stale_if_error]
    }

    pub fn declared_policy(&self) -> CachePolicy {
        let mut policy = CachePolicy::new();
        [policy.ttl, policy.stale_while_revalidate, policy.stale_if_error] = self.declared;
        policy
    }

    pub fn encode(&self, selectors: &Selectors, body: &Whole) -> Bytes {
        let mut out = Vec::with_capacity(512);
        out.put_u16_le(self.status.as_u16());
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        out.put_u8(
            flag(self.suits_authorized, SUITS_AUTHORIZED)
                | flag(self.own_etag, OWN_ETAG)
                | flag(body.trailers.is_some(), HAS_TRAILERS),
        );
        out.put_u32_le(self.age);
        for span in self.declared {
            out.put_u64_le(span.map_or(UNDECLARED, |span| {
                span.as_micros().min(u128::from(UNDECLARED - 1)) as u64
            }));
        }
        let empty = HeaderValue::from_static("");
        put_fields(&mut out, self.headers.iter());
        put_fields(&mut out, body.trailers.iter().flat_map(|trailers| trailers.iter()));
        put_fields(&mut out, selectors.iter().map(|(name, form)| (name, form)));
        put_fields(&mut out, self.echoed.iter().map(|name| (name, &empty)));
        [&out, &body.data[..]].concat().into()
    }
}

impl Stored {
    /// The value for the engine, and its size in memory.
    pub fn value(payload: Bytes) -> Option<(AnyValue, usize)> {
        let stored = Self::decode(payload)?;
        let size = size_of::<Self>() + stored.head_size + stored.body.data.len();
        Some((Arc::new(stored), size))
    }

    pub fn decode(payload: Bytes) -> Option<Self> {
        let mut rest = &payload[..];
        let status = StatusCode::from_u16(rest.try_get_u16_le().ok()?).ok()?;
        let (flags, age) = (rest.try_get_u8().ok()?, rest.try_get_u32_le().ok()?);
        let mut span = || {
            rest.try_get_u64_le()
                .ok()
                .map(|span| (span != UNDECLARED).then(|| Duration::from_micros(span)))
        };
        let declared = [span()?, span()?, span()?];

        let mut count = 0;
        let mut list = || take_fields(&payload, &mut rest).inspect(|fields| count += fields.len());
        let (headers, trailers, selectors, echoed) = (list()?, list()?, list()?, list()?);
        let selectors = selectors.iter().map(|(name, form)| (name.clone(), form.clone())).collect();
        let head = Head {
            status,
            headers,
            age,
            suits_authorized: flags & SUITS_AUTHORIZED != 0,
            own_etag: flags & OWN_ETAG != 0,
            declared,
            echoed: echoed.keys().cloned().collect(),
        };
        Some(Self {
            variant: Variant::new(selectors, &head.headers),
            head,
            body: Whole {
                data: payload.slice_ref(rest),
                trailers: (flags & HAS_TRAILERS != 0).then(|| Box::new(trailers)),
            },
            head_size: payload.len() - rest.len() + count * FIELD_OVERHEAD,
            validators: OnceLock::new(),
            other_variants: Mutex::default(),
        })
    }

    #[inline]
    pub fn suits(&self, request: &HeaderMap, authorized: bool) -> bool {
        (!authorized || self.head.suits_authorized) && self.variant.suits(request)
    }

    /// Parsed for the first conditional request, and kept.
    pub fn validators(&self) -> &Validators {
        self.validators.get_or_init(|| Box::new(Validators::of(&self.head.headers)))
    }

    /// Whether the variant with this fingerprint may be cached beside this one.
    pub fn admits_variant(&self, fingerprint: u64) -> bool {
        let mut others = self.other_variants.lock().unwrap_or_else(PoisonError::into_inner);
        if others.len() + 1 < MOST_VARIANTS && !others.contains(&fingerprint) {
            others.push(fingerprint);
        }
        others.contains(&fingerprint)
    }

    /// Its `Age` after this long in the cache.
    #[inline]
    pub fn age_after(&self, cached_for: Duration) -> u64 {
        u64::from(self.head.age) + cached_for.as_secs()
    }
}

fn put_fields<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    let (start, mut count) = (out.len(), 0_u32);
    out.put_u32_le(0);
    for (name, value) in fields {
        count += 1;
        out.put_u8(value.is_sensitive().into());
        for bytes in [name.as_str().as_bytes(), value.as_bytes()] {
            out.put_u32_le(bytes.len() as u32);
            out.put_slice(bytes);
        }
    }
    out[start..start + 4].copy_from_slice(&count.to_le_bytes());
}

fn take_fields(payload: &Bytes, rest: &mut &[u8]) -> Option<HeaderMap> {
    let count = rest.try_get_u32_le().ok()? as usize;
    let mut fields = HeaderMap::try_with_capacity(count).ok()?;
    for _ in 0..count {
        let is_sensitive = rest.try_get_u8().ok()? != 0;
        let mut bytes = || {
            let len = rest.try_get_u32_le().ok()?;
            rest.split_off(..len as usize)
        };
        let (name, mut value) = field(bytes()?, bytes()?, payload)?;
        value.set_sensitive(is_sensitive);
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}

fn field(name: &[u8], value: &[u8], payload: &Bytes) -> Option<(HeaderName, HeaderValue)> {
    let name =
        if name == b"cache-status" { CACHE_STATUS } else { HeaderName::from_bytes(name).ok()? };
    let shared = || HeaderValue::from_maybe_shared(payload.slice_ref(value)).ok();
    Some((name, statics::find(value).or_else(shared)?))
}
