//! Counts the reads that get past the cache, so that the drill need not take the cache's word.
//! A real service can leave this out and read `Cache::stats`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Json, Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use serde_json::{Value, json};

/// A handle to the counts.
#[derive(Clone, Default)]
pub struct Gauge(Arc<Counts>);

#[derive(Default)]
struct Counts {
    pages: AtomicUsize,
    queries: AtomicUsize,
    running: AtomicUsize,
    peak: AtomicUsize,
}

impl Gauge {
    /// Counts the requests that reach these routes.
    pub fn watch(&self, routes: Router) -> Router {
        routes.route_layer(middleware::from_fn_with_state(self.clone(), count_page))
    }

    /// Counts a query as running until the result is dropped. A row can be refreshed in the
    /// background, outside any handler.
    pub fn start_query(&self) -> Running<'_> {
        let counts = &*self.0;
        counts.queries.fetch_add(1, Relaxed);
        counts.peak.fetch_max(counts.running.fetch_add(1, Relaxed) + 1, Relaxed);
        Running(&counts.running)
    }

    /// Serves `/gauge`: the reads that reached a handler, the queries, and the most queries at once,
    /// since it was last asked.
    pub fn report(self) -> Router {
        Router::new().route("/gauge", get(take)).with_state(self)
    }
}

async fn count_page(State(Gauge(counts)): State<Gauge>, request: Request, next: Next) -> Response {
    let _ending = Ending(&counts.pages);
    next.run(request).await
}

async fn take(State(Gauge(counts)): State<Gauge>) -> Json<Value> {
    let running = counts.running.load(Relaxed);
    Json(json!({
        "reads": counts.pages.swap(0, Relaxed),
        "queries": counts.queries.swap(0, Relaxed),
        "peak": counts.peak.swap(running, Relaxed),
    }))
}

/// Ends a query, even one that is cancelled.
pub struct Running<'a>(&'a AtomicUsize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Counts a read when it ends, even one that is cancelled.
struct Ending<'a>(&'a AtomicUsize);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
