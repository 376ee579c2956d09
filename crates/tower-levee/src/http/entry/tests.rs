//! The bytes of payloads, which outlive the release that stored them.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;

use super::*;
use crate::http::body::FullBody;

fn fields(fields: &[(&'static str, &'static str)]) -> HeaderMap {
    let field = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    fields.iter().map(field).collect()
}

fn open(payload: &[u8]) -> Option<StoredParts> {
    Some(StoredResponse::from_redis(payload)?.0.downcast::<StoredResponse>().unwrap().parts())
}

/// Both of the pinned payloads hold this, which has every part that a payload can have.
fn assert_whole(parts: &StoredParts) {
    assert_eq!((parts.status, parts.age, parts.renewals), (StatusCode::NOT_FOUND, 7, 2));
    assert!(parts.allows_authorization && parts.has_generated_etag);
    let declared = CachePolicy::new().ttl(Duration::from_secs(60)).stale_if_error(Duration::ZERO);
    assert_eq!(parts.declared, declared);
    let headers =
        [("content-length", "2"), ("content-encoding", "gzip"), ("x-a", "b"), ("x-a", "c")];
    assert_eq!(parts.headers, fields(&headers));
    let sensitive: Vec<_> = parts.headers.values().map(HeaderValue::is_sensitive).collect();
    assert_eq!(sensitive, [false, false, true, false]);
    assert_eq!(parts.body.data, "hi");
    assert_eq!(parts.body.trailers.as_deref(), Some(&fields(&[("grpc-status", "0")])));
    assert_eq!(HeaderMap::from_iter(parts.selectors.clone()), fields(&[("origin", "=o")]));
    assert_eq!(parts.echoed, ["x-request-id"]);
}

const OF_THE_FIRST_RELEASE: &[u8] = b"\x94\x01\x47\x07\0\0\0\
    \x00\x87\x93\x03\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\
    \x04\0\0\0\
    \0\x0e\0\0\0content-length\x01\0\0\x002\
    \0\x10\0\0\0content-encoding\x04\0\0\0gzip\
    \x01\x03\0\0\0x-a\x01\0\0\0b\
    \0\x03\0\0\0x-a\x01\0\0\0c\
    \x01\0\0\0\0\x0b\0\0\0grpc-status\x01\0\0\x000\
    \x01\0\0\0\0\x06\0\0\0origin\x02\0\0\0=o\
    \x01\0\0\0\0\x0c\0\0\0x-request-id\0\0\0\0\
    hi";

const OF_THIS_RELEASE: &[u8] = b"\xf7\x2b\x94\x03\x07\x80\x8e\xce\x1c\0\
    \x01\x04\x40\x04=o\
    \x01\x02\x42\x43\
    \x01\x02\x36\x03\
    \x04\x12\x04\x01\x0a\x31\x80\x03x-a\x02b\0\x03x-a\x02c\
    hi";

#[test]
fn a_payload_of_the_first_release_opens_whole() {
    assert_whole(&open(OF_THE_FIRST_RELEASE).unwrap());
}

#[test]
fn a_payload_is_these_bytes() {
    let parts = open(OF_THIS_RELEASE).unwrap();
    assert_whole(&parts);
    assert_eq!(&*format::encode(&parts), OF_THIS_RELEASE);
}

#[test]
fn a_payload_of_a_later_version_is_a_miss() {
    let mut payload = OF_THIS_RELEASE.to_vec();
    payload[1] += 1 << 5;
    assert!(open(&payload).is_none());
}

fn plain(headers: HeaderMap) -> StoredParts {
    StoredParts {
        status: StatusCode::OK,
        headers,
        body: FullBody { data: vec![0; 1024].into(), trailers: None },
        selectors: Default::default(),
        age: 0,
        allows_authorization: false,
        has_generated_etag: false,
        renewals: 0,
        declared: CachePolicy::new(),
        echoed: Vec::new(),
    }
}

#[test]
fn a_usual_head_is_little_more_than_its_validators_and_its_date() {
    let parts = plain(fields(&[
        ("content-type", "application/json"),
        ("content-length", "1024"),
        ("cache-control", "public, max-age=3600"),
        ("etag", "\"000000000000002a\""),
        ("last-modified", "Tue, 14 Nov 2023 22:13:20 GMT"),
        ("age", "0"),
        ("cache-status", "levee; hit; detail=memory"),
        ("date", "Wed, 15 Nov 2023 08:00:00 GMT"),
    ]));
    assert_eq!(format::encode(&parts).len() - 1024, 96);
}

#[test]
fn a_response_with_more_headers_than_a_map_is_sure_to_hold_is_refused() {
    for (count, is_stored) in [(6000, true), (6001, false)] {
        let field = |n| (format!("x-{n}").parse().unwrap(), HeaderValue::from(n));
        let parts = plain((0..count).map(field).collect());
        let opened = StoredResponse::new(&parts, None).map(|stored| stored.parts().headers);
        assert_eq!(opened, is_stored.then_some(parts.headers));
    }
}

#[test]
fn any_list_of_names_is_unpacked_as_it_was_with_a_template_or_without() {
    // There are more lists than templates, and every character that a name can have.
    let odd = (0..=u8::MAX).filter_map(|byte| HeaderName::from_bytes(&[b'x', byte]).ok());
    let long = (60..70).map(|len| "x".repeat(len).parse().unwrap());
    let numbered = (0..400).map(|number| format!("x-{number}").parse().unwrap());
    for (index, name) in odd.chain(long).chain(numbered).enumerate() {
        // The second response finds what the first has left.
        for first in [0, 100] {
            let mut headers = fields(&[("vary", "origin"), ("etag", "\"a\""), ("vary", "accept")]);
            for number in first..=first + index % 40 {
                let mut value = HeaderValue::from(number);
                value.set_sensitive(number == 100);
                headers.append(&name, value);
            }
            let opened =
                StoredResponse::new(&plain(headers.clone()), None).unwrap().parts().headers;
            assert_eq!(format!("{opened:?}"), format!("{headers:?}"));
        }
    }
}
