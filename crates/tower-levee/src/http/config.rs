//! What a layer's builder methods have chosen. Each method documents its field.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, StatusCode};
use tower_levee_core::CachePolicy;

use super::protocol::Protocol;

type RequestFn<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Config {
    pub protocol: &'static dyn Protocol,
    pub scope: String,
    pub defaults: CachePolicy,
    pub not_found_ttl: Option<Duration>,
    pub statuses: Option<Vec<StatusCode>>,
    pub cache_if: Option<RequestFn<bool>>,
    pub invalidate_on_write: Vec<RequestFn<bool>>,
    pub key_parts: Vec<RequestFn<Vec<u8>>>,
    pub credentials: Credentials,
    pub tags: Option<RequestFn<Vec<String>>>,
    pub ignored_cookies: Vec<String>,
    pub ignored_params: Vec<String>,
    pub ignored_headers: Vec<HeaderName>,
    pub ignores_host: bool,
    pub trust_vary: bool,
    pub honors_client_no_cache: bool,
    pub adds_etag: bool,
    pub exposes_tags: bool,
    /// Whether responses get `Age` and `Cache-Status`. A stale one always gets the latter.
    pub adds_status_header: bool,
    pub adds_status_extension: bool,
}

/// What becomes of a request with `Authorization` or `Cookie`.
#[derive(Clone, Default)]
pub(crate) enum Credentials {
    #[default]
    Bypass,
    /// Each caller that the function names has entries of their own.
    PerCaller(RequestFn<Option<Vec<u8>>>),
    Shared,
}
