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
    running: AtomicUsize,
    peak: AtomicUsize,
    ended: AtomicUsize,
}

impl Gauge {
    /// Counts the requests that reach these routes.
    pub fn watch(&self, routes: Router) -> Router {
        routes.route_layer(middleware::from_fn_with_state(self.clone(), count))
    }

    /// Serves `/gauge`: the reads that ended, and the most at once, since it was last asked.
    pub fn report(self) -> Router {
        Router::new().route("/gauge", get(take)).with_state(self)
    }
}

async fn count(State(Gauge(counts)): State<Gauge>, request: Request, next: Next) -> Response {
    let running = counts.running.fetch_add(1, Relaxed) + 1;
    counts.peak.fetch_max(running, Relaxed);
    let _running = Running(&counts);
    next.run(request).await
}

async fn take(State(Gauge(counts)): State<Gauge>) -> Json<Value> {
    let running = counts.running.load(Relaxed);
    Json(json!({
        "reads": counts.ended.swap(0, Relaxed),
        "peak": counts.peak.swap(running, Relaxed),
    }))
}

/// Ends a read, even one that is cancelled.
struct Running<'a>(&'a Counts);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Relaxed);
        self.0.ended.fetch_add(1, Relaxed);
    }
}
