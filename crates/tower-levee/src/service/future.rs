//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;
use tower_levee_core::front_end::Lookup;
use tower_levee_core::{Cached, LoadError};

pin_project! {
    /// The response future of [`CacheService`](super::CacheService).
    pub struct ResponseFuture<S: Service<Request>, Request> {
        #[pin]
        kind: Kind<Oneshot<S, Request>, S::Response, S::Error>,
    }
}

pin_project! {
    #[project = KindProj]
    enum Kind<F, T, E> {
        Lookup { #[pin] future: Lookup<T, E> },
        Bypass { #[pin] future: F },
    }
}

impl<S: Service<Request>, Request> ResponseFuture<S, Request> {
    pub(super) fn lookup(future: Lookup<S::Response, S::Error>) -> Self {
        Self { kind: Kind::Lookup { future } }
    }

    pub(super) fn bypass(future: Oneshot<S, Request>) -> Self {
        Self { kind: Kind::Bypass { future } }
    }
}

impl<S: Service<Request>, Request> Future for ResponseFuture<S, Request> {
    type Output = Result<Cached<S::Response>, LoadError<S::Error>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().kind.project() {
            KindProj::Lookup { future } => future.poll(cx),
            KindProj::Bypass { future } => {
                future.poll(cx).map(|result| Ok(Arc::new(result?).into()))
            }
        }
    }
}

impl<S: Service<Request>, Request> fmt::Debug for ResponseFuture<S, Request> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
