//! What the layer tells an operator about its keys, its routes and its reasons.

use axum::extract::MatchedPath;
use http::Uri;
use tower_levee_core::front_end::{Key, KeyWords, Subject, Tag, Vocabulary, WrittenUrl};

use super::Reason;
use super::config::Config;
use super::remedies::remedy;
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
        let WrittenUrl { has_scheme, host, path, query } = WrittenUrl::split(text);
        if let Some(path) = path.filter(|_| host.is_empty() && !has_scheme) {
            return Some(Self { host: None, path, query });
        }
        let host = host.parse::<Uri>().ok()?.authority()?.as_str().to_ascii_lowercase();
        Some(Self { host: Some(host), path: path.unwrap_or("/"), query })
    }

    /// A layer that ignores the host has none in its keys.
    fn allows_host(&self, host: &[u8]) -> bool {
        let is_same =
            |wanted: &String| without_default_port(wanted.as_bytes()) == without_default_port(host);
        host.is_empty() || self.host.as_ref().is_none_or(is_same)
    }

    fn parameters(&self) -> impl Iterator<Item = &'a str> {
        self.query.into_iter().flat_map(|query| query.split('&'))
    }
}

/// Behind a proxy, a key does not show which scheme its client used, so either port is the default.
fn without_default_port(host: &[u8]) -> &[u8] {
    host.strip_suffix(b":80").or(host.strip_suffix(b":443")).unwrap_or(host)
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
