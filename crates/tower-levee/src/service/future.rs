//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower::Service;
use tower::util::Oneshot;
use tower_levee_core::{Cached, LoadError};

use crate::BoxFuture;

type Output<T, E> = Result<Cached<T>, LoadError<E>>;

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
        Hit { value: Option<Cached<T>> },
        Miss { future: BoxFuture<Output<T, E>> },
        Bypass { #[pin] future: F },
    }
}

impl<S: Service<Request>, Request> ResponseFuture<S, Request> {
    pub(super) fn hit(value: Cached<S::Response>) -> Self {
        Self { kind: Kind::Hit { value: Some(value) } }
    }

    pub(super) fn miss(future: BoxFuture<Output<S::Response, S::Error>>) -> Self {
        Self { kind: Kind::Miss { future } }
    }

    pub(super) fn bypass(future: Oneshot<S, Request>) -> Self {
        Self { kind: Kind::Bypass { future } }
    }
}

impl<S: Service<Request>, Request> Future for ResponseFuture<S, Request> {
    type Output = Output<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().kind.project() {
            KindProj::Hit { value } => {
                Poll::Ready(Ok(value.take().expect("polled after completion")))
            }
            KindProj::Miss { future } => future.as_mut().poll(cx),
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
