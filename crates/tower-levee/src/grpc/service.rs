//! The service that the layer makes.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use tonic::body::Body as TonicBody;
use tonic::server::NamedService;

use tower::Service;
use tower_levee_core::front_end::Refusal;
use tower_levee_core::{BoxError, CachePolicy};

use super::protocol::{Grpc, is_grpc, is_one_message, timeout};
use crate::http::parts::{Content, Finish, Protocol, Reason, Route, read_request};
use crate::http::{CacheBody, ResponseFuture};

/// The methods that have opted in.
#[derive(Clone, Debug)]
pub(super) struct Methods {
    pub policies: HashMap<String, Arc<CachePolicy>>,
    pub max_request_size: usize,
}

/// The service that [`GrpcCacheLayer`](super::GrpcCacheLayer) makes.
///
/// It is always ready, and readies a clone of the inner service only to call it.
#[derive(Clone, Debug)]
pub struct GrpcCache<S> {
    pub(super) inner: S,
    pub(super) route: Arc<Route>,
    pub(super) methods: Arc<Methods>,
}

impl<S, B, R> Service<Request<B>> for GrpcCache<S>
where
    S: Service<Request<TonicBody>, Response = Response<R>, Error: Send + 'static, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<CacheBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let inner = self.inner.clone();
        let policy = self.methods.policies.get(request.uri().path());
        let Some(policy) = policy
            .filter(|_| request.method() == Method::POST && is_grpc(request.headers()))
            .cloned()
        else {
            return ResponseFuture::forward(inner, request.map(TonicBody::new), Finish::default());
        };
        let (route, limit, deadline) =
            (self.route.clone(), self.methods.max_request_size, timeout(request.headers()));
        let call = async move {
            let (request, body) = request.into_parts();
            let (body, message) = read_request(body, &request.headers, limit).await;
            let request = Request::from_parts(request, TonicBody::new(body));
            let response = match message.filter(|message| is_one_message(message)) {
                Some(message) => route.read(
                    &inner,
                    request,
                    Content { bytes: Some(&message), call: Some(&policy) },
                ),
                None => route.bypass(inner, request, Reason::RequestBody),
            };
            response.await
        };
        match deadline {
            None => ResponseFuture::boxed(call),
            // On a client the deadline is enforced further in, where a call that waits never comes.
            Some(deadline) => ResponseFuture::boxed(async move {
                let too_late =
                    |_| Ok(Grpc.refuse(&Refusal::TimedOut).map(|()| CacheBody::default()));
                tokio::time::timeout(deadline, call).await.unwrap_or_else(too_late)
            }),
        }
    }
}

impl<S: NamedService> NamedService for GrpcCache<S> {
    const NAME: &'static str = S::NAME;
}
