use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, header::IF_NONE_MATCH};
use axum::{Router, extract::State, routing::get};
use levee_tests::web;

use crate::support::{HIT, STORED, memory_cache, spawn_server};

recipe!("http-clients");

/// An API whose answers name their caller, and are fresh for ten minutes.
#[derive(Clone, Default)]
struct Api {
    failure: Arc<Mutex<Option<StatusCode>>>,
    answered: Arc<Mutex<Vec<u16>>>,
}

impl Api {
    async fn start(&self) -> String {
        let rates = async |State(api): State<Api>, request: HeaderMap| {
            let is_current = request.contains_key(IF_NONE_MATCH);
            let usual = if is_current { StatusCode::NOT_MODIFIED } else { StatusCode::OK };
            let failure = *api.failure.lock().unwrap();
            let status = failure.unwrap_or(usual);
            api.answered.lock().unwrap().push(status.as_u16());
            let headers = [("cache-control", "max-age=600"), ("etag", "\"1\"")];
            let body = request[AUTHORIZATION].as_bytes().to_vec();
            (status, failure.is_none().then_some(headers), body)
        };
        spawn_server(Router::new().route("/", get(rates)).with_state(self.clone())).await
    }

    fn take_answered(&self) -> Vec<u16> {
        std::mem::take(&mut self.answered.lock().unwrap())
    }
}

#[tokio::test]
async fn the_api_is_asked_once_for_each_token_and_its_outage_is_covered() {
    let ((cache, clock), api) = (memory_cache(), Api::default());
    let (client, url) = (api_client(&cache), api.start().await);

    for token in ["a", "b", "a", "b"] {
        assert_eq!(fetch(&client, &url, token).await.unwrap(), format!("Bearer {token}"));
        clock.advance(Duration::from_secs(70));
    }
    assert_eq!(api.take_answered(), [200, 200]);

    for (failure, status) in [(None, 304), (Some(429), 429), (Some(500), 500)] {
        clock.advance(Duration::from_secs(601));
        *api.failure.lock().unwrap() = failure.map(|code| StatusCode::from_u16(code).unwrap());
        assert_eq!(fetch(&client, &url, "a").await.unwrap(), "Bearer a");
        cache.settle().await;
        assert_eq!(api.take_answered(), [status]);
    }
    let error = fetch(&client, &url, "c").await.unwrap_err();
    assert_eq!(error.to_string(), "the API answered 500 Internal Server Error");
}

#[tokio::test]
async fn a_page_lives_no_longer_than_the_answer_that_it_shows() {
    for (directive, is_spawned, labels) in [
        ("max-age=600", false, [STORED, HIT, STORED]),
        ("max-age=600", true, [STORED, HIT, HIT]),
        ("no-cache", false, [STORED, HIT, HIT]),
    ] {
        let (cache, clock) = memory_cache();
        let rates = get(([("cache-control", directive), ("etag", "\"1\"")], "1.25"));
        let (client, url) =
            (api_client(&cache), spawn_server(Router::new().route("/", rates)).await);
        let page = async move || {
            let call = async move { fetch(&client, &url, "a").await.unwrap() };
            if is_spawned { tokio::spawn(call).await.unwrap() } else { call.await }
        };
        let cached = HttpCacheLayer::new(&cache).ttl(Duration::from_secs(3600));
        let app = Router::new().route("/", get(page)).layer(cached);
        for label in labels {
            assert_eq!(web::get(&app, "/", &[]).await.label(), label, "{directive}");
            clock.advance(Duration::from_secs(301));
        }
    }
}

#[derive(Clone, Default)]
struct Sdk {
    is_down: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
}

#[derive(Debug)]
struct SdkError;

impl Sdk {
    async fn rate(&self, currency: &str) -> Result<f64, SdkError> {
        self.calls.fetch_add(1, SeqCst);
        let rate = if currency == "EUR" { 1.25 } else { 0.5 };
        if self.is_down.load(SeqCst) { Err(SdkError) } else { Ok(rate) }
    }
}

#[tokio::test]
async fn the_result_of_any_other_client_is_cached_as_a_value() {
    let ((cache, clock), sdk) = (memory_cache(), Sdk::default());
    let rate = |currency: &str| exchange_rate(&cache, sdk.clone(), currency.into());
    for (currency, expected) in [("EUR", 1.25), ("NZD", 0.5), ("EUR", 1.25)] {
        assert_eq!(*rate(currency).await.unwrap(), expected);
    }
    assert_eq!(sdk.calls.load(SeqCst), 2);

    sdk.is_down.store(true, SeqCst);
    clock.advance(Duration::from_secs(61));
    let old = rate("EUR").await.unwrap();
    assert_eq!((*old, old.is_stale()), (1.25, true));
}
