//! Whether a request may use the cache, and under which key.
//!
//! A key starts with its *partition*, which the layer's options add, and goes on with the request.

use axum::extract::OriginalUri;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONNECTION, FORWARDED, HOST, RANGE, REFERER,
    USER_AGENT,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use smallvec::SmallVec;
use tower_levee_core::front_end::{KeyBuf, LayerContext};

use super::RequestFlags;
use crate::http::Reason;
use crate::http::config::{Config, Credentials};
use crate::http::rules::directives::{Directives, pragma_no_cache};
use crate::http::rules::names::{HeaderKind, kind_of};
use crate::http::rules::{field, range};

/// Whether [`write_partition`] has anything to do.
#[inline]
pub(crate) fn has_partition(config: &Config) -> bool {
    !config.scope.is_empty()
        || !config.key_parts.is_empty()
        || config.cache_if.is_some()
        || matches!(config.credentials, Credentials::PerCaller(_))
}

/// Writes the partition, and returns whether it names the caller.
pub(crate) fn write_partition(
    key: &mut KeyBuf,
    request: &Parts,
    config: &Config,
) -> Result<bool, Reason> {
    if config.cache_if.as_ref().is_some_and(|allows| !allows(request)) {
        return Err(Reason::Declined);
    }
    if !config.scope.is_empty() {
        write_field(key, b's', config.scope.as_bytes());
    }
    for part in &config.key_parts {
        write_field(key, b'p', &part(request));
    }
    let Credentials::PerCaller(identify) = &config.credentials else { return Ok(false) };
    let Some(caller) = identify(request) else { return Ok(false) };
    write_field(key, b'c', &caller);
    Ok(true)
}

/// Writes the rest of the key, or says why the request must go past the cache.
#[inline(always)]
pub(crate) fn write_request<B>(
    key: &mut KeyBuf,
    request: &Request<B>,
    names_caller: bool,
    body: Option<&[u8]>,
    config: &Config,
) -> Result<RequestFlags, Reason> {
    let is_shared = matches!(config.credentials, Credentials::Shared);
    let mut flags = RequestFlags {
        needs_narrowing: request.method() == Method::HEAD,
        partition_len: key.as_bytes().len(),
        ..RequestFlags::default()
    };

    let mut keyed = SmallVec::<[(&HeaderName, &HeaderValue); 8]>::new();
    let mut host = None;
    let mut accept = None;
    let mut language = None;
    let mut has_forwarded = false;
    for (name, value) in request.headers() {
        // Nearly every request has these. Comparing standard names is quicker than `kind_of`.
        match *name {
            USER_AGENT | ACCEPT_ENCODING | REFERER | CONNECTION => continue,
            HOST if keep_first(&mut host, value) => continue,
            ACCEPT if counts(name, config) && keep_first(&mut accept, value) => continue,
            ACCEPT_LANGUAGE if counts(name, config) && keep_first(&mut language, value) => continue,
            _ => {}
        }
        match kind_of(name) {
            HeaderKind::Keyed | HeaderKind::Unlisted if !counts(name, config) => {}
            HeaderKind::Keyed | HeaderKind::Unlisted | HeaderKind::Host => {
                keyed.push((name, value))
            }
            HeaderKind::Narrowing if name == RANGE && !range::is_in_bytes(value.as_bytes()) => {
                return Err(Reason::Precondition);
            }
            HeaderKind::Narrowing if body.is_none() => flags.needs_narrowing = true,
            HeaderKind::Narrowing | HeaderKind::Precondition => return Err(Reason::Precondition),
            HeaderKind::Forwarded => has_forwarded = counts(name, config),
            HeaderKind::Authorization | HeaderKind::Cookie if names_caller || is_shared => {}
            HeaderKind::Authorization if config.trust_vary => flags.has_authorization = true,
            HeaderKind::Authorization => return Err(Reason::Authorization),
            HeaderKind::Cookie if config.trust_vary || all_cookies_ignored(value, config) => {}
            HeaderKind::Cookie => return Err(Reason::Cookie),
            HeaderKind::Directive if config.honors_client_no_cache => {
                flags.forces_reload = forces_reload(request.headers())?
            }
            HeaderKind::Directive | HeaderKind::Harmless => {}
            HeaderKind::Upgrade => return Err(Reason::Upgrade),
        }
    }

    // Layers with different rules must not take each other's entries.
    key.mark(b'0' + u8::from(config.trust_vary) + 2 * u8::from(is_shared));
    write_target(key, request, host, config);
    for (mark, value) in [(b'a', accept), (b'l', language)] {
        if let Some(value) = value {
            write_field(key, mark, value);
        }
    }
    // The order of names does not matter. A stable sort keeps the order of one name's lines.
    keyed.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    for (name, value) in keyed {
        write_field(key, b'h', name.as_str().as_bytes());
        key.field(value.as_bytes().trim_ascii());
    }
    if has_forwarded {
        write_forwarded(key, request.headers());
    }
    if let Some(body) = body {
        write_field(key, b'b', body);
    }
    Ok(flags)
}

