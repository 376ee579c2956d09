//! Loading a typed value, and deciding whether it can be stored.

use std::any::Any;
use std::sync::Arc;

use super::cached::Cached;
use super::codec::Codec;
use super::error::LoadError;
use crate::api::{Cache, CachePolicy};
use crate::front_end::{
    Fill, LayerContext, LayerLimit, Lifetime, Load, LoadContext, RouteName, Tag, Uncacheable,
    Verdict,
};
use crate::telemetry::Meter;

/// Why a value is not cached.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    Declined,
    NoStore,
    NoLifetime,
    TooLarge,
    Tags,
    Encoding,
    Decoding,
    Invalid,
}

impl Reason {
    /// In the order of the variants.
    pub const NAMES: &[&str] = &[
        "declined",
        "no-store",
        "no-lifetime",
        "too-large",
        "tags",
        "encoding",
        "decoding",
        "invalid",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// The counters of the typed values called `name`.
pub(in crate::api) fn meter(cache: &Cache, name: &str) -> Arc<Meter> {
    cache.parts().config.telemetry.meter(name, Reason::NAMES)
}

/// Prepares values for the cache.
pub(super) struct Encoder<T> {
    context: Arc<LayerContext>,
    codec: Arc<dyn Codec<T>>,
}

impl<T: Send + Sync + 'static> Encoder<T> {
    pub fn new(context: Arc<LayerContext>, codec: Arc<dyn Codec<T>>) -> Self {
        Self { context, codec }
    }

    /// The verdict, with the reason if the value is not stored.
    pub fn verdict(&self, value: &Arc<T>, policy: &CachePolicy) -> (Verdict, Option<Reason>) {
        let (verdict, reason) = match self.fill(value, policy).map(Box::new) {
            Ok(fill) if fill.size <= self.context.max_entry_size() => {
                return (Verdict::Store(fill), None);
            }
            Ok(fill) => (Verdict::TooLarge(fill), Reason::TooLarge),
            Err(reason) => {
                let tags = Tag::collect(policy.tags.iter().map(String::as_str), &[]);
                (Verdict::Uncacheable(Uncacheable::Forbidden, tags.unwrap_or_default()), reason)
            }
        };
        tracing::debug!(reason = reason.name(), "a value is not stored");
        self.context.meter().count_reason(reason as usize);
        (verdict, Some(reason))
    }

    fn fill(&self, value: &Arc<T>, policy: &CachePolicy) -> Result<Fill, Reason> {
        let lifetime = Lifetime {
            fresh: self.context.jittered(policy.ttl.unwrap_or_default()),
            stale_while_revalidate: policy.stale_while_revalidate.unwrap_or_default(),
            stale_if_error: policy.stale_if_error.unwrap_or_default(),
            soft_timeout: policy.soft_timeout,
            ..Lifetime::default()
        };
        if policy.no_store {
            return Err(Reason::NoStore);
        } else if policy.ttl.is_none() || lifetime.retention().is_zero() {
            return Err(Reason::NoLifetime);
        }
        let tags = Tag::collect(policy.tags.iter().map(String::as_str), &[]).ok_or(Reason::Tags)?;
        let bytes = self.codec.encode(value).map_err(|error| {
            tracing::warn!(%error, "a value cannot be encoded");
            Reason::Encoding
        })?;
        let size = bytes.len();
        let encode = Box::new(move |out: &mut Vec<u8>| out.extend(bytes));
        Ok(Fill { value: value.clone(), size, encode, lifetime, tags, room: self.context.room() })
    }
}

pub(super) struct TypedLoad<T, P, F> {
    pub encoder: Encoder<T>,
    pub limit: Option<Arc<LayerLimit>>,
    pub policy: P,
    pub load: F,
}

impl<T, E, P, F, Fut> Load for TypedLoad<T, P, F>
where
    T: Send + Sync + 'static,
    E: Send + Sync + 'static,
    P: FnOnce(&T) -> CachePolicy + Send + 'static,
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send,
{
    type Reply = Result<Cached<T>, LoadError<E>>;

    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool {
        value.is::<T>() || value.is::<LoadError<E>>()
    }

    /// The layer's name is all there is to a typed cache's route.
    fn route(&self) -> RouteName<'_> {
        RouteName { path: "", limit: self.limit.as_ref() }
    }

    async fn run(self, _: LoadContext) -> (Self::Reply, Verdict) {
        match (self.load)().await.map(Arc::new).map_err(LoadError::from) {
            Ok(value) => {
                let (verdict, _) = self.encoder.verdict(&value, &(self.policy)(&value));
                (Ok(value.into()), verdict)
            }
            Err(error) => (Err(error.clone()), Verdict::Failed(Some(Arc::new(error)))),
        }
    }
}
