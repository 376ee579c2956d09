//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use http::Response;
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt};

use super::body::CacheBody;
use super::settings::Finish;
use crate::BoxFuture;

pub(crate) type Output<R, E> = Result<Response<CacheBody<R>>, E>;

pin_project! {
    /// The response future of the HTTP and gRPC services. `F`, `R` and `E` are the inner
    /// service's future, response body and error.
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
        Hit { response: Option<Response<CacheBody<R>>> },
        Forwarded { #[pin] future: F, finish: Finish },
        Boxed { future: BoxFuture<Output<R, E>> },
    }
}

impl<F, R: Body, E> ResponseFuture<F, R, E> {
    #[inline]
    pub(super) fn hit(response: Response<CacheBody<R>>) -> Self {
        Self { kind: Kind::Hit { response: Some(response) } }
    }

    /// Calls `inner` once it is ready. Nearly always it is, and then this future need not be
    /// large enough to hold a request.
    #[inline]
    pub(crate) fn forward<S, Request>(mut inner: S, request: Request, finish: Finish) -> Self
    where
        S: Service<Request, Response = Response<R>, Error = E, Future = F> + Send + 'static,
        Request: Send + 'static,
        F: Future<Output = Result<Response<R>, E>> + Send,
        E: Send + 'static,
    {
        match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                Self { kind: Kind::Forwarded { future: inner.call(request), finish } }
            }
            Poll::Ready(Err(error)) => Self::boxed(async { Err(error) }),
            Poll::Pending => {
                Self::boxed(async { Ok(finished(inner.oneshot(request).await?, finish)) })
            }
        }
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
            KindProj::Hit { response } => {
                Poll::Ready(Ok(response.take().expect("polled after completion")))
            }
            KindProj::Boxed { future } => future.as_mut().poll(cx),
            KindProj::Forwarded { future, finish } => {
                future.poll(cx).map_ok(|response| finished(response, std::mem::take(finish)))
            }
        }
    }
}

#[inline]
fn finished<R: Body>(mut response: Response<R>, finish: Finish) -> Response<CacheBody<R>> {
    finish.apply(response.headers_mut());
    response.map(CacheBody::untouched)
}

impl<F, R: Body, E> fmt::Debug for ResponseFuture<F, R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