#[inline]
fn write_target<B>(key: &mut KeyBuf, request: &Request<B>, host: Option<&[u8]>, config: &Config) {
    let uri = original_uri(request);
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    let keyed_host = if config.ignores_host { None } else { authority.or(host) };
    write_lowercase(key, keyed_host.unwrap_or_default());
    key.field(uri.path().as_bytes());
    if let Some(scheme) = uri.scheme_str().filter(|&scheme| scheme != "http") {
        write_field(key, b'S', scheme.as_bytes());
    }
    if let (Some(host), Some(authority)) = (host, authority)
        && !host.eq_ignore_ascii_case(authority)
    {
        write_field(key, b'H', host);
    }
    if let Some(query) = uri.query() {
        write_query(key, query, config);
    }
    // A nested router only shortens the path. Any other change is a middleware's rewrite, which
    // the response may depend on.
    let current = request.uri();
    let is_only_nested = || {
        (uri.path().ends_with(current.path()) || current.path() == "/")
            && uri.query() == current.query()
            && uri.authority() == current.authority()
    };
    if !std::ptr::eq(uri, current) && !is_only_nested() {
        write_field(key, b'R', current.to_string().as_bytes());
    }
}

#[inline]
fn write_lowercase(key: &mut KeyBuf, text: &[u8]) {
    // Unlike `any`, a fold has no early exit, so it compiles to checks of many bytes at once.
    let has_uppercase = text.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
    if has_uppercase { key.field(&text.to_ascii_lowercase()) } else { key.field(text) }
}

fn write_query(key: &mut KeyBuf, query: &str, config: &Config) {
    if config.ignored_params.is_empty() {
        return write_field(key, b'Q', query.as_bytes());
    }
    for pair in query.split('&') {
        // To some servers a semicolon starts another parameter, which an ignored one must not hide.
        if !is_listed(pair.as_bytes(), &config.ignored_params) || pair.contains(';') {
            write_field(key, b'q', pair.as_bytes());
        }
    }
}

/// Writes `Forwarded` without its addresses, which are harmless. Its host and scheme are not.
fn write_forwarded(key: &mut KeyBuf, headers: &HeaderMap) {
    for hop in field::members(headers, &FORWARDED) {
        key.mark(b'F');
        for pair in field::split(hop, b';') {
            let (name, _) = field::parameter(pair);
            if !name.eq_ignore_ascii_case(b"for") && !name.eq_ignore_ascii_case(b"by") {
                write_field(key, b'f', pair);
            }
        }
    }
}

#[inline(always)]
fn write_field(key: &mut KeyBuf, mark: u8, field: &[u8]) {
    key.mark(mark);
    key.field(field);
}

/// Keeps `value` if it is a header's first line, and returns whether it is.
#[inline]
fn keep_first<'a>(line: &mut Option<&'a [u8]>, value: &'a HeaderValue) -> bool {
    line.is_none() && line.replace(value.as_bytes().trim_ascii()).is_none()
}

/// The URI that the client sent, before a nested router took its prefix off.
#[inline]
pub(crate) fn original_uri<B>(request: &Request<B>) -> &Uri {
    request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0)
}

/// Whether the layer's options leave in the key a header that the defaults put there.
#[inline]
fn counts(name: &HeaderName, config: &Config) -> bool {
    !config.trust_vary && !config.ignored_headers.contains(name)
}

/// Whether the whole of a request header is in the key.
pub(crate) fn is_keyed(name: &HeaderName, config: &Config) -> bool {
    matches!(kind_of(name), HeaderKind::Keyed | HeaderKind::Unlisted) && counts(name, config)
}

/// Whether the name in `name=value` is among `patterns`, where a final `*` matches any ending.
fn is_listed(pair: &[u8], patterns: &[String]) -> bool {
    let (name, _) = field::parameter(pair);
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

fn all_cookies_ignored(line: &HeaderValue, config: &Config) -> bool {
    let ignored = &config.ignored_cookies;
    // A server splits at every semicolon, quoted or not.
    let mut cookies = line.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    cookies.all(|cookie| cookie.is_empty() || (!ignored.is_empty() && is_listed(cookie, ignored)))
}

fn forces_reload(headers: &HeaderMap) -> Result<bool, Reason> {
    let directives = Directives::of(headers);
    if directives.no_store {
        return Err(Reason::ClientNoStore);
    }
    let wants_new = directives.max_age.is_some_and(|age| age.is_zero());
    Ok(directives.no_cache || wants_new || pragma_no_cache(headers))
}

/// Logs the headers that split the cache without anyone having asked for that.
pub(crate) fn log_unlisted_headers(headers: &HeaderMap, config: &Config, layer: &LayerContext) {
    for name in headers.keys().filter(|name| kind_of(name) == HeaderKind::Unlisted) {
        if counts(name, config) && layer.count_unlisted_header(name.as_str()) {
            tracing::info!(header = %name, "this request header is part of the cache key; if no response depends on it, call `ignore_header`");
        }
    }
}
