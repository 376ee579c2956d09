//! What the layer asks of the service behind it.

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::Service;

/// A service from bodies `B` to bodies `R` that a load can take to a task of its own.
pub(crate) trait Inner<B, R>:
    Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S, B, R> Inner<B, R> for S where
    S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// A response body that a load can read and hand back to its caller.
pub(crate) trait Payload: Body<Data = Bytes, Error: Send> + Send + 'static {}

impl<R: Body<Data = Bytes, Error: Send> + Send + 'static> Payload for R {}
