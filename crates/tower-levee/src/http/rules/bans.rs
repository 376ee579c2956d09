//! Headers that tell other proxies not to keep a response.
//!
//! An origin that was written for nginx, Varnish or a CDN may mark its personal pages in this way
//! alone. So a ban counts here too. A lifetime that is meant for another proxy does not.

use http::HeaderMap;

use super::field::{number, parameter, split};

pub(crate) fn forbid_storing(response: &HeaderMap) -> bool {
    response.iter().any(|(name, line)| match name.as_str() {
        "x-accel-expires" => is_accel_ban(line.as_bytes().trim_ascii()),
        "surrogate-control"
        | "edge-control"
        | "akamai-cache-control"
        | "x-litespeed-cache-control" => has_ban(line.as_bytes()),
        name => name.ends_with("-cdn-cache-control") && has_ban(line.as_bytes()),
    })
}

/// nginx takes seconds, or `@` and a time. Zero seconds or a time at the epoch mean "never".
fn is_accel_ban(value: &[u8]) -> bool {
    matches!(value, b"@0" | b"@1") || value.eq_ignore_ascii_case(b"off") || number(value) == Some(0)
}

fn has_ban(line: &[u8]) -> bool {
    let line = line.to_ascii_lowercase();
    // After a semicolon, `Surrogate-Control` names the proxy that a directive is meant for.
    let mut directives = split(&line, b',').flat_map(|member| split(member, b';'));
    directives.any(|directive| match parameter(directive) {
        (b"no-store" | b"no-cache" | b"private" | b"bypass-cache", _) => true,
        (b"max-age" | b"s-maxage" | b"cache-maxage", Some(lifetime)) => is_zero(lifetime),
        _ => false,
    })
}

/// Akamai adds a unit, as in `0s`, and `Surrogate-Control` a stale window, as in `0+60`.
fn is_zero(lifetime: &[u8]) -> bool {
    let mut pieces = lifetime.split(|byte| b"+smhd".contains(byte));
    pieces.next().and_then(number) == Some(0)
}
