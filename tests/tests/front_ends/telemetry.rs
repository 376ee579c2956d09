//! Statistics, metrics and spans, and what they tell of a route that does not hit.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::StatusCode;
use levee_testkit::{Logs, Mode, Origin, eventually};
use levee_tests::fleet::MINUTE;
use levee_tests::web::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower_levee::{Cache, CachePolicy, Clock, HttpCacheLayer, TypedCache};
use tracing::Instrument;
use tracing::span::Id;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::{local, pair};

/// `/{kind}` answers in the way that its name says, with the tag `item`.
fn app(cache: &Cache, origin: &Origin) -> Router {
    let origin = origin.clone();
    let answer = async move |Path(kind): Path<String>| {
        let _ = origin.call().await;
        match &*kind {
            "set-cookie" => [("set-cookie", "id=1")].into_response(),
            "private" => [("cache-control", "private")].into_response(),
            "status" => StatusCode::FORBIDDEN.into_response(),
            _ => [("cache-tag", "item")].into_response(),
        }
    };
    let layer = HttpCacheLayer::new(cache).ttl(MINUTE).name("pages");
    Router::new().route("/{kind}", axum::routing::get(answer)).layer(layer)
}

#[tokio::test]
async fn each_request_is_counted_once_by_how_it_ended() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let cache =
        local().clock(clock.clone()).max_loads(1).origin_wait(Duration::ZERO).build().unwrap();
    let policy = CachePolicy::from(MINUTE).stale_while_revalidate(MINUTE);
    let ask = |key| {
        let call = origin.call();
        cache.get_or_load(key, policy.clone(), || call)
    };
    join_all([ask("a"), ask("a"), ask("a")]).await;
    ask("a").await.unwrap();
    clock.advance(MINUTE);
    ask("a").await.unwrap();
    cache.settle().await;
    origin.set_mode(Mode::Fail);
    origin.set_delay(Duration::from_millis(1));
    join_all([ask("b"), ask("b"), ask("c")]).await;

    let stats = cache.stats();
    let counts = &stats.layers["values"];
    assert_eq!((counts.misses, counts.collapsed, counts.memory_hits, counts.stale), (2, 2, 1, 1));
    assert_eq!((counts.failed, counts.overloaded), (1, 1));
    assert_eq!((counts.loads, counts.refreshes, counts.failed_loads), (3, 1, 1));
    assert_eq!(
        (stats.memory_entries, stats.loads_in_flight, stats.peak_loads_in_flight),
        (1, 0, 1)
    );
    assert_eq!(*counts, stats.total);
}

#[tokio::test]
async fn a_route_that_is_never_stored_shows_its_reason() {
    for (reason, headers) in [
        ("authorization", &[("authorization", "Bearer hunter2")][..]),
        ("cookie", &[("cookie", "id=hunter2")]),
        ("set-cookie", &[]),
        ("private", &[]),
        ("status", &[]),
    ] {
        let (cache, logs) = (local().build().unwrap(), Logs::capture());
        let answer = get(&app(&cache, &Origin::new()), &format!("/{reason}"), headers).await;
        assert!(answer.label().ends_with(reason), "{}", answer.label());
        assert_eq!(cache.stats().layers["pages"].reasons, [(reason, 1)].into());
        assert_eq!((logs.count(&format!("reason={reason:?}")), logs.count("hunter2")), (1, 0));
    }
}

#[tokio::test]
async fn misses_from_split_keys_purges_and_expiry_can_be_told_apart() {
    for (cause, split_loads, invalidated) in
        [("header", 4, 0), ("query", 4, 0), ("purge", 0, 4), ("expiry", 0, 0), ("paths", 0, 0)]
    {
        let clock = Clock::new();
        let cache = local().clock(clock.clone()).build().unwrap();
        let app = app(&cache, &Origin::new());
        for n in (0..5).map(|n| n.to_string()) {
            let (uri, headers) = match cause {
                "header" => ("/item".into(), vec![("x-session", &*n)]),
                "query" => (format!("/item?at={n}"), vec![]),
                "paths" => (format!("/{n}"), vec![]),
                _ => ("/item".into(), vec![]),
            };
            get(&app, &uri, &headers).await;
            match cause {
                "purge" => cache.invalidate_tag("item").await.unwrap(),
                "expiry" => clock.advance(MINUTE),
                _ => {}
            }
        }
        let stats = cache.stats();
        let counts = &stats.layers["pages"];
        assert_eq!(
            (counts.misses, counts.split_loads, counts.invalidated),
            (5, split_loads, invalidated),
            "{cause}"
        );
        assert_eq!(stats.unlisted_headers.get("x-session"), (cause == "header").then_some(&5));
    }
}

