//! Three levels of entries, across HTTP, gRPC and typed values.

use std::sync::{Arc, Mutex};

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use levee_grpc_example::proto::Product;
use levee_grpc_example::proto::catalog_client::CatalogClient;
use levee_testkit::{Origin, within};
use levee_tests::fleet::settle;
use levee_tests::site::version;
use levee_tests::web::get;
use tower::Layer;
use tower_levee::{Cache, CachePolicy, Clock, GrpcCacheLayer, HttpCacheLayer};

use self::Kind::{Grpc, Http, Typed};
use crate::rpc::{GET_PRODUCT, Shop, erase, price};
use crate::support::{SECOND, clocked, fleet, local, ok};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Http,
    Grpc,
    Typed,
}

/// From the outermost level to the innermost.
const ORDERS: [[Kind; 3]; 6] = [
    [Http, Grpc, Typed],
    [Http, Typed, Grpc],
    [Grpc, Http, Typed],
    [Grpc, Typed, Http],
    [Typed, Http, Grpc],
    [Typed, Grpc, Http],
];

type Source = Arc<dyn Fn() -> BoxFuture<'static, u64> + Send + Sync>;

/// Caches what `source` gives in one front end.
fn cached(kind: Kind, cache: &Cache, policy: CachePolicy, source: Source) -> Source {
    match kind {
        Http => {
            let handler = async move || (axum::Extension(policy), source().await.to_string());
            let app = Router::new().fallback(handler).layer(HttpCacheLayer::new(cache));
            Arc::new(move || get(&app, "/", &[]).map(|answer| version(&answer)).boxed())
        }
        Grpc => {
            let reply = |cents| Ok(tonic::Response::new(Product { cents, ..Product::default() }));
            let server = Shop::new(move |_| source().map(reply)).server();
            let layer = GrpcCacheLayer::new(cache).method(GET_PRODUCT, policy);
            let client = CatalogClient::new(erase(layer.layer(server)));
            Arc::new(move || price(&client, &[]).map(Result::unwrap).boxed())
        }
        Typed => {
            let cache = cache.clone();
            Arc::new(move || {
                let (cache, policy, source) = (cache.clone(), policy.clone(), source.clone());
                let load = move || source().map(Ok::<_, ()>);
                async move { *ok(cache.get_or_load("value", policy, load)).await }.boxed()
            })
        }
    }
}

/// The origin, and its version at each load of each level.
#[derive(Clone, Default)]
struct Levels {
    origin: Origin,
    loads: Arc<Mutex<[Vec<u64>; 3]>>,
}

impl Levels {
    /// Each level has the tag `level:{depth}`.
    fn on(&self, cache: &Cache, kinds: [Kind; 3], ttls: [u64; 3]) -> Source {
        let origin = self.origin.clone();
        let origin: Source = Arc::new(move || origin.call().map(Result::unwrap).boxed());
        (0..3).rev().fold(origin, |inner, depth| {
            let levels = self.clone();
            let counted = Arc::new(move || {
                levels.loads.lock().unwrap()[depth].push(levels.origin.value());
                inner()
            });
            let policy = CachePolicy::from(SECOND * ttls[depth] as u32);
            cached(kinds[depth], cache, policy.tag(format!("level:{depth}")), counted)
        })
    }

    fn counts(&self) -> [usize; 3] {
        self.loads.lock().unwrap().each_ref().map(Vec::len)
    }
}

#[tokio::test]
async fn a_purge_of_one_level_ends_those_around_it_on_every_instance() {
    let (_rig, caches) = fleet::<2>().await;
    for kinds in ORDERS {
        caches[0].clear().await.unwrap();
        let levels = Levels::default();
        let reads = caches.each_ref().map(|cache| levels.on(cache, kinds, [60; 3]));
        for (step, (tag, version, counts)) in [
            ("none", 2, [1, 1, 1]),
            ("level:2", 3, [2, 2, 2]),
            ("level:1", 3, [3, 3, 2]),
            ("level:0", 3, [4, 3, 2]),
            ("level:2", 6, [5, 4, 3]),
        ]
        .into_iter()
        .enumerate()
        {
            levels.origin.bump();
            caches[1].invalidate_tag(tag).await.unwrap();
            for instance in [step % 2, 1 - step % 2] {
                assert_eq!(within("a read ends", reads[instance]()).await, version, "{kinds:?}");
                settle(&caches).await;
            }
            assert_eq!(levels.counts(), counts, "{kinds:?} after {tag}");
        }
    }
}

/// Reads on each instance every second. The origin's version is the time.
async fn keep_reading(caches: &[Cache], clock: &Clock, kinds: [Kind; 3], ttls: [u64; 3]) {
    const END: u64 = 200;
    let levels = Levels::default();
    let reads = Vec::from_iter(caches.iter().map(|cache| levels.on(cache, kinds, ttls)));
    levels.origin.set_value(0);
    reads[0]().await;
    settle(caches).await;
    let waits = || {
        let totals = caches.iter().map(|cache| cache.stats().total);
        totals.map(|it| it.misses + it.collapsed + it.stale).sum::<u64>()
    };
    for second in 1..=END {
        clock.advance(SECOND);
        levels.origin.set_value(second);
        for read in &reads {
            // A refresh has not begun to read its parts when the hit that started it returns.
            let (before, origin) = (waits(), levels.origin.hold_all());
            let loaded_at = within("a read ends without the origin", read()).await;
            assert_eq!(waits(), before, "{kinds:?} {ttls:?} waited at {second} s");
            assert!(second - loaded_at < ttls[2], "{kinds:?} {ttls:?} is old at {second} s");
            origin.release();
            settle(caches).await;
        }
    }
    let loads = levels.loads.lock().unwrap();
    for (depth, times) in loads.iter().enumerate() {
        let life = *ttls[depth..].iter().min().unwrap();
        // A part whose life is no multiple of this one's cuts some lives short, but none to a sliver.
        let is_spaced = times.windows(2).all(|pair| pair[1] - pair[0] >= life / 3)
            && times.len() as u64 <= 1 + END / (life / 2);
        assert!(is_spaced, "{kinds:?} {ttls:?}: {loads:?}");
        if ttls == [life; 3] {
            assert_eq!(times.len() as u64, 1 + END / (life * 9 / 10), "{kinds:?}: {loads:?}");
        }
    }
}

#[tokio::test]
async fn under_steady_traffic_nobody_waits_and_each_level_refreshes_once_a_life() {
    let unequal = [[20, 40, 60], [60, 40, 20], [60, 20, 60], [50, 60, 55], [3600, 3600, 30]];
    let cases = ORDERS.map(|kinds| (kinds, [60; 3])).into_iter();
    for (kinds, ttls) in cases.chain(ORDERS.into_iter().zip(unequal)) {
        let (cache, clock) = clocked(local().xfetch_beta(0.0).max_loads(1));
        keep_reading(&[cache], &clock, kinds, ttls).await;
    }
}

#[tokio::test]
async fn a_fleet_under_steady_traffic_refreshes_each_level_once_a_life() {
    for ttls in [[60; 3], [20, 90, 50]] {
        let (rig, caches) = fleet::<2>().await;
        keep_reading(&caches, &rig.clock, ORDERS[0], ttls).await;
    }
}
