//! A handler that shows all it was given, and the layers that put an identity in an extension.

use axum::Router;
use axum::extract::{OriginalUri, Request};
use axum::middleware::map_request;
use tower_levee::HttpCacheLayer;

use crate::site::{layer, memory_cache};

#[derive(Clone, Debug)]
pub struct User(pub String);

/// Answers with the request's URI, its original URI, its user if it has one, and its headers.
pub async fn echo(OriginalUri(original): OriginalUri, request: Request) -> String {
    let mut lines = vec![request.uri().to_string(), original.to_string()];
    lines.extend(request.extensions().get().map(|User(name)| format!("user {name}")));
    let header =
        |(name, value): (_, &http::HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
    lines.extend(request.headers().iter().map(header));
    lines.join("\n")
}

/// [`echo`] on every path, behind a layer with a TTL and a cache of its own.
pub fn echoing(configure: impl FnOnce(HttpCacheLayer) -> HttpCacheLayer) -> Router {
    Router::new().fallback(echo).layer(configure(layer(&memory_cache())))
}

/// Puts a layer around `app` that takes `Authorization` off and inserts a [`User`].
pub fn authenticated(app: Router) -> Router {
    app.layer(map_request(async |mut request: Request| {
        if let Some(token) = request.headers_mut().remove("authorization") {
            request.extensions_mut().insert(User(token.to_str().unwrap().to_owned()));
        }
        request
    }))
}

pub fn user(request: &http::request::Parts) -> Option<&String> {
    request.extensions.get().map(|User(name)| name)
}
