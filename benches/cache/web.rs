//! The other ways of an HTTP request, with a body of 1 KiB.

use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use http::header::{AUTHORIZATION, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use http_body_util::Full;
use levee_benches::{Always, FrontEnd, HOUR, Http, get, page, send};
use tower::Layer;
use tower_levee::{Cache, Clock, HttpCacheLayer};

use crate::front_ends::memory_hit;
use crate::rig::{MISSES, Rig, connect};

pub const SIZE: usize = 1024;
pub const WHOLE: (StatusCode, usize) = (StatusCode::OK, SIZE);

pub type Headers = &'static [(&'static str, &'static str)];

/// What a browser sends, after a CDN and a balancer.
pub const BROWSER: Headers = &[
    ("host", "shop.example"),
    ("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"),
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    ("accept-language", "en-GB,en;q=0.5"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("referer", "https://shop.example/products"),
    ("upgrade-insecure-requests", "1"),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    ("sec-fetch-user", "?1"),
    ("priority", "u=0, i"),
    ("via", "1.1 cdn"),
    ("cf-ray", "8f1c2a7d9e3b4c50-AMS"),
    ("x-forwarded-for", "192.0.2.1"),
    ("x-forwarded-proto", "https"),
    ("x-forwarded-port", "443"),
    ("x-request-id", "0b6f1d2e-7c1a-4a57-9f55-3c2d8e9a1b40"),
    ("traceparent", "00-5f0c3a1e9b7d4c2a8e6f1b3d5a7c9e01-1a2b3c4d5e6f7a8b-01"),
];

pub fn all(rig: &mut Rig<'_>) {
    let (short, long) = (Http::key(0), format!("/search?q={}", "tea+".repeat(500)));
    hit(rig, "plain", &short, &[], WHOLE);
    hit(rig, "many-headers", &short, BROWSER, WHOLE);
    hit(rig, "long-url", &long.parse().unwrap(), &[], WHOLE);
    hit(rig, "304", &short, &[("if-none-match", "\"1\"")], (StatusCode::NOT_MODIFIED, 0));
    hit(rig, "range", &short, &[("range", "bytes=100-199")], (StatusCode::PARTIAL_CONTENT, 100));
    vary(rig);
    router(rig);
    post(rig);
    bypass(rig);
    miss_without_redis(rig);
    refresh(rig);
    purge(rig);
}

pub fn metrics(rig: &mut Rig<'_>) {
    memory_hit::<Http>(rig, "metrics/memory-hit/no-recorder", SIZE);
    #[cfg(feature = "metrics")]
    {
        let recorder = metrics_exporter_prometheus::PrometheusBuilder::new();
        let recorder = recorder.install_recorder().expect("the only recorder");
        memory_hit::<Http>(rig, "metrics/memory-hit/prometheus", SIZE);
        assert!(recorder.render().contains("levee_load_duration_seconds"));
    }
}

pub fn header_map(headers: Headers) -> HeaderMap {
    let parse = |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    headers.iter().map(parse).collect()
}

/// The time includes one clone of the headers, to make the request.
pub async fn ask(http: &mut Http, uri: &Uri, headers: &HeaderMap) -> (StatusCode, usize) {
    let mut request = get(uri);
    *request.headers_mut() = headers.clone();
    send(&mut http.0, request).await
}

fn hit(rig: &mut Rig<'_>, name: &str, uri: &Uri, headers: Headers, expected: (StatusCode, usize)) {
    let cache = rig.instance();
    let (mut http, headers) = (Http::new(&cache, SIZE), header_map(headers));
    if expected != WHOLE {
        rig.runtime.block_on(http.ask(uri));
    }
    rig.time_hit(&format!("http/memory-hit/{name}"), &cache, async || {
        assert_eq!(ask(&mut http, uri, &headers).await, expected);
    });
}

/// The variant that came second, which takes two lookups.
fn vary(rig: &mut Rig<'_>) {
    let (cache, mut page, uri) = (rig.instance(), page(SIZE), Http::key(0));
    page.headers_mut().insert(VARY, HeaderValue::from_static("accept-encoding"));
    let (mut http, gzip) =
        (Http::serving(&cache, page), header_map(&[("accept-encoding", "gzip")]));
    rig.runtime.block_on(http.ask(&uri));
    rig.time_hit("http/memory-hit/vary", &cache, async || {
        assert_eq!(ask(&mut http, &uri, &gzip).await, WHOLE);
    });
    assert_eq!(cache.stats().total.loads, 2);
}

fn router(rig: &mut Rig<'_>) {
    let (cache, uri) = (rig.instance(), Http::key(0));
    let routes = || {
        let page = page(SIZE);
        Router::new().route("/products/{id}", axum::routing::get(async move || page))
    };
    let mut bare: Router = routes().with_state(());
    let mut cached: Router = routes().layer(HttpCacheLayer::new(&cache).ttl(HOUR)).with_state(());
    rig.time_hit("http/memory-hit/router", &cache, async || {
        assert_eq!(send(&mut cached, get(&uri)).await, WHOLE);
    });
    rig.time_plain("http/no-cache/router", async || {
        assert_eq!(send(&mut bare, get(&uri)).await, WHOLE);
    });
}

fn post(rig: &mut Rig<'_>) {
    let (cache, uri) = (rig.instance(), Uri::from_static("/search"));
    let layer = HttpCacheLayer::new(&cache).ttl(HOUR).cache_post(SIZE, |_, _| true);
    let mut search = layer.layer(Always(page(SIZE).into()));
    let query = Bytes::from_static(br#"{"query":"green tea","sort":"price","limit":20}"#);
    rig.time_hit("http/memory-hit/post", &cache, async || {
        let mut request = get(&uri).map(|_| Full::new(query.clone()));
        *request.method_mut() = Method::POST;
        assert_eq!(send(&mut search, request).await, WHOLE);
    });
}

fn bypass(rig: &mut Rig<'_>) {
    let (cache, uri) = (rig.instance(), Http::key(0));
    let mut http = Http::new(&cache, SIZE);
    let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static("Bearer x"))]);
    let request = async || assert_eq!(ask(&mut http, &uri, &headers).await, WHOLE);
    rig.time("http/bypass", &cache, |stats| stats.total.bypassed, request);
}

