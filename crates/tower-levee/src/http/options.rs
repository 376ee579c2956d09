//! The builder methods that the HTTP and gRPC layers have in common.

/// Defines the methods on a layer with a field `pipeline: Arc<Pipeline>`. Its file must import
/// `Arc`, `Parts`, `Config` and `Credentials`.
macro_rules! common_options {
    () => {
        /// The name under which the layer is counted in statistics and metrics. It is `http` or
        /// `grpc` by default.
        pub fn name(mut self, name: &str) -> Self {
            Arc::make_mut(&mut self.pipeline).rename(name);
            self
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

        /// Keeps this layer's entries apart from those of layers with another scope. Two routers
        /// that answer one URL differently need this. So do gRPC channels to servers that answer
        /// differently, because a channel adds its server's address inside the layer.
        pub fn scope(self, scope: impl Into<String>) -> Self {
            self.with(|config| config.scope = scope.into())
        }

        /// Adds to the key something that responses depend on but no header shows, such as a tenant
        /// in the request's extensions. Each call adds a part.
        pub fn key_part<K: Into<Vec<u8>>>(
            self,
            part: impl Fn(&Parts) -> K + Send + Sync + 'static,
        ) -> Self {
            self.with(|config| config.key_parts.push(Arc::new(move |request| part(request).into())))
        }

        /// Leaves a request header, or a piece of gRPC metadata, out of the key, unless a
        /// response's `Vary` names it.
        ///
        /// # Panics
        ///
        /// If `name` is not a header name, or is `Host`, `Upgrade`, `If-Match`,
        /// `If-Unmodified-Since`, `Authorization` or `Cookie`. For the last two see
        /// [`Self::ignore_cookie`], [`Self::per_caller`] and [`Self::shared`].
        #[track_caller]
        pub fn ignore_header(self, name: impl AsRef<str>) -> Self {
            let name = $crate::http::rules::names::ignorable(name.as_ref().trim());
            self.with(|config| config.ignored_headers.push(name))
        }

        /// Declares that no response depends on this cookie. A request whose cookies are all
        /// ignored uses the cache. `_ga*` stands for all that begin with `_ga`.
        pub fn ignore_cookie(self, name: impl AsRef<str>) -> Self {
            self.with(|config| config.ignored_cookies.push(name.as_ref().trim().to_owned()))
        }

        /// Keeps entries for each caller that `identify` names, whatever their `Authorization` and
        /// `Cookie`. A request for which it gives `None` is treated as it would be without this.
        ///
        /// A hit skips the inner service, so name a caller only once a layer further out has
        /// checked their credentials, or name them by the credential itself.
        pub fn per_caller<K: Into<Vec<u8>>>(
            self,
            identify: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
        ) -> Self {
            let identify = move |request: &Parts| identify(request).map(Into::into);
            self.with(|config| config.credentials = Credentials::PerCaller(Arc::new(identify)))
        }

        /// Declares that no response depends on `Authorization` or `Cookie`: all callers share
        /// entries, anonymous ones too. Whatever checks access must be further out.
        pub fn shared(self) -> Self {
            self.with(|config| config.credentials = Credentials::Shared)
        }

        /// Puts a [`CacheStatus`](crate::CacheStatus) in the extensions of responses, for code
        /// further out to read. This is off by default because it makes every hit allocate more.
        pub fn status_extension(self) -> Self {
            self.with(|config| config.adds_status_extension = true)
        }

        fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
            change(Arc::make_mut(&mut self.pipeline).config_mut());
            self
        }
    };
}

pub(crate) use common_options;
