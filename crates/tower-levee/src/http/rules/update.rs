//! Renewing a stored response with the origin's 304 (RFC 9111, section 3.2).

use http::HeaderMap;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG, VARY,
};

use super::field::{members, split};

/// The headers of `stored`, brought up to date by those of a 304.
pub(crate) fn update(mut stored: HeaderMap, mut fresh: HeaderMap) -> HeaderMap {
    // These would make the renewed response look old.
    stored.remove(DATE);
    stored.remove(AGE);
    // These describe the stored bytes. A framework may fill them in for the 304's empty body.
    for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_RANGE] {
        fresh.remove(name);
    }
    // The stored `ETag` stays too. Under a new one, the origin would confirm old bytes for ever.
    if stored.contains_key(ETAG) {
        fresh.remove(ETAG);
    }
    // A compression layer adds its `Vary` only to a response that has a body.
    for line in stored.get_all(VARY) {
        let is_kept =
            |name: &[u8]| members(&fresh, &VARY).any(|kept| kept.eq_ignore_ascii_case(name));
        if !split(line.as_bytes(), b',').all(is_kept) {
            fresh.append(VARY, line.clone());
        }
    }
    stored.extend(fresh);
    stored
}
