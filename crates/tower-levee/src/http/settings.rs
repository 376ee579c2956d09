//! What a layer's builder methods have chosen.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;

use super::label::CACHE_STATUS;
use super::protocol::Protocol;
use super::rules::names::{Role, role};
use super::rules::tags::CACHE_TAG;

pub(super) type OfRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    pub protocol: &'static dyn Protocol,
    pub scope: String,
    pub defaults: CachePolicy,
    pub not_found_ttl: Option<Duration>,
    pub statuses: Option<Vec<StatusCode>>,
    pub cache_if: Option<OfRequest<bool>>,
    pub key_parts: Vec<OfRequest<Vec<u8>>>,
    pub callers: Callers,
    pub ignored: Ignored,
    pub tags: Option<OfRequest<Vec<String>>>,
    pub ignores_host: bool,
    pub trust_vary: bool,
    pub honors_client: bool,
    pub adds_etag: bool,
    pub exposes_tags: bool,
    /// Whether fresh responses get `Age` and `Cache-Status`. Stale ones always get the latter.
    pub labels: bool,
}

/// What becomes of a request with `Authorization` or `Cookie`.
#[derive(Clone)]
pub(super) enum Callers {
    Bypass,
    /// Entries are kept for each caller that this names.
    Apart(OfRequest<Option<Vec<u8>>>),
    Shared,
}

/// What no response depends on.
#[derive(Clone, Default)]
pub(super) struct Ignored {
    pub cookies: Patterns,
    pub params: Patterns,
    pub headers: Vec<HeaderName>,
}

/// Names, each of which may end in `*` to stand for all that begin so.
#[derive(Clone, Default)]
pub(super) struct Patterns(pub Vec<String>);

impl Patterns {
    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        })
    }
}

impl Settings {
    pub fn new(protocol: &'static dyn Protocol) -> Self {
        Self {
            protocol,
            scope: String::new(),
            defaults: CachePolicy::new(),
            not_found_ttl: None,
            statuses: None,
            cache_if: None,
            key_parts: Vec::new(),
            callers: Callers::Bypass,
            ignored: Ignored::default(),
            tags: None,
            ignores_host: false,
            trust_vary: false,
            honors_client: false,
            adds_etag: false,
            exposes_tags: false,
            labels: true,
        }
    }

    /// Whether the whole of a request header is in the key.
    pub fn is_keyed(&self, name: &HeaderName) -> bool {
        matches!(role(name), Role::Keyed | Role::Unlisted) && self.keys_on(name)
    }

    /// Whether a header that the defaults put in the key stays there.
    #[inline]
    pub fn keys_on(&self, name: &HeaderName) -> bool {
        !self.trust_vary && !self.ignored.headers.contains(name)
    }

    /// These settings inside a layer with `outer`. That layer's entries stand for all requests that
    /// differ only in what it ignores, so this one ignores it too.
    pub fn inside(&self, outer: &Self) -> Self {
        let mut settings = self.clone();
        let (ours, theirs) = (&mut settings.ignored, outer.ignored.clone());
        ours.cookies.0.extend(theirs.cookies.0);
        ours.params.0.extend(theirs.params.0);
        ours.headers.extend(theirs.headers);
        settings
    }

    /// Whether a key has more to it than its request's URL and headers, or a function may decline it.
    #[inline]
    pub fn partitions(&self) -> bool {
        !self.scope.is_empty()
            || !self.key_parts.is_empty()
            || self.cache_if.is_some()
            || matches!(self.callers, Callers::Apart(_))
    }

    /// Whether an outer layer can keep this layer's entries for it. Its hits never come here, so
    /// it cannot if this layer has to see each request, or shapes the response.
    pub fn is_handed_outward(&self) -> bool {
        let sees_requests = self.cache_if.is_some()
            || self.honors_client
            || matches!(self.callers, Callers::Apart(_));
        !(sees_requests || self.adds_etag || self.exposes_tags)
    }

    /// The layer's policy for this request, whatever its response. `call` is that of its gRPC method.
    pub fn policy_for(&self, request: &Parts, call: Option<&CachePolicy>) -> CachePolicy {
        let policy = call.cloned().unwrap_or_default().or(&self.defaults);
        policy.tags(self.tags.iter().flat_map(|tags| tags(request)))
    }

    /// `policy`, as far as it covers a response with this status.
    pub fn limit_to(&self, status: StatusCode, mut policy: CachePolicy) -> CachePolicy {
        let is_listed = self.statuses.as_ref().map(|statuses| statuses.contains(&status));
        if status == StatusCode::NOT_FOUND && self.not_found_ttl.is_some() {
            policy.ttl = self.not_found_ttl;
        } else if !is_listed.unwrap_or(matches!(status.as_u16(), 200 | 203 | 204 | 301 | 308)) {
            policy.ttl = None;
            policy.no_store |= is_listed.is_some();
        }
        policy
    }

    pub fn finish(&self, label: HeaderValue) -> Finish {
        Finish { label: self.labels.then_some(label), hides_tags: !self.exposes_tags }
    }
}

/// What is done to the headers of a response from the inner service on its way out.
#[derive(Debug, Default)]
pub(crate) struct Finish {
    label: Option<HeaderValue>,
    hides_tags: bool,
}

impl Finish {
    #[inline]
    pub fn apply(self, headers: &mut HeaderMap) {
        // Comparing a few names is quicker than hashing one.
        if self.hides_tags && headers.keys().any(|name| name == CACHE_TAG) {
            headers.remove(&CACHE_TAG);
        }
        if let Some(label) = self.label {
            headers.append(CACHE_STATUS, label);
        }
    }
}
