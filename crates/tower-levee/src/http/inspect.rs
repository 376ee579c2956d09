//! What the layer tells an operator about its keys, its routes and its reasons.

use axum::extract::MatchedPath;
use http::Uri;
use tower_levee_core::front_end::{Key, KeyWords, Subject, Tag, Vocabulary};

use super::Reason;
use super::config::Config;
use super::request::inputs::parameter_name;
use super::request::key_parts::{KeyParts, Piece};

pub(super) struct Http;

/// A path or a whole URL, as an operator writes it.
struct Url<'a> {
    host: Option<String>,
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Url<'a> {
    fn of(subject: &'a Subject) -> Option<Self> {
        let Subject::Url(text) = subject else { return None };
        let text = text.trim().split('#').next()?;
        let (text, query) = text.split_once('?').map_or((text, None), |(a, b)| (a, Some(b)));
        if text.starts_with('/') {
            return Some(Self { host: None, path: text, query });
        }
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (host, path) = rest.find('/').map_or((rest, "/"), |start| rest.split_at(start));
        let host = host.parse::<Uri>().ok()?.authority()?.as_str().to_ascii_lowercase();
        Some(Self { host: Some(host), path, query })
    }

    /// A layer that ignores the host has none in its keys.
    fn allows_host(&self, host: &[u8]) -> bool {
        host.is_empty() || self.host.as_ref().is_none_or(|wanted| wanted.as_bytes() == host)
    }

    fn parameters(&self) -> impl Iterator<Item = &'a str> {
        self.query.into_iter().flat_map(|query| query.split('&'))
    }
}

impl Vocabulary for Http {
    fn describe(&self, key: &[u8]) -> Option<KeyWords> {
        let key = KeyParts::of(key)?;
        // A URL's authority can begin with a password.
        let host = key.host.rsplit(|&byte| byte == b'@').next()?;
        let name = String::from_utf8_lossy(&[host, key.path].concat()).into_owned();
        Some(KeyWords { layer: None, name, inputs: key.inputs() })
    }

    /// A layer may leave parameters out of its keys, so a key need not have all those of the URL.
    fn is_for(&self, key: &[u8], subject: &Subject) -> bool {
        let Some((url, key)) = Url::of(subject).zip(KeyParts::of(key)) else { return false };
        let is_asked_for = |pair: &[u8]| url.parameters().any(|it| it.as_bytes() == pair);
        url.allows_host(key.host)
            && (url.query.is_none() || key.parameters().all(is_asked_for))
            && Tag::normal_path(&String::from_utf8_lossy(key.path)) == Tag::normal_path(url.path)
    }

    fn keys_like(&self, example: &[u8], subject: &Subject) -> Vec<Key> {
        let Some((url, mut key)) = Url::of(subject).zip(KeyParts::of(example)) else {
            return Vec::new();
        };
        key.path = url.path.as_bytes();
        if let Some(host) = url.host.as_ref().filter(|_| !key.host.is_empty()) {
            key.host = host.as_bytes();
        }
        key.pieces.retain(|piece| !piece.is_query());
        let after_target = key.pieces.iter().take_while(|it| b"SH".contains(&it.mark)).count();

        // The example does not show whether its layer keeps a query whole, filters it or sorts it.
        let piece = |mark, text| Piece { mark, fields: [Some(str::as_bytes(text)), None] };
        let mut sorted = Vec::from_iter(url.parameters());
        sorted.sort_by_key(|pair| parameter_name(pair));
        let mut queries = vec![Vec::from_iter(url.query.map(|query| piece(b'Q', query)))];
        if url.query.is_some() {
            queries.push(url.parameters().map(|pair| piece(b'q', pair)).collect());
            queries.push(sorted.into_iter().map(|pair| piece(b'q', pair)).collect());
        }
        let with_query = |query| {
            let mut key = key.clone();
            key.pieces.splice(after_target..after_target, query);
            Key::new(key.write().as_bytes(), Tag::path(url.path))
        };
        queries.into_iter().map(with_query).collect()
    }

    fn remedy(&self, reason: usize) -> &'static str {
        remedy(Reason::ALL[reason])
    }
}

/// The name under which a request's reasons are counted. Without a router, that is the path up to its
/// second slash.
pub(super) fn route_name<'a>(
    config: &Config,
    matched: Option<&'a MatchedPath>,
    path: &'a str,
) -> &'a str {
    match matched {
        _ if config.protocol.has_route_in_path() => path,
        Some(matched) => matched.as_str(),
        None => path.match_indices('/').nth(1).map_or(path, |(slash, _)| &path[..=slash]),
    }
}

fn remedy(reason: Reason) -> &'static str {
    match reason {
        Reason::Method => {
            "Only GET and HEAD are cached. For a POST that only reads, call `cache_post`."
        }
        Reason::Authorization => {
            "Requests have `Authorization`. Call `per_caller`, or `shared` if all callers may see the same."
        }
        Reason::Cookie => {
            "Requests have cookies. Name those that count in `key_cookies`, or the login's in `bypass_cookies`."
        }
        Reason::RequestBody => {
            "A GET has a body, or a gRPC request is a stream or over `max_request_size`. Change the client or the limit."
        }
        Reason::Upgrade => "These are upgrades, such as to a WebSocket, and cannot be cached.",
        Reason::Precondition => {
            "Only the origin can judge `If-Match` and the like. Have clients leave them off reads."
        }
        Reason::Declined => "The layer's `cache_if` said no. Widen it if that is not meant.",
        Reason::ClientNoStore => {
            "Clients send `no-store`. Leave out `honor_client_no_cache` to ignore that."
        }
        Reason::TooManyVariants => {
            "The URL has too many variants. Name fewer headers in the response's `Vary`."
        }
        Reason::EventStream => "These are server-sent events, and cannot be cached.",
        Reason::SetCookie => "Responses set a cookie. Set it in a layer outside the cache.",
        Reason::Private => {
            "Responses say `private`. Have the handler leave that out if others may see them."
        }
        Reason::NoStore => {
            "Responses or their policy say `no-store`. Leave that out to cache them."
        }
        Reason::VaryStar => {
            "Responses vary on `*`, a range or a condition. Name only request headers in `Vary`."
        }
        Reason::Status => {
            "The status is not one to store. Call `not_found_ttl` for a 404, or `statuses` for others."
        }
        Reason::NoLifetime => {
            "Nothing gives a lifetime. Call `ttl` on the layer, or send `Cache-Control: max-age`."
        }
        Reason::TooLarge => {
            "Responses are over `max_entry_size`. Raise that, or compress inside the cache."
        }
        Reason::Tags => {
            "The tags are too many, too long, malformed or in a trailer. Use fewer, in the head."
        }
        Reason::Streaming => {
            "Bodies were still arriving. They are stored when they end, so nothing need be done."
        }
        Reason::Partial => {
            "The origin answered only a range, a HEAD or a condition. See the route's other reasons."
        }
        Reason::InnerLayer => "A layer further in decides. See that layer's reasons.",
        Reason::Failed => {
            "The origin failed. See its log, and call `stale_if_error` to answer meanwhile."
        }
        Reason::Extension => {
            "Requests have an extension that the log names. Call `ignore_extension`, or `per_caller` if it is a user."
        }
        Reason::StalePart => {
            "It was made from a stale value. See why that value's loads are slow or fail."
        }
        Reason::Off => "The layer is turned off. Run `levee on`.",
    }
}
