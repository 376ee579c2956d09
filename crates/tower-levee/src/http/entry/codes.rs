//! The header names and values that a payload gives by their places in these tables. They are
//! static, so a hit neither allocates them nor counts references to them.
//!
//! The places are stored in Redis, so a table may only grow at its end. An older release takes a
//! payload with a place that it does not know for a miss.

use http::{HeaderName, HeaderValue};

macro_rules! table {
    ($table:ident: $type:ident = $($text:literal,)*) => {
        pub(super) static $table: [$type; [$($text),*].len()] = [$($type::from_static($text)),*];
    };
}

table! {
    NAMES: HeaderName =
    "age", "cache-status", "content-type", "content-length", "cache-control", "etag",
    "last-modified", "date", "vary", "content-encoding", "expires", "server", "location", "link",
    "accept-ranges", "allow", "alt-svc", "content-disposition", "content-language",
    "content-location", "content-security-policy", "content-security-policy-report-only", "pragma",
    "referrer-policy", "retry-after", "strict-transport-security", "trailer", "via",
    "x-content-type-options", "x-dns-prefetch-control", "x-frame-options", "x-xss-protection",
    "access-control-allow-credentials", "access-control-allow-headers",
    "access-control-allow-methods", "access-control-allow-origin", "access-control-expose-headers",
    "access-control-max-age", "timing-allow-origin", "cross-origin-embedder-policy",
    "cross-origin-opener-policy", "cross-origin-resource-policy", "origin-agent-cluster",
    "permissions-policy", "x-download-options", "x-permitted-cross-domain-policies", "x-powered-by",
    "x-robots-tag", "cache-tag", "cache-groups", "cdn-cache-control", "surrogate-control",
    "surrogate-key", "grpc-status", "grpc-message", "grpc-encoding", "grpc-accept-encoding",
    "accept", "accept-charset", "accept-encoding", "accept-language", "authorization", "cookie",
    "origin", "user-agent", "x-request-id", "x-correlation-id", "traceparent",
}

// Those that start with `=` are the forms of request headers that responses vary on.
table! {
    VALUES: HeaderValue =
    "0", "levee; hit; detail=memory", "application/json", "application/json; charset=utf-8",
    "application/grpc", "application/javascript", "application/octet-stream", "application/xml",
    "image/jpeg", "image/png", "image/svg+xml", "image/webp", "text/css", "text/html",
    "text/html; charset=utf-8", "text/html; charset=UTF-8", "text/javascript", "text/plain",
    "text/plain; charset=utf-8", "accept-encoding", "Accept-Encoding", "origin", "Origin", "gzip",
    "br", "zstd", "identity", "=gzip", "=gzip, br", "=gzip, deflate", "=gzip, deflate, br",
    "=gzip, deflate, br, zstd", "", "*", "bytes", "true", "nosniff", "DENY", "SAMEORIGIN",
    "1; mode=block", "same-origin", "no-referrer", "strict-origin-when-cross-origin",
    "max-age=31536000; includeSubDomains", "nginx", "no-cache", "public",
    "public, max-age=31536000, immutable", "max-age=60", "max-age=300", "max-age=600",
    "max-age=3600", "max-age=86400", "max-age=604800", "max-age=31536000", "public, max-age=60",
    "public, max-age=300", "public, max-age=600", "public, max-age=3600", "public, max-age=86400",
    "public, max-age=604800", "public, max-age=31536000",
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_released_places_stay() {
        let names = NAMES[..68].iter().map(|name| name.as_str().as_bytes());
        let all: Vec<_> = names.chain(VALUES[..62].iter().map(HeaderValue::as_bytes)).collect();
        assert_eq!(hex::encode(&Sha256::digest(all.join(&b'\n'))[..8]), "bc007da1182c2aca");
    }
}
