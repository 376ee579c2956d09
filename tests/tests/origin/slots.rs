//! How routes, refreshes, layers and overdue loads share the origin limit.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures_util::future::join_all;
use http::{Request, Uri};
use levee_testkit::{Mode, Origin, within};
use levee_tests::fleet::MINUTE;
use levee_tests::site::LOADED;
use levee_tests::web::{Answer, send};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::{CacheLayer, Clock, GrpcCacheLayer, HttpCacheLayer, TypedCache};

use crate::support::{SECOND, all_done, done, layer, local, quiet, start};

/// A handler on every path, so that a route is a path's first segment.
struct Shop {
    app: Router,
    origin: Origin,
    /// The paths of the loads, in the order in which they started.
    loads: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    fn behind(layer: HttpCacheLayer) -> Self {
        let (origin, loads) = (Origin::new(), Arc::<Mutex<Vec<String>>>::default());
        let (source, record) = (origin.clone(), loads.clone());
        let handler = async move |uri: Uri| {
            record.lock().unwrap().push(uri.path().to_owned());
            source.call().await.unwrap().to_string()
        };
        Self { app: Router::new().fallback(handler).layer(layer), origin, loads }
    }

    fn get(&self, path: &str) -> JoinHandle<Answer> {
        start(&self.app, "GET", path, &[])
    }

