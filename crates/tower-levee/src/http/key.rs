//! Reading a request: whether it may use the cache, and under which key.

use axum::extract::OriginalUri;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONNECTION, FORWARDED, HOST, RANGE, REFERER,
    USER_AGENT,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use smallvec::SmallVec;
use tower_levee_core::front_end::{KeyBuf, LayerContext};

use super::rules::directives::{Directives, pragma_no_cache};
use super::rules::field::{members, parameter, split};
use super::rules::names::{Role, role};
use super::rules::range::is_in_bytes;
use super::rules::reason::Reason;
use super::settings::{Callers, Settings};

/// What a request asks for besides its key.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wishes {
    /// It is a HEAD, is conditional or has a range.
    pub narrowed: bool,
    /// It has an `Authorization` that neither is in the key nor has been declared irrelevant.
    pub authorized: bool,
    /// It may not be answered from an entry.
    pub reload: bool,
    /// The length of the key's *partition*: its scope, its custom parts and its caller.
    pub partition: usize,
}

/// Writes the rest of the key, after its partition, or says why the request has none. `content` is
/// its body, and `is_named` is whether the partition names its caller.
#[inline(always)]
pub(super) fn write_key<B>(
    key: &mut KeyBuf,
    request: &Request<B>,
    is_named: bool,
    content: Option<&[u8]>,
    settings: &Settings,
) -> Result<Wishes, Reason> {
    let is_shared = matches!(settings.callers, Callers::Shared);
    let mut wishes = Wishes {
        narrowed: request.method() == Method::HEAD,
        partition: key.as_bytes().len(),
        ..Wishes::default()
    };

    let mut keyed = SmallVec::<[(&HeaderName, &HeaderValue); 8]>::new();
    let (mut host, mut accept, mut language, mut forwarded) = (None, None, None, false);
    for (name, value) in request.headers() {
        // Nearly every request has these. Comparing standard names is quicker than reading them.
        match *name {
            USER_AGENT | ACCEPT_ENCODING | REFERER | CONNECTION => continue,
            HOST if first(&mut host, value) => continue,
            ACCEPT if settings.keys_on(name) && first(&mut accept, value) => continue,
            ACCEPT_LANGUAGE if settings.keys_on(name) && first(&mut language, value) => continue,
            _ => {}
        }
        match role(name) {
            Role::Harmless => {}
            Role::Keyed | Role::Unlisted => {
                keyed.extend(settings.keys_on(name).then_some((name, value)))
            }

            Role::Host => keyed.push((name, value)),
            Role::Narrowing if name == RANGE && !is_in_bytes(value.as_bytes()) => {
                return Err(Reason::Precondition);
            }
            Role::Narrowing if content.is_none() => wishes.narrowed = true,
            Role::Forwarded => forwarded = settings.keys_on(name),
            Role::Authorization | Role::Cookie if is_named || is_shared => {}
            Role::Authorization if settings.trust_vary => wishes.authorized = true,
            Role::Authorization => return Err(Reason::Authorization),
            Role::Cookie if settings.trust_vary || all_ignored(value, settings) => {}
            Role::Cookie => return Err(Reason::Cookie),
            Role::Directive if settings.honors_client => {
                wishes.reload = demands_reload(request.headers())?
            }
            Role::Directive => {}
            Role::Precondition | Role::Narrowing => return Err(Reason::Precondition),
            Role::Upgrade => return Err(Reason::Upgrade),
        }
    }

    // Layers with different rules must not take each other's entries.
    key.mark(b'0' + u8::from(settings.trust_vary) + 2 * u8::from(is_shared));
    write_target(key, request, host, settings);
    for (mark, value) in [(b'a', accept), (b'l', language)] {
        if let Some(value) = value {
            key.mark(mark);
            key.field(value);
        }
    }
    // The order of names does not matter. That of one name's lines does, and a stable sort keeps it.
    keyed.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    for (name, value) in keyed {
        key.mark(b'h');
        key.field(name.as_str().as_bytes());
        key.field(value.as_bytes().trim_ascii());
    }
    if forwarded {
        write_forwarded(key, request.headers());
    }
    if let Some(content) = content {
        key.mark(b'b');
        key.field(content);
    }
    Ok(wishes)
}

/// Notes `value` and returns true if it is a header's first line.
#[inline]
fn first<'a>(line: &mut Option<&'a [u8]>, value: &'a HeaderValue) -> bool {
    line.is_none() && line.replace(value.as_bytes().trim_ascii()).is_none()
}

