//! `POST /invalidate` and `GET /metrics`.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower_levee::Cache;

/// A process has one recorder.
static RECORDER: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let recorder = PrometheusBuilder::new().install_recorder().expect("no other recorder");
    let handle = recorder.clone();
    // Without upkeep, the samples of histograms pile up until someone asks for them.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            handle.run_upkeep();
        }
    });
    recorder
});

pub fn router(cache: Cache) -> Router {
    LazyLock::force(&RECORDER);
    Router::new()
        .route("/invalidate", post(invalidate))
        .route("/metrics", get(metrics))
        .with_state(cache)
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    tag: Option<String>,
    path: Option<String>,
}

async fn invalidate(State(cache): State<Cache>, Query(target): Query<Target>) -> Response {
    let result = match (target.tag, target.path) {
        (Some(tag), None) if !tag.is_empty() => cache.invalidate_tag(tag).await,
        (None, Some(path)) if path.starts_with('/') => cache.invalidate_path(path).await,
        _ => return (StatusCode::BAD_REQUEST, "give either ?tag=T or ?path=/p\n").into_response(),
    };
    match result {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) if error.is_bad_argument() => {
            (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response()
        }
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

async fn metrics(State(cache): State<Cache>) -> impl IntoResponse {
    cache.publish_metrics();
    ([("content-type", "text/plain; version=0.0.4")], RECORDER.render())
}
