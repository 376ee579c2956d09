//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project_lite::pin_project;

use super::body::{CacheBody, Whole};
use super::settings::Finish;
use crate::BoxFuture;

pub(crate) type Output<R, E> = Result<Response<CacheBody<R>>, E>;

pin_project! {
    /// The response future of the HTTP and gRPC services. `F` is the inner service's call, and `R`
    /// and `E` are its response body and its error.
    pub struct ResponseFuture<F, R, E>
    where
        R: Body,
    {
        #[pin]
        kind: Kind<F, R, E>,
    }
}

pin_project! {
    #[project = KindProj]
    enum Kind<F, R, E>
    where
        R: Body,
    {
        Hit { response: Option<Response<Whole>> },
        Bypass { #[pin] future: F, finish: Finish },
        Boxed { future: BoxFuture<Output<R, E>> },
    }
}

impl<F, R: Body, E> ResponseFuture<F, R, E> {
    #[inline]
    pub(super) fn hit(response: Response<Whole>) -> Self {
        Self { kind: Kind::Hit { response: Some(response) } }
    }

    #[inline]
    pub(super) fn bypass(future: F, finish: Finish) -> Self {
        Self { kind: Kind::Bypass { future, finish } }
    }

    #[cfg(feature = "grpc")]
    pub(crate) fn untouched(future: F) -> Self {
        Self::bypass(future, Finish::default())
    }

    pub(crate) fn boxed(future: impl Future<Output = Output<R, E>> + Send + 'static) -> Self {
        Self { kind: Kind::Boxed { future: Box::pin(future) } }
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R: Body, E> Future for ResponseFuture<F, R, E> {
    type Output = Output<R, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().kind.project() {
            KindProj::Hit { response } => Poll::Ready(Ok(response
                .take()
                .expect("polled after completion")
                .map(CacheBody::whole))),
            KindProj::Boxed { future } => future.as_mut().poll(cx),
            KindProj::Bypass { future, finish } => {
                let mut response = ready!(future.poll(cx))?;
                std::mem::take(finish).apply(response.headers_mut());
                Poll::Ready(Ok(response.map(CacheBody::untouched)))
            }
        }
    }
}

impl<F, R: Body, E> fmt::Debug for ResponseFuture<F, R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
