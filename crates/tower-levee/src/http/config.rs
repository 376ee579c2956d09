//! What a layer's builder methods have chosen. Each method documents its field.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::LayerLimit;

use super::protocol::Protocol;
use super::request::inputs::Inputs;

type RequestFn<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;
type KeyFn = Arc<dyn Fn(&Parts) -> Option<Cow<'_, [u8]>> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Config {
    pub protocol: &'static dyn Protocol,
    pub scopes: Vec<String>,
    pub defaults: CachePolicy,
    pub not_found_ttl: Option<Duration>,
    pub statuses: Option<Vec<StatusCode>>,
    pub cache_if: Vec<RequestFn<bool>>,
    pub invalidate_on_write: Vec<RequestFn<bool>>,
    pub key_parts: Vec<KeyFn>,
    pub per_caller: Vec<KeyFn>,
    pub tags: Vec<RequestFn<Vec<String>>>,
    pub inputs: Inputs,
    /// The names of the types.
    pub ignored_extensions: Vec<Cow<'static, str>>,
    pub max_loads: Option<Arc<LayerLimit>>,
    pub ignores_host: bool,
    pub honors_client_no_cache: bool,
    pub adds_etag: bool,
    pub exposes_tags: bool,
    /// Whether responses get `Age` and `Cache-Status`. A stale one always gets the latter.
    pub adds_status_header: bool,
    pub adds_status_extension: bool,
}

impl Config {
    #[track_caller]
    pub fn add_caller(&mut self, identify: KeyFn) {
        assert!(!self.inputs.is_shared, "{SHARED_AND_PER_CALLER}");
        self.per_caller.push(identify);
    }

    #[track_caller]
    pub fn share(&mut self) {
        assert!(self.per_caller.is_empty(), "{SHARED_AND_PER_CALLER}");
        self.inputs.is_shared = true;
    }
}

const SHARED_AND_PER_CALLER: &str = "`shared` gives all callers the same entries, and \
    `per_caller` gives each their own; use one of them";

/// Gives a closure the signature that lets its result borrow from the request.
pub(crate) fn key_fn(
    part: impl Fn(&Parts) -> Option<Cow<'_, [u8]>> + Send + Sync + 'static,
) -> KeyFn {
    Arc::new(part)
}
