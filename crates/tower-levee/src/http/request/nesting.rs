//! One layer inside another's load of the same request.
//!
//! If both would keep the response under the same key, the inner one must not wait for a flight
//! that it is part of. So it *defers*: it passes the request on, and reports its TTL and tags
//! outward. If the inner one sees the request differently, or has another cache, it does the
//! caching and *vetoes* the outer one's entry.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::{Extensions, Request};
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::{KeyBuf, LayerContext, LoadContext, Sharing};

use super::key::STRICT;
use super::{MissContext, RequestFlags, extensions};
use crate::http::config::Config;

/// A load as the layers further in see it. They find it in the request's extensions.
pub(crate) struct OuterLoad {
    miss: Arc<MissContext>,
    /// This load, or one around it, has an origin slot.
    has_slot: bool,
    sharing: Sharing,
    /// The types of the extensions that its key accounts for.
    keyed_extensions: Vec<Cow<'static, str>>,
    report: Mutex<InnerReport>,
}

/// What the layers further in have told a load.
#[derive(Clone, Default)]
pub(crate) struct InnerReport {
    pub policy: CachePolicy,
    pub vetoed: bool,
}

/// Whether a layer may defer. It would never see the outer layer's hits, so it may not if it has
/// to look at each request or changes the response.
pub(crate) fn can_defer(config: &Config) -> bool {
    let sees_each_request = !config.cache_if.is_empty()
        || config.honors_client_no_cache
        || !config.per_caller.is_empty()
        || config.inputs.has_lists();
    !(sees_each_request || config.adds_etag || config.exposes_tags)
}

impl OuterLoad {
    pub fn new(miss: Arc<MissContext>, context: &LoadContext, request: &Extensions) -> Arc<Self> {
        let keyed_extensions = match extensions::is_keyed(miss.flags, &miss.config) {
            true => extensions::accounted_for(request),
            false => Vec::new(),
        };
        let (has_slot, sharing) = (context.has_slot, context.sharing.clone());
        Arc::new(Self { miss, has_slot, sharing, keyed_extensions, report: Mutex::default() })
    }

    #[inline]
    pub fn around<B>(request: &Request<B>) -> Option<&Arc<Self>> {
        request.extensions().get()
    }

    /// An inner layer's `config`, which also ignores what the outer layer does. An outer entry
    /// stands for all the requests that differ only in that.
    pub fn inherit(&self, config: &Config) -> Config {
        let mut config = config.clone();
        config.inputs.inherit(&self.miss.config.inputs, self.miss.flags);
        config.ignored_extensions.extend_from_slice(&self.miss.config.ignored_extensions);
        config.ignored_extensions.extend_from_slice(&self.keyed_extensions);
        config
    }

    /// Whether the outer entry is as specific as the one that `layer` would keep under `key`.
    pub fn covers(&self, layer: &LayerContext, key: &KeyBuf, flags: RequestFlags) -> bool {
        let (outer_partition, outer_rest) = self.split_key();
        let (partition, rest) = key.as_bytes().split_at(flags.partition_len);
        let same_partition = partition.is_empty() || partition == outer_partition;
        let [rest, outer_rest] =
            [rest, outer_rest].map(|rest| rest.strip_prefix(&[STRICT]).unwrap_or(rest));
        self.miss.layer.same_cache(layer) && same_partition && rest == outer_rest
    }

    /// Puts an inner layer's key inside the outer partition, so that it differs from the key of
    /// every load around it.
    pub fn nest_key(&self, key: &mut KeyBuf, flags: &mut RequestFlags) {
        let mut prefix = KeyBuf::new();
        prefix.mark(b'n');
        prefix.field(self.split_key().0);
        flags.partition_len += prefix.as_bytes().len();
        *key = KeyBuf::from(&[prefix.as_bytes(), key.as_bytes()].concat()[..]);
    }

    /// Whether the load has an origin slot in the cache of `layer`.
    pub fn has_slot(&self, layer: &LayerContext) -> bool {
        self.has_slot && self.miss.layer.same_cache(layer)
    }

    /// Whether an inner layer with this `config` has no `max_loads` but the outer layer's.
    pub fn covers_limit(&self, config: &Config) -> bool {
        let address = |config: &Config| config.max_loads.as_ref().map(Arc::as_ptr);
        config.max_loads.is_none() || address(config) == address(&self.miss.config)
    }

    /// Of several inner layers the innermost reports first, and its values win.
    pub fn report_policy(&self, policy: &CachePolicy) {
        let mut report = self.report();
        report.policy = std::mem::take(&mut report.policy).or(policy);
    }

    pub fn veto(&self) {
        self.report().vetoed = true;
        self.sharing.rule_out();
    }

    pub fn inner_report(&self) -> InnerReport {
        self.report().clone()
    }

    fn split_key(&self) -> (&[u8], &[u8]) {
        self.miss.key.as_bytes().split_at(self.miss.flags.partition_len)
    }

    fn report(&self) -> MutexGuard<'_, InnerReport> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
