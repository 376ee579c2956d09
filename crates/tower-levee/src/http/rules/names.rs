//! Which headers mean what to the cache.
//!
//! Headers are listed by their whole names, because some `x-forwarded-*`, `cf-*` and `x-amzn-*`
//! headers say who the caller is.

use http::HeaderName;

/// What a request header does to the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderKind {
    /// Not in the key, and matters only if a response varies on it.
    Harmless,
    /// A condition or a range: not in the key, but it can cut down the answer from an entry.
    Narrowing,
    /// Not in the key, but it may ask for a reload.
    Directive,
    /// Only the origin can evaluate it.
    Precondition,
    Upgrade,
    Host,
    Authorization,
    Cookie,
    /// Part of the key, without the addresses in it.
    Forwarded,
    /// Part of the key, and known to belong there.
    Keyed,
    /// Part of the key, because it might say who the caller is.
    Unlisted,
}

#[inline]
pub(crate) fn kind_of(name: &HeaderName) -> HeaderKind {
    match name.as_str() {
        "host" => HeaderKind::Host,
        "authorization" => HeaderKind::Authorization,
        "cookie" => HeaderKind::Cookie,
        "upgrade" => HeaderKind::Upgrade,
        "forwarded" => HeaderKind::Forwarded,
        "cache-control" | "pragma" => HeaderKind::Directive,
        "if-match" | "if-unmodified-since" => HeaderKind::Precondition,
        "if-none-match" | "if-modified-since" | "if-range" | "range" => HeaderKind::Narrowing,
        "accept"
        | "accept-charset"
        | "accept-language"
        | "origin"
        | "content-type"
        | "content-encoding"
        | "proxy-authorization"
        | "x-forwarded-host"
        | "x-forwarded-port"
        | "x-forwarded-proto"
        | "grpc-accept-encoding"
        | "grpc-encoding" => HeaderKind::Keyed,
        "accept-encoding"
        | "user-agent"
        | "referer"
        | "via"
        | "priority"
        | "dnt"
        | "upgrade-insecure-requests"
        | "content-length"
        | "grpc-timeout"
        | "cdn-loop" => HeaderKind::Harmless,
        name if is_hop_by_hop(name) || is_client_address(name) || is_trace(name) => {
            HeaderKind::Harmless
        }
        name if name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") => {
            HeaderKind::Harmless
        }
        _ => HeaderKind::Unlisted,
    }
}

/// Parses the argument of `ignore_header`, and panics if that header cannot be ignored.
#[track_caller]
pub(crate) fn ignorable(name: &str) -> HeaderName {
    let Ok(name) = HeaderName::try_from(name) else {
        panic!("`ignore_header`: {name:?} is not a header name")
    };
    match kind_of(&name) {
        HeaderKind::Host | HeaderKind::Upgrade | HeaderKind::Precondition => {
            panic!("`ignore_header`: `{name}` changes what a request means, and cannot be ignored")
        }
        HeaderKind::Authorization | HeaderKind::Cookie => panic!(
            "`ignore_header`: `{name}` identifies callers; use `ignore_cookie`, `per_caller` or `shared`"
        ),
        _ => name,
    }
}

/// Whether a response header is about one exchange, and so is never replayed.
pub(crate) fn is_per_exchange(name: &HeaderName) -> bool {
    let name = name.as_str();
    is_hop_by_hop(name)
        || is_trace(name)
        || ["ratelimit", "x-ratelimit", "x-rate-limit"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "proxy-authenticate"
                | "proxy-authentication-info"
                | "proxy-authorization"
                | "authentication-info"
        )
}

#[inline]
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection" | "keep-alive" | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
    )
}

#[inline]
#[rustfmt::skip]
fn is_client_address(name: &str) -> bool {
    matches!(
        name,
        "x-forwarded-for" | "x-original-forwarded-for" | "x-real-ip" | "x-client-ip"
        | "x-cluster-client-ip" | "true-client-ip" | "x-envoy-external-address"
        // CDNs and clouds.
        | "cf-connecting-ip" | "cf-connecting-ipv6" | "cf-pseudo-ipv4" | "cloudfront-viewer-address"
        | "fastly-client-ip" | "fly-client-ip" | "x-appengine-user-ip"
        | "x-azure-clientip" | "x-azure-socketip"
    )
}

/// Request ids, correlation ids and traces.
#[inline]
#[rustfmt::skip]
pub(crate) fn is_trace(name: &str) -> bool {
    matches!(
        name,
        "x-request-id" | "request-id" | "x-correlation-id" | "correlation-id" | "x-trace-id"
        | "x-request-start" | "x-queue-start"
        // W3C and Zipkin.
        | "traceparent" | "tracestate" | "traceresponse" | "baggage"
        | "b3" | "x-b3-traceid" | "x-b3-spanid" | "x-b3-parentspanid" | "x-b3-sampled" | "x-b3-flags"
        // Other tracers.
        | "uber-trace-id" | "x-ot-span-context" | "grpc-trace-bin" | "grpc-tags-bin" | "sentry-trace"
        | "x-datadog-trace-id" | "x-datadog-parent-id" | "x-datadog-sampling-priority"
        | "x-datadog-origin" | "x-datadog-tags"
        // AWS, Google and Azure.
        | "x-amzn-trace-id" | "x-amzn-requestid" | "x-amz-request-id" | "x-amz-cf-id"
        | "x-cloud-trace-context" | "x-azure-ref" | "x-azure-requestchain" | "x-appgw-trace-id"
        | "x-arr-log-id" | "x-ms-request-id" | "x-ms-client-request-id" | "request-context"
        // CDNs and proxies.
        | "cf-ray" | "fly-request-id" | "x-varnish"
        | "x-client-trace-id" | "x-envoy-attempt-count" | "x-envoy-expected-rq-timeout-ms"
    )
}
