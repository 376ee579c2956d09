//! The four front ends over origins that cost next to nothing, for the benchmarks and the
//! allocation tests.
//!
//! ```text
//! cargo bench --package levee-benches                      # all of them
//! cargo bench --package levee-benches -- memory-hit        # those with this in their name
//! cargo bench --package levee-benches --features metrics -- metrics
//! ```

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ETAG, TE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Body;
use http_body_util::combinators::WithTrailers;
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, Service};
use tower_levee::grpc::GrpcCache;
use tower_levee::http::HttpCache;
use tower_levee::service::CacheService;
use tower_levee::{Cache, CacheLayer, GrpcCacheLayer, HttpCacheLayer};

/// A TTL that no run outlasts.
pub const HOUR: Duration = Duration::from_secs(3600);

/// One way into a cache, whose origin answers every key with the same number of bytes.
pub trait FrontEnd {
    /// Its name in the benchmarks' names.
    const NAME: &str;

    /// What a request is made from.
    type Key;

    /// The front end of `cache`, for values of `size` bytes.
    fn new(cache: &Cache, size: usize) -> Self;

    /// The key with this number.
    fn key(number: u64) -> Self::Key;

    /// Makes a request and reads its answer. Returns the size of the value.
    fn ask(&mut self, key: &Self::Key) -> impl Future<Output = usize>;
}

/// A service that answers each request with a clone of its value.
#[derive(Debug)]
pub struct Always<T>(pub Arc<T>);

impl<T> Clone for Always<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone, R> Service<R> for Always<T> {
    type Response = T;
    type Error = Infallible;
    type Future = Ready<Result<T, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: R) -> Self::Future {
        ready(Ok(T::clone(&self.0)))
    }
}

/// `size` bytes of JSON rows, which compress about as much as real ones do.
pub fn text(size: usize) -> String {
    let mut text = String::with_capacity(size + 128);
    for id in 0_u64.. {
        let noise = (id + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let price = noise % 9973;
        text += &format!(r#"{{"id":{id},"sku":"{noise:x}","price":{price},"in_stock":true}},"#);
        if text.len() >= size {
            break;
        }
    }
    text.truncate(size);
    text
}

/// A 200 with a content type, an `ETag` and a body of `size` bytes.
pub fn page(size: usize) -> Response<Full<Bytes>> {
    let mut page = Response::new(Full::from(text(size)));
    page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    page.headers_mut().insert(ETAG, HeaderValue::from_static("\"1\""));
    page
}

/// A GET without headers.
pub fn get(uri: &Uri) -> Request<Empty<Bytes>> {
    let mut request = Request::new(Empty::new());
    *request.uri_mut() = uri.clone();
    request
}

/// Calls a service that is always ready, and gives the status and the length of the body.
pub async fn send<S, R, B>(service: &mut S, request: R) -> (StatusCode, usize)
where
    S: Service<R, Response = Response<B>, Error = Infallible>,
    B: Body<Data = Bytes>,
{
    let Ok(response) = service.call(request).await;
    let (head, body) = black_box(response).into_parts();
    let (mut body, mut length) = (pin!(body), 0);
    while let Some(Ok(frame)) = body.frame().await {
        length += frame.data_ref().map_or(0, Bytes::len);
    }
    (head.status, length)
}

/// `HttpCacheLayer`.
#[derive(Debug)]
pub struct Http(pub HttpCache<Always<Response<Full<Bytes>>>>);

impl Http {
    /// The layer around an origin that answers with `page`.
    pub fn serving(cache: &Cache, page: Response<Full<Bytes>>) -> Self {
        Self(HttpCacheLayer::new(cache).ttl(HOUR).layer(Always(page.into())))
    }
}

impl FrontEnd for Http {
    const NAME: &str = "http";
    type Key = Uri;

    fn new(cache: &Cache, size: usize) -> Self {
        Self::serving(cache, page(size))
    }

    fn key(number: u64) -> Uri {
        format!("/products/{number}").parse().expect("a path")
    }

    async fn ask(&mut self, uri: &Uri) -> usize {
        send(&mut self.0, get(uri)).await.1
    }
}

type GrpcBody = WithTrailers<Full<Bytes>, Ready<Option<Result<HeaderMap, Infallible>>>>;

/// `GrpcCacheLayer`, without the cost of protobuf and HTTP/2.
#[derive(Debug)]
pub struct Grpc(GrpcCache<Unary>, Uri);

#[derive(Clone, Debug)]
struct Unary(Bytes);

impl Grpc {
    const METHOD: &str = "/shop.Catalog/GetProduct";
    const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
    const PREFIX: usize = 5;

    fn frame(message: &[u8]) -> Bytes {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
    }
}

impl<R> Service<R> for Unary {
    type Response = Response<GrpcBody>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: R) -> Self::Future {
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", HeaderValue::from_static("0"));
        let body = Full::new(self.0.clone()).with_trailers(ready(Some(Ok(trailers))));
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, Grpc::MEDIA_TYPE);
        ready(Ok(response))
    }
}

impl FrontEnd for Grpc {
    const NAME: &str = "grpc";
    type Key = Bytes;

    fn new(cache: &Cache, size: usize) -> Self {
        let layer = GrpcCacheLayer::new(cache).method(Self::METHOD, HOUR);
        Self(layer.layer(Unary(Self::frame(text(size).as_bytes()))), Uri::from_static(Self::METHOD))
    }

    fn key(number: u64) -> Bytes {
        Self::frame(&number.to_le_bytes())
    }

    async fn ask(&mut self, message: &Bytes) -> usize {
        let mut call = get(&self.1).map(|_| Full::new(message.clone()));
        *call.method_mut() = Method::POST;
        call.headers_mut().insert(CONTENT_TYPE, Self::MEDIA_TYPE);
        call.headers_mut().insert(TE, HeaderValue::from_static("trailers"));
        send(&mut self.0, call).await.1 - Self::PREFIX
    }
}

/// `CacheLayer`. Its key function makes a `String`, as a program's would.
#[derive(Debug)]
pub struct TypedService(CacheService<Always<String>, Arc<str>, String>);

impl FrontEnd for TypedService {
    const NAME: &str = "service";
    type Key = Arc<str>;

    fn new(cache: &Cache, size: usize) -> Self {
        let layer = CacheLayer::new(cache, "price", |sku: &Arc<str>| Some(String::from(&**sku)));
        Self(layer.ttl(HOUR).layer(Always(text(size).into())))
    }

    fn key(number: u64) -> Arc<str> {
        Values::key(number).into()
    }

    async fn ask(&mut self, sku: &Arc<str>) -> usize {
        self.0.call(sku.clone()).await.expect("a value").len()
    }
}

/// `Cache::get_or_load`.
#[derive(Debug)]
pub struct Values(Cache, Arc<str>);

impl FrontEnd for Values {
    const NAME: &str = "values";
    type Key = String;

    fn new(cache: &Cache, size: usize) -> Self {
        Self(cache.clone(), text(size).into())
    }

    fn key(number: u64) -> String {
        format!("product:{number}")
    }

    async fn ask(&mut self, key: &String) -> usize {
        let text = self.1.clone();
        let load = move || ready(Ok::<_, Infallible>(String::from(&*text)));
        self.0.get_or_load(key, HOUR, load).await.expect("a value").len()
    }
}
