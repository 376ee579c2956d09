//! Asking an HTTP service in the same process.

use std::fmt::Debug;

use axum::body::Body;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::{Service, ServiceExt};
use tower_levee::CacheStatus;

/// A whole response.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: bytes::Bytes,
    /// Its trailers.
    pub trailers: Option<HeaderMap>,
    /// What its extensions say that the cache did.
    pub status_extension: Option<CacheStatus>,
}

impl Answer {
    /// The last line of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get_all(name).iter().next_back()?.to_str().expect("an ASCII header"))
    }

    /// Its `Cache-Status` without the cache's name, such as `hit; detail=memory`.
    pub fn label(&self) -> &str {
        self.header("cache-status").and_then(|label| label.strip_prefix("levee; ")).unwrap_or("")
    }

    /// Its body as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a UTF-8 body")
    }
}

/// A request without a body.
pub fn request(method: &str, uri: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let builder = Request::builder().method(method).uri(uri);
    let builder =
        headers.iter().fold(builder, |builder, &(name, value)| builder.header(name, value));
    builder.body(Body::empty()).expect("a valid request")
}

/// Sends a request to a clone of `service` and reads the whole response. The future borrows
/// nothing, so it can be spawned.
pub fn send<S, B>(service: &S, request: Request<Body>) -> impl Future<Output = Answer> + use<S, B>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
    B: http_body::Body<Error: Debug>,
{
    let response = service.clone().oneshot(request);
    async move {
        let (head, body) = response.await.expect("a response").into_parts();
        let body = body.collect().await.expect("a whole body");
        let trailers = body.trailers().cloned();
        let status_extension = head.extensions.get().copied();
        Answer {
            status: head.status,
            headers: head.headers,
            body: body.to_bytes(),
            trailers,
            status_extension,
        }
    }
}

/// [`send`] for a GET.
pub fn get<S, B>(
    service: &S,
    uri: &str,
    headers: &[(&str, &str)],
) -> impl Future<Output = Answer> + use<S, B>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
    B: http_body::Body<Error: Debug>,
{
    send(service, request("GET", uri, headers))
}