    fn crawl(&self, route: &str, pages: usize) -> Vec<JoinHandle<Answer>> {
        (0..pages).map(|id| self.get(&format!("/{route}/{id}"))).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_route_leaves_slots_for_others_and_gives_its_own_up_at_the_timeout() {
    let cache = local().max_loads(20).build().unwrap();
    let shop = Shop::behind(layer(&cache));
    shop.origin.set_mode(Mode::Hang);
    let _hung = shop.crawl("hung", 20);
    quiet().await;
    assert_eq!(cache.stats().loads_in_flight, 17);
    shop.origin.set_mode(Mode::Answer);
    assert!(all_done(shop.crawl("other", 20)).await.iter().all(|it| it.label() == LOADED));
    sleep(45 * SECOND).await;
    assert_eq!(cache.stats().loads_in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_comes_late_gets_an_equal_share() {
    let cache = local().max_loads(16).origin_wait(MINUTE).build().unwrap();
    let shop = Shop::behind(layer(&cache));
    shop.origin.set_delay(SECOND / 10);
    all_done([shop.crawl("a", 200), shop.crawl("b", 200)].into_iter().flatten()).await;
    let loads = shop.loads.lock().unwrap();
    let of_b = loads[50..250].iter().filter(|path| path.starts_with("/b")).count();
    assert!((85..=115).contains(&of_b), "{of_b}");
    assert!(shop.origin.peak() <= 16);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_gets_the_next_slot_before_cold_loads_that_waited_longer() {
    let clock = Clock::new();
    let cache = local().max_loads(1).clock(clock.clone()).build().unwrap();
    let shop = Shop::behind(layer(&cache));
    done(shop.get("/p/hot")).await;
    clock.advance(55 * SECOND);
    let running = shop.origin.hold_next(1);
    let cold = shop.crawl("p", 3);
    quiet().await;
    done(shop.get("/p/hot")).await;
    quiet().await;
    running.release();
    all_done(cold).await;
    assert_eq!(*shop.loads.lock().unwrap(), ["/p/hot", "/p/0", "/p/hot", "/p/1", "/p/2"]);
}

#[tokio::test(start_paused = true)]
async fn hot_pages_all_hit_under_cold_traffic_at_three_times_the_capacity() {
    let (clock, tick) = (Clock::new(), SECOND / 10);
    let cache = local().max_loads(4).clock(clock.clone()).build().unwrap();
    let shop = Shop::behind(layer(&cache).ttl(10 * SECOND));
    all_done(shop.crawl("p/hot", 5)).await;
    shop.origin.set_delay(tick);
    for round in 0..300 {
        shop.crawl(&format!("p/{round}"), 9);
        for answer in all_done(shop.crawl("p/hot", 5)).await {
            assert!(answer.label().starts_with("hit"), "round {round}: {answer:?}");
        }
        sleep(tick).await;
        clock.advance(tick);
    }
    assert!(cache.stats().total.overloaded > 1000);
    assert_eq!(shop.origin.peak(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_load_goes_on_for_its_caller_until_its_slot_is_needed() {
    for is_needed in [false, true] {
        let cache = local().max_loads(1).load_timeout(SECOND).build().unwrap();
        let shop = Shop::behind(layer(&cache));
        let slow = shop.origin.hold_next(1);
        let (leader, waiter) = (shop.get("/slow"), shop.get("/slow"));
        assert_eq!(done(waiter).await.status, 504);
        assert_eq!((cache.stats().loads_in_flight, shop.origin.running()), (0, 1));
        if is_needed {
            assert_eq!(done(shop.get("/other")).await.label(), LOADED);
        }
        slow.release();
        assert_eq!(done(leader).await.status, if is_needed { 504 } else { 200 });
        assert_eq!(shop.origin.peak(), 1);
    }
}

fn slow_origin() -> Origin {
    let origin = Origin::new();
    origin.set_delay(SECOND / 100);
    origin
}

#[tokio::test(start_paused = true)]
async fn an_http_layers_limit_spans_its_routes_and_spares_other_layers() {
    let cache = local().build().unwrap();
    let (capped, other) = (Shop::behind(layer(&cache).max_loads(2)), Shop::behind(layer(&cache)));
    let running = capped.origin.hold_all();
    let requests = [capped.crawl("a", 5), capped.crawl("b", 5)];
    running.reached_by(2).await;
    assert_eq!(done(other.get("/c")).await.label(), LOADED);
    running.release();
    assert!(all_done(requests.into_iter().flatten()).await.iter().all(|it| it.label() == LOADED));
    assert_eq!(capped.origin.peak(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_layers_limit_does_not_raise_the_instances() {
    let shop = Shop::behind(layer(&local().max_loads(4).build().unwrap()).max_loads(100));
    shop.origin.set_delay(SECOND / 100);
    all_done(shop.crawl("a", 20)).await;
    assert_eq!(shop.origin.peak(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_layer_has_a_limit() {
    let (cache, origin) = (local().build().unwrap(), slow_origin());
    let source = origin.clone();
    let handler = async move || _ = source.call().await;
    let layer = GrpcCacheLayer::new(&cache).method("/shop.Catalog/Get", MINUTE).max_loads(2);
    let service = layer.layer(Router::new().route("/shop.Catalog/Get", post(handler)));
    let calls = (0..3).map(|id| {
        let request = Request::post("/shop.Catalog/Get").header("content-type", "application/grpc");
        send(&service, request.body(Body::from(vec![0, 0, 0, 0, 2, 8, id])).unwrap())
    });
    within("the calls end", join_all(calls)).await;
    assert_eq!((origin.calls(), origin.peak()), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_typed_cache_has_a_limit() {
    let (cache, origin) = (local().build().unwrap(), slow_origin());
    let prices = TypedCache::<u64>::new(&cache, "price").max_loads(2);
    let loads = (0..10).map(|id| {
        let origin = origin.clone();
        prices.get_or_load(id.to_string(), MINUTE, move || origin.call())
    });
    assert!(within("the loads end", join_all(loads)).await.iter().all(Result::is_ok));
    assert_eq!((origin.calls(), origin.peak()), (10, 2));
}

#[tokio::test(start_paused = true)]
async fn a_service_layer_has_a_limit() {
    let (cache, origin) = (local().build().unwrap(), slow_origin());
    let source = origin.clone();
    let layer = CacheLayer::new(&cache, "price", |id: &u32| Some(id.to_string()));
    let service = layer.ttl(MINUTE).max_loads(2).layer(service_fn(move |_: u32| source.call()));
    let calls = (0..10).map(|id| service.clone().oneshot(id));
    assert!(within("the calls end", join_all(calls)).await.iter().all(Result::is_ok));
    assert_eq!((origin.calls(), origin.peak()), (10, 2));
}
