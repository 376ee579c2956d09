//! Reading the payloads that release 0.1.0 stored.
//!
//! One is: status (2 bytes), flags (1), age in seconds (4), the declared TTL and stale windows in
//! microseconds (8 each), four lists of fields, and the body. A list is a count (4), then for each
//! field whether it is sensitive (1), its name and its value, each behind its length (4).

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;

use super::format::StoredParts;
use crate::http::body::FullBody;

const ALLOWS_AUTHORIZATION: u8 = 1;
const HAS_GENERATED_ETAG: u8 = 2;
const HAS_TRAILERS: u8 = 4;
/// The flags from this bit up count the renewals.
const RENEWALS_SHIFT: u8 = 5;
const UNDECLARED: u64 = u64::MAX;

/// `None` for a payload of any later release, whose first bytes are no status.
pub(super) fn decode(mut rest: &[u8]) -> Option<StoredParts> {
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
    let headers = take_fields(&mut rest)?;
    let trailers = take_fields(&mut rest)?;
    let selectors = take_fields(&mut rest)?;
    let echoed = take_fields(&mut rest)?;

    let trailers = (flags & HAS_TRAILERS != 0).then(|| Box::new(trailers));
    Some(StoredParts {
        status,
        headers,
        body: FullBody { data: Bytes::copy_from_slice(rest), trailers },
        selectors: selectors.iter().map(|(name, form)| (name.clone(), form.clone())).collect(),
        age,
        allows_authorization: flags & ALLOWS_AUTHORIZATION != 0,
        has_generated_etag: flags & HAS_GENERATED_ETAG != 0,
        renewals: flags >> RENEWALS_SHIFT,
        declared,
        echoed: echoed.keys().cloned().collect(),
    })
}

fn take_fields(rest: &mut &[u8]) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for _ in 0..rest.try_get_u32_le().ok()? {
        let is_sensitive = rest.try_get_u8().ok()? != 0;
        let mut take_bytes = || {
            let len = rest.try_get_u32_le().ok()?;
            rest.split_off(..len as usize)
        };
        let name = HeaderName::from_bytes(take_bytes()?).ok()?;
        let mut value = HeaderValue::from_bytes(take_bytes()?).ok()?;
        value.set_sensitive(is_sensitive);
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}
