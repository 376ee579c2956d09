//! What the recipes' tests share.

use axum::Router;
use tokio::net::TcpListener;
use tower_levee::{Cache, Clock};

pub const HIT: &str = "hit; detail=memory";
pub const REDIS_HIT: &str = "hit; detail=redis";
pub const STORED: &str = "fwd=miss; stored";

/// An instance without Redis, and the clock that ages its entries.
pub fn memory_cache() -> (Cache, Clock) {
    let clock = Clock::new();
    (Cache::builder("shop").clock(clock.clone()).build().unwrap(), clock)
}

/// A listener on a free loopback port, and its URL.
pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Serves `app` until the test ends, and returns its URL.
pub async fn spawn_server(app: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}
