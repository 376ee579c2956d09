//! The gRPC layer among other layers, servers and front ends.

use levee_grpc_example::proto::NewPrice;
use levee_grpc_example::proto::catalog_client::CatalogClient;
use levee_testkit::{Origin, within};
use levee_tests::fleet::MINUTE;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Status};
use tower::Layer;
use tower_levee::{CachePolicy, GrpcCacheLayer, HttpCacheLayer};

use crate::local;
use crate::rpc::{Client, GET_PRODUCT, Place, Shop, channel, erase, layer, price, product};

/// Serves tonic's routes as an axum router, as a program does that has both on one port.
async fn serve(router: axum::Router) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = CatalogClient::new(erase(channel(listener.local_addr().unwrap())));
    tokio::spawn(axum::serve(listener, router).into_future());
    client
}

#[tokio::test]
async fn an_interceptor_around_the_layer_checks_hits_too() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let check = |call: Request<()>| match call.metadata().get("authorization") {
        Some(token) if token == "Bearer good" => Ok(call),
        _ => Err(Status::unauthenticated("who is this?")),
    };
    let cached = layer(&cache).shared().layer(Shop::of(&origin).server());
    let client =
        serve(Routes::new(InterceptedService::new(cached, check)).into_axum_router()).await;
    for _ in 0..2 {
        assert_eq!(price(&client, &[("authorization", "Bearer good")]).await, Ok(1));
        assert_eq!(price(&client, &[]).await, Err(Code::Unauthenticated));
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn an_http_layer_further_out_does_not_take_a_call_for_a_write() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let router = Routes::new(layer(&cache).layer(Shop::of(&origin).server())).into_axum_router();
    let client = serve(router.layer(HttpCacheLayer::new(&cache).ttl(MINUTE))).await;
    for _ in 0..2 {
        assert_eq!(price(&client, &[]).await, Ok(1));
    }
    assert_eq!((origin.calls(), cache.stats().invalidations), (1, 0));
}

#[tokio::test]
async fn a_layer_inside_another_hands_its_tags_outward() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    let inner =
        GrpcCacheLayer::new(&cache).method(GET_PRODUCT, CachePolicy::from(MINUTE).tag("tea"));
    let router = Routes::new(inner.layer(Shop::of(&origin).server())).into_axum_router();
    let client = serve(router.layer(layer(&cache))).await;
    for version in [1, 2] {
        assert_eq!(within("the call ends", price(&client, &[])).await, Ok(version));
        origin.bump();
        assert_eq!(price(&client, &[]).await, Ok(version));
        cache.invalidate_tag("tea").await.unwrap();
    }
    assert_eq!(cache.stats().total.loads, 2);
}

#[tokio::test]
async fn a_cached_channel_inside_a_load_needs_no_second_slot() {
    let (cache, origin) = (local().max_loads(1).build().unwrap(), Origin::new());
    let client =
        CatalogClient::new(Place::Channel.connect(layer(&cache), Shop::of(&origin).server()));
    let nested = cache.get_or_load("price", MINUTE, move || price(&client, &[]));
    assert_eq!(*nested.await.unwrap(), 1);
    assert_eq!(cache.stats().total.loads, 2);
}

#[tokio::test]
async fn channels_with_different_scopes_keep_their_servers_apart() {
    let cache = local().build().unwrap();
    for cents in [1, 2] {
        let (shop, layer) =
            (Shop::of(&Origin::with_value(cents)), layer(&cache).scope(cents.to_string()));
        let client = CatalogClient::new(Place::Channel.connect(layer, shop.server()));
        assert_eq!(price(&client, &[]).await, Ok(cents));
    }
}

#[tokio::test]
async fn the_authority_is_in_the_key_unless_it_is_ignored() {
    let cache = local().build().unwrap();
    for (layer, loads) in [(layer(&cache), 2), (layer(&cache).ignore_authority(), 1)] {
        let origin = Origin::new();
        let server = layer.layer(Shop::of(&origin).server());
        for authority in ["http://a.test", "http://b.test"] {
            let mut client = CatalogClient::with_origin(server.clone(), authority.parse().unwrap());
            client.get_product(product(1)).await.unwrap();
        }
        assert_eq!(origin.calls(), loads);
    }
}

#[tokio::test]
async fn in_the_example_one_tag_purges_both_http_and_grpc() {
    let cache = local().build().unwrap();
    let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (http, grpc) = (listen().await, listen().await);
    let page = format!("http://{}/products/1", http.local_addr().unwrap());
    let mut client = CatalogClient::new(channel(grpc.local_addr().unwrap()));
    tokio::spawn(levee_grpc_example::serve(cache.clone(), http, grpc));
    let browser = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .build_http();

    for (cents, next) in [(450, 500), (500, 550)] {
        for _ in 0..2 {
            assert_eq!(client.get_product(product(1)).await.unwrap().get_ref().cents, cents);
            let page = levee_tests::web::get(&browser, &page, &[]).await;
            assert_eq!(page.text(), format!("Green tea: {cents} cents\n"));
        }
        client.set_price(NewPrice { id: 1, cents: next }).await.unwrap();
    }
    let stats = cache.stats();
    assert_eq!((stats.layers["http"].memory_hits, stats.layers["grpc"].memory_hits), (2, 2));
}