/// Writes what the layer's own settings add to a key. Returns whether that names the caller.
pub(super) fn write_partition(
    key: &mut KeyBuf,
    request: &Parts,
    settings: &Settings,
) -> Result<bool, Reason> {
    if settings.cache_if.as_ref().is_some_and(|allows| !allows(request)) {
        return Err(Reason::Declined);
    }
    if !settings.scope.is_empty() {
        key.mark(b's');
        key.field(settings.scope.as_bytes());
    }
    for part in &settings.key_parts {
        key.mark(b'p');
        key.field(&part(request));
    }
    let Callers::Apart(identify) = &settings.callers else { return Ok(false) };
    let Some(caller) = identify(request) else { return Ok(false) };
    key.mark(b'c');
    key.field(&caller);
    Ok(true)
}

/// The URI that the client sent, before a nested router took its prefix off.
#[inline]
pub(super) fn original_uri<B>(request: &Request<B>) -> &Uri {
    request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0)
}

#[inline]
fn write_target<B>(
    key: &mut KeyBuf,
    request: &Request<B>,
    host: Option<&[u8]>,
    settings: &Settings,
) {
    let (uri, current) = (original_uri(request), request.uri());
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    write_lowercase(key, authority.or(host).filter(|_| !settings.ignores_host).unwrap_or_default());
    key.field(uri.path().as_bytes());
    if let Some(scheme) = uri.scheme_str().filter(|&scheme| scheme != "http") {
        key.mark(b'S');
        key.field(scheme.as_bytes());
    }
    if let Some((host, _)) =
        host.zip(authority).filter(|(host, authority)| !host.eq_ignore_ascii_case(authority))
    {
        key.mark(b'H');
        key.field(host);
    }
    if let Some(query) = uri.query() {
        write_query(key, query, settings);
    }
    // Nesting only shortens the path. Any other change was made by a middleware, for its own reasons.
    let only_nested = || {
        (uri.path().ends_with(current.path()) || current.path() == "/")
            && uri.query() == current.query()
            && uri.authority() == current.authority()
    };
    if !std::ptr::eq(uri, current) && !only_nested() {
        key.mark(b'R');
        key.field(current.to_string().as_bytes());
    }
}

#[inline]
fn write_lowercase(key: &mut KeyBuf, text: &[u8]) {
    // Without an early exit, this checks many bytes at once.
    if text.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase()) {
        key.field(&text.to_ascii_lowercase())
    } else {
        key.field(text)
    }
}

fn write_query(key: &mut KeyBuf, query: &str, settings: &Settings) {
    if settings.ignored.params.0.is_empty() {
        key.mark(b'Q');
        return key.field(query.as_bytes());
    }
    // To some servers a semicolon starts another parameter, which must not hide behind an ignored one.
    let is_ignored = |pair: &&str| {
        settings.ignored.params.matches(parameter(pair.as_bytes()).0) && !pair.contains(';')
    };
    for pair in query.split('&').filter(|pair| !is_ignored(pair)) {
        key.mark(b'q');
        key.field(pair.as_bytes());
    }
}

/// `Forwarded` holds the client's address, which is harmless, and its host and scheme, which are not.
fn write_forwarded(key: &mut KeyBuf, headers: &HeaderMap) {
    let is_address = |pair: &&[u8]| {
        [&b"for"[..], b"by"].iter().any(|name| parameter(pair).0.eq_ignore_ascii_case(name))
    };
    for hop in members(headers, &FORWARDED) {
        key.mark(b'F');
        for pair in split(hop, b';').filter(|pair| !is_address(pair)) {
            key.mark(b'f');
            key.field(pair);
        }
    }
}

fn all_ignored(cookies: &HeaderValue, settings: &Settings) -> bool {
    // A server splits at every semicolon, quoted or not.
    let mut cookies = cookies.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    cookies.all(|cookie| {
        cookie.is_empty()
            || !settings.ignored.cookies.0.is_empty()
                && settings.ignored.cookies.matches(parameter(cookie).0)
    })
}

fn demands_reload(headers: &HeaderMap) -> Result<bool, Reason> {
    let directives = Directives::of(headers);
    if directives.no_store {
        return Err(Reason::ClientNoStore);
    }
    Ok(directives.no_cache
        || directives.max_age.is_some_and(|age| age.is_zero())
        || pragma_no_cache(headers))
}

/// Logs the headers that split the cache without anyone having asked for that.
pub(super) fn log_unlisted(headers: &HeaderMap, settings: &Settings, terms: &LayerContext) {
    for name in headers.keys().filter(|name| role(name) == Role::Unlisted && settings.keys_on(name))
    {
        if terms.count_unlisted_header(name.as_str()) {
            tracing::info!(header = %name, "this request header is part of the cache key; if no response depends on it, call `ignore_header`");
        }
    }
}

/// The host that a request names.
pub(super) fn host<B>(request: &Request<B>) -> Option<&str> {
    original_uri(request).host().or_else(|| request.headers().get(HOST)?.to_str().ok())
}
