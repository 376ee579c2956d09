//! A request's way through the cache to the origin.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST};
use axum::http::uri::{Authority, Scheme};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version};
use axum::response::{IntoResponse, Response};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tower::{Service, ServiceBuilder};
use tower_levee::HttpCacheLayer;

const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

pub fn service(
    origin: Authority,
    cache: HttpCacheLayer,
) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        // Outside the cache, so that the key is made of the headers that the origin sees.
        .map_request(as_forwarded)
        .layer(cache)
        .service_fn(move |request| forward(client.clone(), origin.clone(), request))
}

fn as_forwarded(mut request: Request) -> Request {
    remove_hop_by_hop(request.headers_mut());
    // A host in the request's target overrides `Host` (RFC 9112, section 3.2.2).
    let host = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    request.headers_mut().extend(host.map(|host| (HOST, host)));
    *request.version_mut() = Version::HTTP_11;
    request
}

async fn forward(
    client: Client<HttpConnector, Body>,
    origin: Authority,
    mut request: Request,
) -> Result<Response, Infallible> {
    let mut target = request.uri().clone().into_parts();
    (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(origin));
    match Uri::from_parts(target) {
        Ok(uri) if request.method() != Method::CONNECT => *request.uri_mut() = uri,
        _ => return Ok(StatusCode::BAD_REQUEST.into_response()),
    }
    Ok(match client.request(request).await {
        Ok(mut response) => {
            remove_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::HTTP_11;
            response.map(Body::new)
        }
        Err(error) => {
            tracing::warn!(%error, "no response from the origin");
            StatusCode::BAD_GATEWAY.into_response()
        }
    })
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lines: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    let listed =
        lines.iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(','));
    for name in listed.chain(HOP_BY_HOP) {
        headers.remove(name.trim());
    }
}
