//! A write through the layer invalidates its path.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Request;
use http::request::Parts;
use tower_levee_core::front_end::Tag;

use super::future::{Output, ResponseFuture};
use super::inner::{Inner, Payload};
use super::key::{host, original_uri};
use super::route::Route;
use super::rules::field::grpc_subtype;
use super::rules::reason::Reason;
use super::rules::tags;
use super::settings::Finish;

/// In the extensions of what a layer takes for a write. A layer further in may know better.
#[derive(Clone, Default)]
struct OnlyReads(Arc<AtomicBool>);

/// Tells the other layers, further out and further in, that this request changes nothing.
pub(super) fn mark_as_read(request: &mut Parts) {
    request.extensions.get_or_insert_default::<OnlyReads>().0.store(true, Relaxed);
}

/// A write that has gone to the inner service. If it ends without a response, because its caller
/// hung up or it failed or panicked, it may have taken effect, and its path is invalidated.
struct Unanswered {
    route: Arc<Route>,
    path: Option<Tag>,
    only_reads: OnlyReads,
}

impl Unanswered {
    /// The path to invalidate, once.
    fn take_path(&mut self) -> Option<Tag> {
        self.path.take().filter(|_| !self.only_reads.0.load(Relaxed))
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(path) = self.take_path() {
            drop(self.route.front.invalidate(vec![path]));
        }
    }
}

impl Route {
    pub(super) async fn write<S, B, R>(
        self: Arc<Self>,
        inner: S,
        mut request: Request<B>,
    ) -> Output<R, S::Error>
    where
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        // Every gRPC call is a POST, and its path is that of the method's entries.
        if grpc_subtype(request.headers()).is_some() {
            return self.bypass(inner, request, Reason::Method).await;
        }
        if request
            .extensions()
            .get::<OnlyReads>()
            .is_some_and(|only_reads| only_reads.0.load(Relaxed))
        {
            return ResponseFuture::forward(inner, request, Finish::default()).await;
        }

        let (host, path) = (
            host(&request).unwrap_or("localhost").to_owned(),
            original_uri(&request).path().to_owned(),
        );
        let mut unanswered = Unanswered {
            route: self.clone(),
            path: Some(Tag::path(&path)),
            only_reads: request.extensions_mut().get_or_insert_default::<OnlyReads>().clone(),
        };
        let response = self.bypass(inner, request, Reason::Method).await?;

        let succeeded = response.status().is_success() || response.status().is_redirection();
        if let Some(own_path) = unanswered.take_path().filter(|_| succeeded) {
            let mut tags = tags::of_write(&host, &path, response.headers());
            tags.push(own_path);
            // The write has succeeded either way, and an invalidation that fails is queued.
            if let Err(error) = self.front.invalidate(tags).await {
                tracing::debug!(%error, path, "a write's invalidation has not reached the fleet");
            }
        }
        Ok(response)
    }
}
