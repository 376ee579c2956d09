//! A response's payload in Redis.
//!
//! It is: status (2 bytes), flags (1), age in seconds (4), the declared TTL and stale windows in
//! microseconds (8 each), four lists of fields, and the body. A list is a count (4), then for each
//! field whether it is sensitive (1), its name and its value, each behind its length (4).

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;

use super::statics;
use crate::http::body::FullBody;
use crate::http::rules::revalidation::MAX_RENEWALS_BY_DATE;
use crate::http::rules::vary::Variant;
use crate::http::status::CACHE_STATUS;

/// What a field costs in a `HeaderMap`, beyond its bytes.
const FIELD_OVERHEAD: usize = 96;

const ALLOWS_AUTHORIZATION: u8 = 1;
const HAS_GENERATED_ETAG: u8 = 2;
const HAS_TRAILERS: u8 = 4;
/// The flags from this bit up count the renewals.
const RENEWALS_SHIFT: u8 = 5;
const UNDECLARED: u64 = u64::MAX;

/// All that a payload holds.
pub(crate) struct StoredParts {
    pub status: StatusCode,
    /// The headers as a memory hit sends them, apart from the value of `Age`.
    pub headers: HeaderMap,
    pub body: FullBody,
    pub variant: Variant,
    /// How old the response was when it was loaded, in seconds.
    pub age: u32,
    /// Requests with `Authorization` may have it.
    pub allows_authorization: bool,
    /// The layer made its `ETag`, which the origin would not know.
    pub has_generated_etag: bool,
    /// How many 304s in a row have renewed it, up to [`MAX_RENEWALS_BY_DATE`].
    pub renewals: u8,
    /// The handler's policy. Only its TTL and stale windows are stored, to apply again after a 304.
    pub declared: CachePolicy,
    /// Request ids and traces that the origin copied from the request.
    pub echoed: Vec<HeaderName>,
}

pub(crate) fn encode(parts: &StoredParts) -> Bytes {
    let mut out = Vec::with_capacity(512);
    out.put_u16_le(parts.status.as_u16());
    let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
    out.put_u8(
        flag(parts.allows_authorization, ALLOWS_AUTHORIZATION)
            | flag(parts.has_generated_etag, HAS_GENERATED_ETAG)
            | flag(parts.body.trailers.is_some(), HAS_TRAILERS)
            | parts.renewals.min(MAX_RENEWALS_BY_DATE) << RENEWALS_SHIFT,
    );
    out.put_u32_le(parts.age);
    let micros = |span: Duration| span.as_micros().min(u128::from(UNDECLARED - 1)) as u64;
    let policy = &parts.declared;
    for span in [policy.ttl, policy.stale_while_revalidate, policy.stale_if_error] {
        out.put_u64_le(span.map_or(UNDECLARED, micros));
    }
    let empty = HeaderValue::from_static("");
    put_fields(&mut out, parts.headers.iter());
    put_fields(&mut out, parts.body.trailers.iter().flat_map(|trailers| trailers.iter()));
    put_fields(&mut out, parts.variant.selectors().iter().map(|(name, form)| (name, form)));
    put_fields(&mut out, parts.echoed.iter().map(|name| (name, &empty)));
    [&out, &parts.body.data[..]].concat().into()
}

/// Also gives the memory that all but the body takes. Values and the body are slices of `payload`.
pub(crate) fn decode(payload: &Bytes) -> Option<(StoredParts, usize)> {
    let mut rest = &payload[..];
    let status = StatusCode::from_u16(rest.try_get_u16_le().ok()?).ok()?;
    let flags = rest.try_get_u8().ok()?;
    let age = rest.try_get_u32_le().ok()?;
    let mut declared = CachePolicy::new();
    for span in
        [&mut declared.ttl, &mut declared.stale_while_revalidate, &mut declared.stale_if_error]
    {
        let micros = rest.try_get_u64_le().ok()?;
        *span = (micros != UNDECLARED).then(|| Duration::from_micros(micros));
    }
    let headers = take_fields(payload, &mut rest)?;
    let trailers = take_fields(payload, &mut rest)?;
    let selectors = take_fields(payload, &mut rest)?;
    let echoed = take_fields(payload, &mut rest)?;

    let fields = headers.len() + trailers.len() + selectors.len() + echoed.len();
    let trailers = (flags & HAS_TRAILERS != 0).then(|| Box::new(trailers));
    let selectors = selectors.iter().map(|(name, form)| (name.clone(), form.clone())).collect();
    let parts = StoredParts {
        status,
        variant: Variant::new(selectors, &headers),
        headers,
        body: FullBody { data: payload.slice_ref(rest), trailers },
        age,
        allows_authorization: flags & ALLOWS_AUTHORIZATION != 0,
        has_generated_etag: flags & HAS_GENERATED_ETAG != 0,
        renewals: flags >> RENEWALS_SHIFT,
        declared,
        echoed: echoed.keys().cloned().collect(),
    };
    Some((parts, payload.len() - rest.len() + fields * FIELD_OVERHEAD))
}

fn put_fields<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    let count_at = out.len();
    let mut count = 0;
    out.put_u32_le(count);
    for (name, value) in fields {
        count += 1;
        out.put_u8(value.is_sensitive().into());
        for bytes in [name.as_str().as_bytes(), value.as_bytes()] {
            out.put_u32_le(bytes.len() as u32);
            out.put_slice(bytes);
        }
    }
    out[count_at..count_at + 4].copy_from_slice(&count.to_le_bytes());
}

fn take_fields(payload: &Bytes, rest: &mut &[u8]) -> Option<HeaderMap> {
    let count = rest.try_get_u32_le().ok()? as usize;
    // With room for one more, a clone need not rehash when a server adds `Content-Length`.
    let mut fields = HeaderMap::try_with_capacity(count + usize::from(count > 0)).ok()?;
    for _ in 0..count {
        let is_sensitive = rest.try_get_u8().ok()? != 0;
        let mut take_bytes = || {
            let len = rest.try_get_u32_le().ok()?;
            rest.split_off(..len as usize)
        };
        // Static names and values are cheaper for a hit to clone.
        let name = match take_bytes()? {
            b"cache-status" => CACHE_STATUS,
            name => HeaderName::from_bytes(name).ok()?,
        };
        let bytes = take_bytes()?;
        let from_payload = || HeaderValue::from_maybe_shared(payload.slice_ref(bytes)).ok();
        let mut value = statics::find(bytes).or_else(from_payload)?;
        value.set_sensitive(is_sensitive);
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}
