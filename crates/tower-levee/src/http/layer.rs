//! The layer and its builder methods.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, StatusCode};
use tower_layer::Layer;
use tower_levee_core::Cache;

use super::config::{Config, Credentials};
use super::pipeline::Pipeline;
use super::rules::names::{HeaderKind, kind_of};
use super::{HttpCache, PostCacheLayer};

/// Caches HTTP responses. It goes on `Router::layer`, on one route, around a whole router, or
/// around a hyper service. See the [module docs](super) for an example.
///
/// A handler sets its response's lifetime and tags with `Cache-Control` and `Cache-Tag`, or with a
/// [`CachePolicy`](crate::CachePolicy) in the response's extensions. A successful POST, PUT, PATCH
/// or DELETE through the layer invalidates its path before its response is returned.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpCacheLayer {
    pipeline: Arc<Pipeline>,
}

impl HttpCacheLayer {
    /// A layer that stores the responses which state their own lifetime.
    pub fn new(cache: &Cache) -> Self {
        Self::with_config(cache, "http", Config { adds_status_header: true, ..Config::default() })
    }

    pub(crate) fn with_config(cache: &Cache, name: &str, config: Config) -> Self {
        Self { pipeline: Arc::new(Pipeline::new(cache, name, config)) }
    }

    /// The TTL of a 200, 203, 204, 301 or 308 that states none. Without this, it is not stored.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.defaults.ttl = Some(ttl))
    }

    /// The TTL of a 404 that states none. Without this, it is not stored.
    pub fn not_found_ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.not_found_ttl = Some(ttl))
    }

    /// Stores only responses with these statuses, and lets [`ttl`](Self::ttl) cover them all.
    pub fn statuses(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.with(|config| config.statuses = Some(statuses.into_iter().collect()))
    }

    /// The [`stale_while_revalidate`](crate::CachePolicy::stale_while_revalidate()) window of a
    /// response that neither states one nor forbids it.
    pub fn stale_while_revalidate(self, window: Duration) -> Self {
        self.with(|config| config.defaults.stale_while_revalidate = Some(window))
    }

    /// The [`stale_if_error`](crate::CachePolicy::stale_if_error()) window of a response that
    /// neither states one nor forbids it.
    pub fn stale_if_error(self, window: Duration) -> Self {
        self.with(|config| config.defaults.stale_if_error = Some(window))
    }

    /// Sends the requests for which `allows` is false past the cache.
    pub fn cache_if(self, allows: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.with(|config| config.cache_if = Some(Arc::new(allows)))
    }

    /// Tags for each entry, from its request. They add to the response's own.
    pub fn tags<I: IntoIterator<Item: Into<String>>>(
        self,
        tags: impl Fn(&Parts) -> I + Send + Sync + 'static,
    ) -> Self {
        let tags = move |request: &Parts| tags(request).into_iter().map(Into::into).collect();
        self.with(|config| config.tags = Some(Arc::new(tags)))
    }

    /// Keeps this layer's entries apart from those of layers with another scope. Two routers that
    /// answer one URL differently need this.
    pub fn scope(self, scope: impl Into<String>) -> Self {
        self.with(|config| config.scope = scope.into())
    }

    /// The name under which the layer is counted in statistics and metrics. `http` by default.
    pub fn name(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.pipeline).rename(name);
        self
    }

    /// Adds to the key something that responses depend on but no header shows, such as a tenant
    /// in the request's extensions. Each call adds a part.
    pub fn key_part<K: Into<Vec<u8>>>(
        self,
        part: impl Fn(&Parts) -> K + Send + Sync + 'static,
    ) -> Self {
        self.with(|config| config.key_parts.push(Arc::new(move |request| part(request).into())))
    }

    /// Leaves a query parameter out of the key. `utm_*` stands for all that begin with `utm_`.
    pub fn ignore_query_param(self, name: impl AsRef<str>) -> Self {
        self.with(|config| config.ignored_params.push(name.as_ref().trim().to_owned()))
    }

    /// Leaves a request header out of the key, unless a response's `Vary` names it.
    ///
    /// # Panics
    ///
    /// If `name` is not a header name, or is `Host`, `Upgrade`, `If-Match`, `If-Unmodified-Since`,
    /// `Authorization` or `Cookie`. For the last two see [`ignore_cookie`](Self::ignore_cookie),
    /// [`per_caller`](Self::per_caller) and [`shared`](Self::shared).
    #[track_caller]
    pub fn ignore_header(self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref().trim();
        let Ok(name) = HeaderName::try_from(name) else {
            panic!("`ignore_header`: {name:?} is not a header name")
        };
        assert!(
            !matches!(
                kind_of(&name),
                HeaderKind::Host | HeaderKind::Upgrade | HeaderKind::Precondition
            ),
            "`ignore_header`: `{name}` changes what a request means, and cannot be ignored"
        );
        assert!(
            !matches!(kind_of(&name), HeaderKind::Authorization | HeaderKind::Cookie),
            "`ignore_header`: `{name}` identifies callers; use `ignore_cookie`, `per_caller` or `shared`"
        );
        self.with(|config| config.ignored_headers.push(name))
    }

    /// Declares that no response depends on this cookie. A request whose cookies are all ignored
    /// uses the cache. `_ga*` stands for all that begin with `_ga`.
    pub fn ignore_cookie(self, name: impl AsRef<str>) -> Self {
        self.with(|config| config.ignored_cookies.push(name.as_ref().trim().to_owned()))
    }

    /// Keeps entries for each caller that `identify` names, whatever their `Authorization` and
    /// `Cookie`. A request for which it gives `None` is treated as it would be without this.
    ///
    /// A hit skips the inner service, so name a caller only once a layer further out has checked
    /// their credentials, or name them by the credential itself.
    pub fn per_caller<K: Into<Vec<u8>>>(
        self,
        identify: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let identify = move |request: &Parts| identify(request).map(Into::into);
        self.with(|config| config.credentials = Credentials::PerCaller(Arc::new(identify)))
    }

    /// Declares that no response depends on `Authorization` or `Cookie`: all callers share entries,
    /// anonymous ones too. Whatever checks access must be further out.
    pub fn shared(self) -> Self {
        self.with(|config| config.credentials = Credentials::Shared)
    }

    /// Switches to plain RFC 9111, for an origin whose responses declare all that they depend on.
    ///
    /// Request headers then count only where `Vary` names them, cookies no longer bypass, a
    /// request with `Authorization` shares what says `public`, `s-maxage` or `must-revalidate`,
    /// and `Last-Modified` gives a heuristic lifetime.
    pub fn trust_vary(self) -> Self {
        self.with(|config| config.trust_vary = true)
    }

    /// Lets a client force a load with `no-cache` or `max-age=0`, and go past the cache with
    /// `no-store`. Such loads are not collapsed or limited.
    pub fn honor_client_no_cache(self) -> Self {
        self.with(|config| config.honors_client_no_cache = true)
    }

    /// Gives each stored 200 that has no `ETag` one made from its body, the same on every instance.
    pub fn add_etag(self) -> Self {
        self.with(|config| config.adds_etag = true)
    }

    /// Leaves `Cache-Tag` in responses, for a CDN further out.
    pub fn expose_cache_tags(self) -> Self {
        self.with(|config| config.exposes_tags = true)
    }

    /// Puts a [`CacheStatus`](super::CacheStatus) in each response's extensions, for layers further
    /// out to read. This is off by default because it makes every hit allocate more.
    pub fn status_extension(self) -> Self {
        self.with(|config| config.adds_status_extension = true)
    }

    /// Also caches, by its body, each POST that `is_read` finds to change nothing: a search, or a
    /// GraphQL query. Such a POST invalidates nothing. Call this last.
    ///
    /// A POST is treated as a write if its body is over `max_body` bytes, or is of unknown length
    /// and still open after 250 ms.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_levee::{Cache, HttpCacheLayer};
    /// # let cache = Cache::builder("shop").build().unwrap();
    /// let layer = HttpCacheLayer::new(&cache)
    ///     .ttl(Duration::from_secs(10))
    ///     .cache_post(16 * 1024, |request, _body| request.uri.path() == "/search");
    /// ```
    pub fn cache_post(
        self,
        max_body: usize,
        is_read: impl Fn(&Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> PostCacheLayer {
        PostCacheLayer::new(self, max_body, Arc::new(is_read))
    }

    #[inline]
    pub(crate) fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(Arc::make_mut(&mut self.pipeline).config_mut());
        self
    }
}

impl<S> Layer<S> for HttpCacheLayer {
    type Service = HttpCache<S>;

    fn layer(&self, inner: S) -> HttpCache<S> {
        HttpCache::new(inner, self.clone())
    }
}
