//! The constructors and accessors that tower's own services have.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::Response;
use levee_testkit::Origin;
use levee_tests::fleet::MINUTE;
use levee_tests::web::{request, send};
use tower::{ServiceExt, service_fn};
use tower_levee::grpc::GrpcCache;
use tower_levee::http::{HttpCache, PostCache};
use tower_levee::service::CacheService;

use crate::local;
use crate::rpc::{GET_PRODUCT, Shop};

#[test]
fn each_service_gives_its_inner_one_back() {
    macro_rules! check {
        ($service:expr) => {
            let mut service = $service;
            assert_eq!(*service.get_ref(), 1);
            *service.get_mut() = 2;
            assert_eq!(service.into_inner(), 2);
        };
    }
    let cache = local().build().unwrap();
    check!(HttpCache::new(1, HttpCache::layer(&cache)));
    check!(PostCache::new(1, HttpCache::layer(&cache).cache_post(10, |_, _| true)));
    check!(GrpcCache::new(1, GrpcCache::layer(&cache)));
    check!(CacheService::<_, (), u8>::new(1, CacheService::layer(&cache, "n", |()| Some("key"))));
}

#[tokio::test]
async fn a_constructed_service_has_the_options_of_its_layer() {
    async fn handler<B>(_: http::Request<B>) -> Result<Response, Infallible> {
        Ok(Response::new(Body::empty()))
    }
    let cache = local().build().unwrap();
    let layer = HttpCache::layer(&cache).ttl(MINUTE);
    let gets = HttpCache::new(service_fn(handler), layer.clone());
    let posts = PostCache::new(service_fn(handler), layer.cache_post(10, |_, _| true));
    let layer = GrpcCache::layer(&cache).method(GET_PRODUCT, MINUTE);
    let calls = GrpcCache::new(Shop::of(&Origin::new()).server(), layer);
    let layer = CacheService::layer(&cache, "length", |text: &&str| Some(*text)).ttl(MINUTE);
    let length = service_fn(async |text: &str| Ok::<_, Infallible>(text.len()));
    let lengths = CacheService::new(length, layer);

    for _ in 0..2 {
        send(&gets, request("GET", "/", &[])).await;
        send(&posts, request("POST", "/", &[])).await;
        let call = request("POST", GET_PRODUCT, &[("content-type", "application/grpc")]);
        send(&calls, call.map(|_| Body::from(vec![0; 5]))).await;
        assert_eq!(*lengths.clone().oneshot("tea").await.unwrap(), 3);
    }
    let total = cache.stats().total;
    assert_eq!((total.loads, total.memory_hits), (4, 4));
}
