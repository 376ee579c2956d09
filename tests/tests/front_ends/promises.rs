//! The promises, written once and kept through each front end.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use levee_testkit::{Origin, Proxy, Redis, eventually, within};
use levee_tests::fleet::{MINUTE, connected, instances, patient, settle};
use levee_tests::web::get;
use tower::buffer::Buffer;
use tower::{Layer, ServiceExt, service_fn};
use tower_levee::{Cache, CacheLayer, CachePolicy, Clock, HttpCacheLayer};

use crate::rpc::{self, Shop};
use crate::{local, pair};

/// Asks for the item with this number, whose entry lives a minute and has the tag `item`.
type Ask = Arc<dyn Fn(u64) -> BoxFuture<'static, u64> + Send + Sync>;

/// Puts a cache in front of a way to load an item.
type FrontEnd = fn(&Cache, Ask) -> Ask;

fn policy() -> CachePolicy {
    CachePolicy::new().ttl(MINUTE).tag("item")
}

fn http(cache: &Cache, load: Ask) -> Ask {
    let item = async move |axum::extract::Path(id)| {
        (axum::Extension(policy()), load(id).await.to_string())
    };
    let app =
        Router::new().route("/{id}", axum::routing::get(item)).layer(HttpCacheLayer::new(cache));
    Arc::new(move |id| {
        get(&app, &format!("/{id}"), &[]).map(|page| page.text().parse().unwrap()).boxed()
    })
}

fn grpc(cache: &Cache, load: Ask) -> Ask {
    let shop = Shop::new(move |request| {
        load(request.get_ref().id).map(|cents| {
            let product = levee_grpc_example::proto::Product { cents, ..Default::default() };
            let mut response = tonic::Response::new(product);
            response.extensions_mut().insert(policy());
            Ok(response)
        })
    });
    let client = shop.behind(rpc::layer(cache));
    Arc::new(move |id| {
        let reply = rpc::call(&client, tonic::Request::new(rpc::product(id)));
        reply.map(|reply| reply.unwrap().get_ref().cents).boxed()
    })
}

fn service(cache: &Cache, load: Ask) -> Ask {
    let inner = service_fn(move |id| load(id).map(Ok::<_, std::convert::Infallible>));
    let layer =
        CacheLayer::new(cache, "item", |id: &u64| Some(id.to_string())).policy(|_| policy());
    let service = layer.layer(inner);
    Arc::new(move |id| service.clone().oneshot(id).map(|value| *value.unwrap()).boxed())
}

fn values(cache: &Cache, load: Ask) -> Ask {
    let cache = cache.clone();
    Arc::new(move |id| {
        let (cache, load) = (cache.clone(), load.clone());
        let load = move || load(id).map(Ok::<_, ()>);
        async move { *cache.get_or_load(id.to_string(), policy(), load).await.unwrap() }.boxed()
    })
}

fn loads_from(origin: &Origin) -> Ask {
    let origin = origin.clone();
    Arc::new(move |_| origin.call().map(Result::unwrap).boxed())
}

fn each(front: FrontEnd, caches: &[Cache], origin: &Origin) -> Vec<Ask> {
    caches.iter().map(|cache| front(cache, loads_from(origin))).collect()
}

async fn a_cold_key_costs_the_fleet_one_load(front: FrontEnd) {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let (mut proxies, mut caches) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let proxy = Proxy::start(&redis).await;
        caches.push(connected(patient(proxy.url())).await);
        proxies.push(proxy);
    }
    let (asks, load) = (each(front, &caches, &origin), origin.hold_all());

    let crowd = tokio::spawn(join_all(asks.iter().cycle().take(60).map(|ask| ask(1))));
    load.reached().await;
    let wants_the_lease =
        |proxy: &Proxy| proxy.count(|command| command.mentions("levee:test:l")) > 0;
    eventually("each instance has asked for the lease", async || {
        proxies.iter().all(wants_the_lease)
    })
    .await;
    load.release();

    assert_eq!(within("all are answered", crowd).await.unwrap(), [1; 60]);
    assert_eq!(origin.calls(), 1);
}

async fn a_hot_key_is_refreshed_once_in_the_background(front: FrontEnd) {
    let (redis, origin, clock) = (Redis::start().await, Origin::new(), Clock::new());
    let caches =
        instances(2, patient(redis.url()).clock(clock.clone()).memory_ttl(2 * MINUTE)).await;
    let asks = each(front, &caches, &origin);
    for ask in &asks {
        assert_eq!(ask(1).await, 1);
        settle(&caches).await;
    }

    origin.bump();
    clock.advance(Duration::from_millis(54_500));
    let refresh = origin.hold_all();
    for ask in asks.iter().cycle().take(6) {
        assert_eq!(within("a hit is answered during the refresh", ask(1)).await, 1);
    }
    refresh.reached().await;
    refresh.release();
    settle(&caches).await;

    clock.advance(Duration::from_secs(10));
    assert_eq!(join_all(asks.iter().map(|ask| ask(1))).await, [2, 2]);
    assert_eq!(origin.calls(), 2);
    assert_eq!(caches.iter().map(|cache| cache.stats().total.misses).sum::<u64>(), 1);
}

