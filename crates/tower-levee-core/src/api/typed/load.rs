//! The load of one typed value.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::cached::Cached;
use super::encoder::{Absent, Encoder, tags_of};
use super::error::LoadError;
use crate::api::CachePolicy;
use crate::front_end::{AnyValue, LayerLimit, Load, LoadContext, RouteName, Tag, Verdict};

/// What makes a value: a function in the load's own task, or one that its caller runs.
pub(in crate::api) trait Loader<T>: Send + 'static {
    type Error: Send + Sync + 'static;

    /// See [`Load::outlives_caller`].
    const OUTLIVES_CALLER: bool;

    /// Where the value goes besides, if the caller waits for a refresh too.
    fn take_listener(&mut self) -> Option<oneshot::Sender<Cached<T>>> {
        None
    }

    /// `None` if it is called off.
    fn load(self) -> impl Future<Output = Option<Result<T, Self::Error>>> + Send;
}

impl<T, E, F, Fut> Loader<T> for F
where
    E: Send + Sync + 'static,
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output = Result<T, E>> + Send,
{
    type Error = E;

    const OUTLIVES_CALLER: bool = true;

    async fn load(self) -> Option<Result<T, E>> {
        Some(self().await)
    }
}

pub(super) struct TypedLoad<T, P, F> {
    pub encoder: Encoder<T>,
    pub limit: Option<Arc<LayerLimit>>,
    /// What is known of the policy without the value.
    pub defaults: CachePolicy,
    pub policy: P,
    pub loader: F,
}

/// The layer's name is all there is to a typed cache's route.
pub(super) fn route(limit: &Option<Arc<LayerLimit>>) -> RouteName<'_> {
    RouteName { path: "", limit: limit.as_ref() }
}

/// The end of a load whose error all its waiters share.
pub(super) fn failed<V, E: Send + Sync + 'static>(
    error: LoadError<E>,
) -> (Result<V, LoadError<E>>, Verdict) {
    (Err(error.clone()), Verdict::Failed(Some(Arc::new(error))))
}

impl<T, P, F> Load for TypedLoad<T, P, F>
where
    T: Send + Sync + 'static,
    P: FnOnce(&T) -> CachePolicy + Send + 'static,
    F: Loader<T>,
{
    type Reply = Result<Cached<T>, LoadError<F::Error>>;

    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool {
        value.is::<T>() || value.is::<LoadError<F::Error>>()
    }

    fn route(&self) -> RouteName<'_> {
        route(&self.limit)
    }

    fn likely_tags(&self) -> Vec<Tag> {
        tags_of(&self.defaults).unwrap_or_default()
    }

    /// A batch has found nothing under the key, but this loader always gives a value.
    fn is_miss(value: &AnyValue) -> bool {
        value.is::<Absent>()
    }

    fn outlives_caller(&self) -> bool {
        F::OUTLIVES_CALLER
    }

    async fn run(mut self, _: LoadContext) -> (Self::Reply, Verdict) {
        let listener = self.loader.take_listener();
        match self.loader.load().await {
            Some(Ok(value)) => {
                let policy = (self.policy)(&value).or(&self.defaults);
                let (value, verdict) =
                    self.encoder.judge_loaded(value, &policy, self.encoder.jitter());
                let _ = listener.map(|listener| listener.send(value.clone()));
                (Ok(value), verdict)
            }
            Some(Err(error)) => failed(error.into()),
            None => (Err(LoadError::called_off()), Verdict::Abandoned),
        }
    }
}