fn miss_without_redis(rig: &mut Rig<'_>) {
    let cache = Cache::builder("bench").build().unwrap();
    let (mut http, mut uris) = (Http::new(&cache, SIZE), (0..).map(Http::key));
    rig.time("http/miss/no-redis", &cache, MISSES, async || {
        assert_eq!(http.ask(&uris.next().unwrap()).await, SIZE);
    });
}

/// A hit at the end of an entry's life, and the whole refresh that it starts.
fn refresh(rig: &mut Rig<'_>) {
    let (clock, uri) = (Clock::new(), Http::key(0));
    let cache = rig.runtime.block_on(connect(rig.fleet().clock(clock.clone()).jitter(0.0)));
    // Far shorter than the memory TTL, so that moving the clock seldom makes a heartbeat due.
    let ttl = Duration::from_secs(5);
    let mut http = Http(HttpCacheLayer::new(&cache).ttl(ttl).layer(Always(page(SIZE).into())));
    let mut request = async || {
        clock.advance(ttl.mul_f64(0.91));
        assert_eq!(http.ask(&uri).await, SIZE);
        cache.settle().await;
    };
    rig.runtime.block_on(request());
    rig.time("http/refresh", &cache, |stats| stats.total.refreshes, request);
}

fn purge(rig: &mut Rig<'_>) {
    let cache = rig.instance();
    let purge = async || cache.invalidate_tag("product:42").await.unwrap();
    rig.time("purge/one-tag", &cache, |stats| stats.invalidations, purge);
    let tags = Vec::from_iter((0..1000).map(|id| format!("product:{id}")));
    rig.time_plain("purge/1000-tags", async || cache.invalidate_tags(&tags).await.unwrap());
}
