//! The future of a response.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt};
use tower_levee_core::front_end::{Receipt, Scope};

use super::body::CacheBody;
use super::response::Marker;

/// What the layer asks of the service behind it: a load must be able to take it to another task.
pub(crate) trait InnerService<B>:
    Service<Request<B>, Response = Response<<Self as InnerService<B>>::Body>>
    + Service<Request<B>, Error: Send + 'static, Future: Send>
    + Clone
    + Send
    + 'static
{
    type Body: Body<Data = Bytes, Error: Send> + Send + 'static;
}

impl<S, B, R> InnerService<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>,
    S: Clone + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Body = R;
}

pub(crate) type FutureOf<S, B> = ResponseFuture<
    <S as Service<Request<B>>>::Future,
    <S as InnerService<B>>::Body,
    <S as Service<Request<B>>>::Error,
>;

pub(crate) type Output<R, E> = Result<Response<CacheBody<R>>, E>;

pin_project! {
    /// The response future of the HTTP and gRPC services. `F`, `R` and `E` are the inner
    /// service's future, response body and error.
    pub struct ResponseFuture<F, R: Body, E> {
        #[pin]
        kind: Kind<F, R, E>,
    }
}

pin_project! {
    #[project = KindProj]
    enum Kind<F, R: Body, E> {
        Hit { response: Option<Response<CacheBody<R>>>, receipt: Receipt },
        Forwarded { #[pin] future: F, marker: Marker },
        Boxed { future: Pin<Box<dyn Future<Output = Output<R, E>> + Send>> },
    }
}

/// Calls `inner` once it is ready. It nearly always is at once, so the rare wait is boxed, and the
/// future need not be large enough to hold a request.
#[inline]
pub(crate) fn forward<S, B>(mut inner: S, request: Request<B>, marker: Marker) -> FutureOf<S, B>
where
    S: InnerService<B>,
    B: Send + 'static,
{
    let forwarded = move |future| ResponseFuture { kind: Kind::Forwarded { future, marker } };
    match inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(())) => forwarded(inner.call(request)),
        Poll::Ready(Err(error)) => ResponseFuture::boxed(async { Err(error) }),
        Poll::Pending => ResponseFuture::boxed(async move {
            let future = inner.ready_oneshot().await?.call(request);
            forwarded(future).await
        }),
    }
}

impl<F, R: Body, E> ResponseFuture<F, R, E> {
    #[inline]
    pub(super) fn hit(response: Response<CacheBody<R>>, receipt: Receipt) -> Self {
        Self { kind: Kind::Hit { response: Some(response), receipt } }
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
            KindProj::Hit { response, receipt } => {
                Scope::note_receipt(receipt);
                Poll::Ready(Ok(response.take().expect("polled after completion")))
            }
            KindProj::Boxed { future } => future.as_mut().poll(cx),
            KindProj::Forwarded { future, marker } => future.poll(cx).map_ok(|mut response| {
                marker.apply(&mut response);
                response.map(CacheBody::untouched)
            }),
        }
    }
}

impl<F, R: Body, E> fmt::Debug for ResponseFuture<F, R, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