async fn a_load_that_a_purge_overtakes_is_not_kept(front: FrontEnd) {
    let ((_redis, caches), origin) = (pair().await, Origin::new());
    let (asks, load) = (each(front, &caches, &origin), origin.hold_next(1));
    let early = tokio::spawn(asks[0](1));
    load.reached().await;

    origin.bump();
    caches[1].invalidate_tag("item").await.unwrap();
    let late = tokio::spawn(asks[1](1));
    load.release();

    assert_eq!((early.await.unwrap(), late.await.unwrap()), (1, 2));
    settle(&caches).await;
    assert_eq!(asks[0](1).await, 2);
    assert_eq!(origin.calls(), 2);
}

async fn without_redis_requests_succeed_and_loads_stay_bounded(front: FrontEnd) {
    let (redis, origin) = (Redis::start().await, Origin::new());
    // One route gets two of three slots.
    let cache = connected(patient(redis.url()).max_loads(3).origin_wait(MINUTE)).await;
    let ask = front(&cache, loads_from(&origin));
    redis.kill();

    let loads = origin.hold_all();
    let crowd = tokio::spawn(join_all((0..40).map(|n| ask(n % 8))));
    loads.reached_by(2).await;
    eventually("the breaker opens", async || !cache.health().is_healthy()).await;
    loads.release();
    assert_eq!(within("all are answered", crowd).await.unwrap(), [1; 40]);
    assert_eq!((origin.calls(), origin.peak()), (8, 2));

    origin.bump();
    assert!(cache.invalidate_tag("item").await.unwrap_err().is_queued());
    assert_eq!(ask(0).await, 2);

    redis.restart().await;
    eventually("the instance is back", async || cache.health().is_healthy()).await;
    let other = connected(patient(redis.url())).await;
    assert_eq!(ask(100).await, 2);
    cache.settle().await;
    assert_eq!(front(&other, loads_from(&origin))(100).await, 2);
    assert_eq!(other.stats().total.redis_hits, 1);
}

/// A gRPC server answers in a task that knows nothing of its caller's, so it is only ever outside.
async fn a_cached_call_makes_a_cached_call_with_one_slot(front: FrontEnd) {
    let plain: fn(Ask) -> Ask = |ask| ask;
    for (inner, wrap) in
        [http, service, values].into_iter().flat_map(|inner| [(inner, plain), (inner, buffered)])
    {
        let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
        let inner = wrap(inner(&cache, loads_from(&origin)));
        let outer = front(&cache, Arc::new(move |id| inner(id + 1)));

        assert_eq!(within("both calls finish", outer(1)).await, 1);
        let stats = cache.stats();
        assert_eq!((stats.total.loads, stats.peak_loads_in_flight), (2, 1));
    }
}

async fn while_it_is_off_nothing_is_served_or_stored_and_purges_count(front: FrontEnd) {
    let ((redis, caches), origin) = (pair().await, Origin::new());
    let asks = each(front, &caches, &origin);
    for ask in &asks {
        assert_eq!(ask(1).await, 1);
        settle(&caches).await;
    }
    caches[0].turn_off().await.unwrap();
    for (ask, id) in asks.iter().flat_map(|ask| [(ask, 1), (ask, 2), (ask, 2)]) {
        let current = origin.bump();
        assert_eq!(ask(id).await, current);
    }
    settle(&caches).await;
    assert_eq!((redis.keys("levee:test:e*").await.len(), caches[1].stats().memory_entries), (1, 1));
    assert_eq!(crate::reason(&caches[1], "off"), 3);

    caches[1].turn_on().await.unwrap();
    assert_eq!(asks[0](1).await, 1);
    caches[1].turn_off().await.unwrap();
    caches[1].invalidate_tag("item").await.unwrap();
    caches[1].turn_on().await.unwrap();
    assert_eq!(asks[0](1).await, origin.value());
}

async fn while_it_is_off_loads_stay_within_the_origin_limit(front: FrontEnd) {
    let (cache, origin) =
        (local().max_loads(2).origin_wait(MINUTE).build().unwrap(), Origin::new());
    cache.turn_off().await.unwrap();
    let (ask, loads) = (front(&cache, loads_from(&origin)), origin.hold_all());
    let crowd = tokio::spawn(join_all((0..20).map(|_| ask(1))));
    loads.reached().await;
    loads.release();
    assert_eq!(within("all are answered", crowd).await.unwrap(), [1; 20]);
    assert_eq!(origin.calls(), 20);
    assert!(origin.peak() <= 2 && (1..=2).contains(&cache.stats().peak_loads_in_flight));
}

fn buffered(ask: Ask) -> Ask {
    let buffer = Buffer::new(service_fn(move |id| ask(id).map(Ok::<_, std::io::Error>)), 1);
    Arc::new(move |id| buffer.clone().oneshot(id).map(Result::unwrap).boxed())
}

macro_rules! through_each_front_end {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            through_each_front_end!($case: http, grpc, service, values);
        }
    )*};
    ($case:ident: $($front:ident),*) => {$(
        #[tokio::test]
        async fn $front() {
            super::$case(super::$front).await;
        }
    )*};
}

through_each_front_end! {
    a_cold_key_costs_the_fleet_one_load,
    a_hot_key_is_refreshed_once_in_the_background,
    a_load_that_a_purge_overtakes_is_not_kept,
    without_redis_requests_succeed_and_loads_stay_bounded,
    a_cached_call_makes_a_cached_call_with_one_slot,
    while_it_is_off_nothing_is_served_or_stored_and_purges_count,
    while_it_is_off_loads_stay_within_the_origin_limit,
}
