//! A write through the layer invalidates its path.

use std::sync::Arc;

use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_levee_core::front_end::Tag;

use super::future::Output;
use super::key::{host, original_uri};
use super::route::Route;
use super::rules::reason::Reason;
use super::rules::tags;

/// A write that has gone to the inner service. If it ends without a response, because its caller
/// hung up or it failed or panicked, it may have taken effect, and its path is invalidated.
struct Unanswered {
    route: Arc<Route>,
    path: Option<Tag>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(path) = self.path {
            drop(self.route.front.invalidate(vec![path]));
        }
    }
}

impl Route {
    pub(super) async fn write<S, B, R>(
        self: Arc<Self>,
        inner: S,
        request: Request<B>,
    ) -> Output<R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>>,
        R: Body,
    {
        let (request, body) = request.into_parts();
        let (host, path) = (
            host(&request).unwrap_or("localhost").to_owned(),
            original_uri(&request).path().to_owned(),
        );
        let mut unanswered = Unanswered { route: self.clone(), path: Some(Tag::path(&path)) };
        let response =
            self.bypass(inner, Request::from_parts(request, body), Reason::Method).await?;

        let own_path = unanswered.path.take();
        if response.status().is_success() || response.status().is_redirection() {
            let mut tags = tags::of_write(&host, &path, response.headers());
            tags.extend(own_path);
            // The write has succeeded either way, and an invalidation that fails is queued.
            if let Err(error) = self.front.invalidate(tags).await {
                tracing::debug!(%error, path, "a write's invalidation has not reached the fleet");
            }
        }
        Ok(response)
    }
}
