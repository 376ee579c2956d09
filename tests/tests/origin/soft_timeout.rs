//! A stale copy stands in for a slow load.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::{Extension, Router};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use levee_testkit::{Origin, within};
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{Backend, Rig, Site, version};
use levee_tests::web::send;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::{CacheLayer, CachePolicy, Clock, GrpcCacheLayer, HttpCacheLayer, TypedCache};

use crate::support::{SECOND, done, layer, local, settled, start};

const SOFT: Duration = Duration::from_millis(200);

fn lenient(layer: HttpCacheLayer) -> HttpCacheLayer {
    layer.ttl(MINUTE).stale_if_error(10 * MINUTE)
}

fn policy() -> CachePolicy {
    CachePolicy::new().ttl(MINUTE).stale_if_error(10 * MINUTE).soft_timeout(SOFT)
}

/// Lets an entry go stale, and asks twice at once during a load of three seconds. Both must get the
/// old version after [`SOFT`].
async fn assert_copy_stands_in(clock: &Clock, origin: &Origin, ask: impl AsyncFn() -> u64) {
    assert_eq!(ask().await, 1);
    clock.advance(2 * MINUTE);
    origin.bump();
    origin.set_delay(3 * SECOND);
    let began = Instant::now();
    assert_eq!(within("both are answered", async { tokio::join!(ask(), ask()) }).await, (1, 1));
    assert!((SOFT / 2..SOFT + SOFT / 10).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn at_the_load_timeout_even_the_leaders_caller_gets_the_copy() {
    let (clock, origin) = (Clock::new(), Backend::default());
    let cache = local().clock(clock.clone()).load_timeout(SOFT).build().unwrap();
    let site = Site::with_layer(cache, &origin, lenient);
    assert_copy_stands_in(&clock, &origin, async || version(&site.get("/page").await)).await;
}

#[tokio::test(start_paused = true)]
async fn a_layer_sets_it_and_the_load_is_still_stored() {
    let (clock, origin) = (Clock::new(), Backend::default());
    let cache = local().clock(clock.clone()).build().unwrap();
    let site = Site::with_layer(cache, &origin, |layer| lenient(layer).soft_timeout(SOFT));
    assert_copy_stands_in(&clock, &origin, async || version(&site.get("/page").await)).await;
    site.settled().await;
    assert_eq!((version(&site.visit("/page").await), origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_handler_sets_it() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let (cache, source) = (local().clock(clock.clone()).build().unwrap(), origin.clone());
    let handler = async move || (Extension(policy()), source.call().await.unwrap().to_string());
    let app = Router::new().fallback(handler).layer(layer(&cache).soft_timeout(2 * SECOND));
    let ask = async || version(&done(start(&app, "GET", "/", &[])).await);
    assert_copy_stands_in(&clock, &origin, ask).await;
}

#[tokio::test(start_paused = true)]
async fn a_typed_load_sets_it() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let cache = local().clock(clock.clone()).build().unwrap();
    let prices = TypedCache::<u64>::new(&cache, "price");
    let ask = async || {
        let origin = origin.clone();
        *prices.get_or_load("a", policy(), move || origin.call()).await.unwrap()
    };
    assert_copy_stands_in(&clock, &origin, &ask).await;
    settled(&cache).await;
    assert_eq!((ask().await, origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_service_layer_sets_it() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let (cache, source) = (local().clock(clock.clone()).build().unwrap(), origin.clone());
    let layer = CacheLayer::new(&cache, "price", |id: &u32| Some(id.to_string()));
    let layer = layer.ttl(MINUTE).stale_if_error(10 * MINUTE).soft_timeout(SOFT);
    let service = layer.layer(service_fn(move |_: u32| source.call()));
    let ask = async || *service.clone().oneshot(7).await.unwrap();
    assert_copy_stands_in(&clock, &origin, &ask).await;
    settled(&cache).await;
    assert_eq!((ask().await, origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_layer_sets_it() {
    const METHOD: &str = "/shop.Catalog/Get";
    const GRPC: (&str, &str) = ("content-type", "application/grpc");
    let (clock, origin) = (Clock::new(), Origin::new());
    let (cache, source) = (local().clock(clock.clone()).build().unwrap(), origin.clone());
    let handler = async move || {
        let version = u8::try_from(source.call().await.unwrap()).unwrap();
        let mut ok = HeaderMap::new();
        ok.insert("grpc-status", 0.into());
        let message = Full::new(Bytes::from(vec![0, 0, 0, 0, 2, 8, version]));
        ([GRPC], Body::new(message.with_trailers(async { Some(Ok(ok)) })))
    };
    let policy = CachePolicy::new().ttl(MINUTE).stale_if_error(10 * MINUTE);
    let layer = GrpcCacheLayer::new(&cache).method(METHOD, policy).soft_timeout(SOFT);
    let service = layer.layer(Router::new().fallback(handler));
    let ask = async || {
        let call = Request::post(METHOD).header(GRPC.0, GRPC.1).body(Body::from(vec![0; 5]));
        u64::from(send(&service, call.unwrap()).await.body[6])
    };
    assert_copy_stands_in(&clock, &origin, &ask).await;
    settled(&cache).await;
    assert_eq!((ask().await, origin.calls()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn without_a_copy_that_may_be_served_the_caller_waits() {
    for case in ["purged", "past its window"] {
        let (clock, origin) = (Clock::new(), Backend::default());
        let cache = local().clock(clock.clone()).build().unwrap();
        let site = Site::with_layer(cache, &origin, |layer| lenient(layer).soft_timeout(SOFT));
        site.visit("/page").await;
        match case {
            "purged" => site.invalidate_path("/page").await.unwrap(),
            _ => clock.advance(20 * MINUTE),
        }
        origin.bump();
        origin.set_delay(3 * SECOND);
        assert_eq!(version(&site.visit("/page").await), 2, "{case}");
    }
}

#[tokio::test]
async fn it_reaches_another_instance_with_the_entry() {
    let rig = Rig::start().await;
    let builder = rig.builder().load_timeout(10 * MINUTE);
    let (first, second) = (connected(builder.clone()).await, connected(builder).await);
    let first = Site::with_layer(first, &rig.origin, |layer| lenient(layer).soft_timeout(SOFT));
    let second = Site::with_layer(second, &rig.origin, lenient);
    first.visit("/page").await;
    rig.advance(120);
    rig.origin.bump();
    let load = rig.origin.hold_all();
    assert_eq!(version(&within("the copy stands in", second.get("/page")).await), 1);
    load.reached().await;
    load.release();
    second.settled().await;
    assert_eq!((version(&first.visit("/page").await), rig.origin.calls()), (2, 2));
}