#[tokio::test]
async fn a_load_that_a_purge_overtakes_is_counted() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let load = origin.hold_all();
    let request = tokio::spawn(get(&app(&cache, &origin), "/item", &[]));
    load.reached().await;
    cache.invalidate_tag("item").await.unwrap();
    load.release();
    request.await.unwrap();
    assert_eq!(cache.stats().total.invalidated, 1);
}

#[tokio::test]
async fn metrics_follow_the_statistics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let ((_redis, caches), origin) = (pair().await, Origin::new());
    for cache in [&caches[0], &caches[1], &caches[1]] {
        get(&app(cache, &origin), "/item", &[]).await;
        cache.settle().await;
        cache.publish_metrics();
    }
    get(&app(&caches[0], &origin), "/item", &[("cookie", "id=1")]).await;
    caches[0].invalidate_tag("item").await.unwrap();
    get(&app(&caches[0], &origin), "/item", &[]).await;
    get(&app(&caches[0], &origin), "/item?page=2", &[]).await;
    let have_met = async || caches.iter().all(|cache| cache.health().members.len() == 2);
    eventually("a heartbeat finds both members", have_met).await;
    caches[0].publish_metrics();

    let text = recorder.handle().render();
    for line in [
        r#"levee_requests_total{cache="test",layer="pages",outcome="hit",tier="memory"} 1"#,
        r#"levee_requests_total{cache="test",layer="pages",outcome="hit",tier="redis"} 1"#,
        r#"levee_requests_total{cache="test",layer="pages",outcome="miss",tier="origin"} 3"#,
        r#"levee_requests_total{cache="test",layer="pages",outcome="bypass",tier="origin"} 1"#,
        r#"levee_uncached_total{cache="test",layer="pages",reason="cookie"} 1"#,
        r#"levee_split_loads_total{cache="test",layer="pages"} 1"#,
        r#"levee_invalidated_total{cache="test",layer="pages"} 1"#,
        r#"levee_load_duration_seconds_count{cache="test",layer="pages"} 3"#,
        r#"levee_invalidations_total{cache="test"} 1"#,
        r#"levee_breaker_open{cache="test"} 0"#,
        r#"levee_members{cache="test"} 2"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
    }
    assert!(text.contains("levee_redis_duration_seconds_count"), "{text}");
}

#[tokio::test]
async fn neither_requests_nor_layer_names_add_labels_without_bound() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let cache = local().build().unwrap();
    let app = app(&cache, &Origin::new());
    for n in 0..200 {
        let name = format!("x-odd-{n}");
        get(&app, &format!("/odd-{n}"), &[(&name, "1")]).await;
        let values = TypedCache::new(&cache, &n.to_string());
        values.get_or_load(&name, MINUTE, || ready(Ok::<_, ()>(1))).await.unwrap();
    }
    cache.publish_metrics();

    let (text, stats) = (recorder.handle().render(), cache.stats());
    let layers: BTreeSet<_> =
        text.split("layer=\"").skip(1).map(|rest| rest.split('"').next()).collect();
    assert!(layers.len() <= 65 && layers.contains(&Some("other")), "{layers:?}");
    assert!(!text.contains("odd"));
    assert_eq!((stats.total.misses, stats.unlisted_headers.len()), (400, 64));
}

/// Records which span follows from which.
struct Links(Arc<Mutex<Vec<[&'static str; 2]>>>);

impl Layer<Registry> for Links {
    fn on_follows_from(&self, span: &Id, cause: &Id, context: Context<'_, Registry>) {
        self.0.lock().unwrap().push([span, cause].map(|id| context.span(id).unwrap().name()));
    }
}

#[tokio::test]
async fn a_load_is_inside_its_request_and_a_refresh_is_linked_to_its_own() {
    let (clock, logs) = (Clock::new(), Logs::capture());
    let cache = local().clock(clock.clone()).build().unwrap();
    let ask = async || {
        let load = async || {
            tracing::info!("querying");
            Ok::<_, ()>(1)
        };
        cache.get_or_load("hunter2", MINUTE, load).await.unwrap()
    };
    ask().instrument(tracing::info_span!("first")).await;
    assert_eq!(logs.count("first:levee.load{layer=\"values\" key="), 1, "{}", logs.text());
    assert_eq!(logs.count("hunter2"), 0);

    let links = Arc::new(Mutex::new(Vec::new()));
    let _linked = tracing::subscriber::set_default(Registry::default().with(Links(links.clone())));
    clock.advance(Duration::from_secs(55));
    ask().instrument(tracing::info_span!("second")).await;
    cache.settle().await;
    assert_eq!(*links.lock().unwrap(), [["levee.refresh", "second"]]);
}
