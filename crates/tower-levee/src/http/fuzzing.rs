//! What must hold of each parser, for any input. The fuzz targets and the property tests share
//! these. Each panics on a fault.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, RANGE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tower_levee_core::CachePolicy;

use super::body::FullBody;
use super::entry::unpacked::Unpacked;
use super::entry::{StoredResponse, format};
use super::request::{RequestFlags, RequestView};
use super::response::narrow::narrow;
use super::rules::conditional::Validators;
use super::rules::directives::Directives;
use super::rules::freshness::{Exchange, Shareable};
use super::rules::range::{Selection, select};
use super::rules::{bans, revalidation, tags, vary};

/// The headers that the rules read.
const NAMES: [&str; 28] = [
    "cache-control",
    "cdn-cache-control",
    "pragma",
    "expires",
    "date",
    "age",
    "last-modified",
    "etag",
    "vary",
    "content-encoding",
    "accept-encoding",
    "accept-language",
    "if-none-match",
    "if-modified-since",
    "if-range",
    "range",
    "cache-tag",
    "cache-groups",
    "cache-group-invalidation",
    "location",
    "content-location",
    "set-cookie",
    "cookie",
    "accept",
    "surrogate-control",
    "surrogate-key",
    "x-accel-expires",
    "content-security-policy",
];

/// Each line is a header, whose first byte chooses its name.
pub(super) fn to_headers(data: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_first()?;
        let name = HeaderName::from_static(NAMES[usize::from(*name) % NAMES.len()]);
        Some((name, HeaderValue::from_bytes(value).ok()?))
    };
    data.split(|&byte| byte == b'\n').take(64).filter_map(header).collect()
}

/// The headers are read as a request and as its response.
pub fn headers(data: &[u8]) {
    let headers = to_headers(data);
    freshness(&headers);
    ranges(&headers);

    if let Ok(selectors) = vary::selectors(&headers, &headers, |_| false) {
        let variant = vary::Variant::new(selectors, &headers);
        assert!(variant.suits(&headers), "a response suits its own request");
    }
    let url = url::Url::parse("http://localhost/a/b").ok();
    let _ = (tags::of_response(&headers), tags::of_write(url.as_ref(), &headers));
    let _ = (bans::forbid_storing(&headers), revalidation::conditions(&headers, 0));
    assert!(revalidation::confirms(&headers, &headers), "a response confirms itself");
    let updated = revalidation::update(headers.clone(), HeaderMap::new());
    assert_eq!(Directives::of(&updated), Directives::of(&headers));
}

fn freshness(headers: &HeaderMap) {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    for trust_vary in [false, true] {
        let exchange = Exchange {
            status: StatusCode::OK,
            headers,
            declared: &CachePolicy::new(),
            defaults: &Duration::from_secs(60).into(),
            trust_vary,
            has_authorization: false,
            now,
            delay: Duration::from_secs(1),
        };
        let Ok(shareable) = Shareable::of(exchange) else { continue };
        assert!(!headers.contains_key(SET_COOKIE));
        let _ = shareable.freshness();
    }

    let mut shouted = HeaderMap::new();
    for line in headers.get_all(CACHE_CONTROL) {
        let line = HeaderValue::from_bytes(&line.as_bytes().to_ascii_uppercase());
        shouted.append(CACHE_CONTROL, line.expect("still a value"));
    }
    assert_eq!(Directives::of(&shouted), Directives::of(headers), "letter case does not matter");
    shouted.append(CACHE_CONTROL, HeaderValue::from_static("private"));
    assert!(Directives::of(&shouted).private, "no line hides the next");
}

fn ranges(headers: &HeaderMap) {
    const BODY: &[u8] = b"0123456789";
    if let Some(Selection::Part(range)) =
        headers.get(RANGE).map(|range| select(range.as_bytes(), BODY.len()))
    {
        assert!(range.start < range.end && range.end <= BODY.len());
    }
    let mut response = Response::new(FullBody { data: Bytes::from_static(BODY), trailers: None });
    narrow(&mut response, &Validators::of(headers), &Method::GET, headers);
    match response.status().as_u16() {
        200 => assert_eq!(response.body().data, BODY),
        206 => {
            assert_eq!(response.headers()["content-length"], response.body().data.len().to_string())
        }
        _ => assert!(response.body().data.is_empty()),
    }
}

/// Whatever is taken for a stored response unpacks whole, and survives being encoded again.
pub fn response(data: &[u8]) {
    let open = |payload| StoredResponse::from_redis(payload)?.0.downcast::<StoredResponse>().ok();
    let Some(stored) = open(data) else { return };
    let parts = stored.clone().parts();
    let payload = format::encode(&parts);
    let again = open(&payload).expect("what was encoded decodes").parts();
    assert_eq!((again.status, &again.headers), (parts.status, &parts.headers));
    assert_eq!((&again.body.data, &again.body.trailers), (&parts.body.data, &parts.body.trailers));
    assert_eq!(format::encode(&again), payload);
    let flags =
        RequestFlags { needs_narrowing: true, has_authorization: true, ..Default::default() };
    let request =
        RequestView { method: &Method::GET, headers: &parts.headers, lossy_uri: None, flags };
    let _ = (stored.suits(&request), Unpacked::to_keep(stored).0.to_response(&request));
}
