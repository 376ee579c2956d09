//! Each place where the layer can go, and what a load brings to the handler.

use std::convert::Infallible;

use axum::extract::{Path, Request};
use axum::{Extension, Router, routing};
use bytes::Bytes;
use http::{Response, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use levee_testkit::{Logs, Origin};
use levee_tests::web::{get, request, send};
use tower::{Layer, service_fn};
use tracing::Instrument;

use crate::site::{HIT, STORED, Site, TTL, layer, memory_cache};
use crate::wire::{fetch, listen, serve};

#[tokio::test]
async fn on_one_route_it_caches_that_route_alone() {
    let app = Router::new()
        .route("/cached", routing::get(async || "a").layer(layer(&memory_cache())))
        .route("/plain", routing::get(async || "b"));
    for label in [STORED, HIT] {
        assert_eq!(get(&app, "/cached", &[]).await.label(), label);
        assert_eq!(get(&app, "/plain", &[]).await.label(), "");
    }
}

#[tokio::test]
async fn around_a_router_it_caches_every_route() {
    let routes =
        Router::new().route("/{name}", routing::get(async |Path(name): Path<String>| name));
    let app = layer(&memory_cache()).layer(routes);
    assert_eq!(send(&app, request("HEAD", "/c", &[])).await.text(), "");
    let filled = get(&app, "/c", &[]).await;
    assert_eq!((filled.label(), filled.text()), (HIT, "c"));
    for label in [STORED, HIT] {
        for name in ["a", "b"] {
            let answer = get(&app, &format!("/{name}"), &[]).await;
            assert_eq!((answer.label(), answer.text()), (label, name));
        }
    }
}

#[tokio::test]
async fn on_plain_hyper_it_caches_across_connections() {
    let hello = service_fn(async |_: Request<Incoming>| {
        Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello"))))
    });
    let service = TowerToHyperService::new(layer(&memory_cache()).layer(hello));
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = auto::Builder::new(TokioExecutor::new());
            let connection = server.serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(connection.into_owned());
        }
    });
    for (version, label) in [(Version::HTTP_11, STORED), (Version::HTTP_2, HIT)] {
        let answer = fetch(address, version, "shop.test").await;
        assert_eq!((answer.label(), answer.text()), (label, "hello"));
    }
}

#[tokio::test]
async fn the_inner_error_reaches_the_caller_who_loaded() {
    let failing = service_fn(async |_: Request| Err::<Response<Full<Bytes>>, _>("no database"));
    let service = layer(&memory_cache()).layer(failing);
    let result = tower::ServiceExt::oneshot(service, request("GET", "/", &[])).await;
    assert_eq!(result.unwrap_err(), "no database");
}

#[tokio::test]
async fn nested_routers_have_separate_entries_under_their_whole_paths() {
    let cache = memory_cache();
    let items = |name: &'static str| {
        Router::new().route("/item", routing::get(async move || name)).layer(layer(&cache))
    };
    let app = Router::new().nest("/a", items("a")).nest_service("/b", items("b"));
    for label in [STORED, HIT] {
        for name in ["a", "b"] {
            let answer = get(&app, &format!("/{name}/item"), &[]).await;
            assert_eq!((answer.label(), answer.text()), (label, name));
        }
    }
    cache.invalidate_path("/a/item").await.unwrap();
    assert_eq!(get(&app, "/a/item", &[]).await.label(), STORED);
    assert_eq!(get(&app, "/b/item", &[]).await.label(), HIT);
}

#[tokio::test]
async fn two_hosts_have_separate_entries_over_both_versions_of_http() {
    for versions in [[Version::HTTP_11, Version::HTTP_2], [Version::HTTP_2, Version::HTTP_11]] {
        let address = serve(Site::new().app).await;
        for version in versions {
            assert_eq!(fetch(address, version, "a.test").await.text(), "load 1");
            assert_eq!(fetch(address, version, "b.test").await.text(), "load 2");
        }
    }
}

#[tokio::test]
async fn a_load_and_a_refresh_have_path_parameters_extensions_and_the_trace() {
    let (mut site, origin, logs) = (Site::new(), Origin::new(), Logs::capture());
    let handler = {
        let origin = origin.clone();
        async move |Path(id): Path<u32>,
                    Extension(shop): Extension<&'static str>,
                    request: Request| {
            tracing::info!("in the handler");
            let trace = request.headers()["traceparent"].to_str().unwrap().to_owned();
            format!("{id} {shop} {trace} {}", origin.call().await.unwrap())
        }
    };
    site.app = Router::new()
        .route("/{id}", routing::get(handler))
        .layer(layer(&site.cache).ignore_extension::<&str>())
        .layer(Extension("tea"));
    let ask = async |trace| site.ask("GET", "/7", &[("traceparent", trace)]).await;

    let loaded = ask("first").instrument(tracing::info_span!("caller")).await;
    assert_eq!(loaded.text(), "7 tea first 1");
    site.pass(TTL.as_secs() - 50);
    origin.bump();
    assert_eq!(ask("second").await.text(), "7 tea first 1");
    assert_eq!(ask("third").await.text(), "7 tea second 2");

    let text = logs.text();
    let lines: Vec<_> = text.lines().filter(|line| line.contains("in the handler")).collect();
    assert!(lines[0].contains("caller:levee.load"), "{text}");
    assert!(lines[1].contains("levee.refresh"), "{text}");
}
