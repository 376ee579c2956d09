//! What an operator is told of entries, keys and routes.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Router;
use axum::routing::get as route;
use http::Request;
use levee_testkit::{Origin, Redis};
use levee_tests::fleet::{MINUTE, connected, patient, settle};
use levee_tests::web::get;
use tower_levee::http::Reason;
use tower_levee::{Cache, CachePolicy, Clock, EntryInfo, HttpCacheLayer, KeyCount, TypedCache};

use crate::{local, pair, rpc};

fn layer(cache: &Cache) -> HttpCacheLayer {
    HttpCacheLayer::new(cache).ttl(MINUTE)
}

fn app(layer: HttpCacheLayer) -> Router {
    Router::new()
        .route("/teas/{id}", route(async || ([("cache-tag", "tea, drinks")], "green")))
        .route("/login", route(async || ([("set-cookie", "a=b")], "")))
        .route("/varies", route(async || ([("vary", "user-agent")], "")))
        .layer(layer)
}

/// For each entry, whether memory and Redis have it.
fn tiers(entries: Vec<EntryInfo>) -> Vec<(bool, bool)> {
    entries.iter().map(|it| (it.copies_in_memory > 0, it.redis_bytes.is_some())).collect()
}

#[tokio::test]
async fn an_entry_shows_its_times_and_tags_until_it_is_of_no_use() {
    let (redis, clock, seconds) = (Redis::start().await, Clock::new(), Duration::from_secs);
    let cache = connected(patient(redis.url()).clock(clock.clone()).release("v7")).await;
    let app = app(layer(&cache).stale_while_revalidate(seconds(30)));
    get(&app, "/teas/1", &[]).await;
    clock.advance(seconds(20));
    cache.settle().await;

    let [entry] = &cache.inspect("/teas/1/").await[..] else { panic!("not one entry") };
    assert_eq!(
        (entry.age + entry.fresh_for, entry.kept_for - entry.fresh_for),
        (MINUTE, seconds(30))
    );
    assert!(entry.age >= seconds(20) && entry.memory_bytes > entry.redis_bytes);
    assert_eq!(entry.tags, BTreeSet::from(["drinks".into(), "tea".into()]));
    assert_eq!(entry.release.as_deref(), Some("v7"));
    assert_eq!(redis.keys(&format!("*:e1:{{{}}}", entry.key.id)).await.len(), 1);
    assert_eq!(cache.stats().total.memory_hits + cache.stats().total.redis_hits, 0);

    cache.expire_tag("tea").await.unwrap();
    let stale = cache.inspect("/teas/1").await.remove(0);
    assert!(stale.fresh_for.is_zero() && stale.kept_for <= seconds(30));
    cache.invalidate_path("/teas/1").await.unwrap();
    assert_eq!(cache.inspect("/teas/1").await, []);
}

#[tokio::test]
async fn a_key_shows_the_names_of_its_inputs_and_none_of_their_values() {
    let cache = local().build().unwrap();
    let layer = layer(&cache)
        .scope("eu")
        .per_caller(|_| Some("SECRET".to_owned()))
        .key_part(|_| "SECRET".repeat(50))
        .key_cookies(["theme"]);
    let headers = [
        ("authorization", "SECRET"),
        ("accept", "SECRET"),
        ("accept-language", "SECRET"),
        ("x-api-key", "SECRET"),
        ("forwarded", "host=SECRET"),
        ("baggage", "tenant=SECRET"),
        ("cookie", "theme=SECRET; session=SECRET"),
        ("host", "other.test"),
    ];
    let url = "https://user:SECRET@shop.test/teas/1?token=SECRET&SECRET&SECRET==";
    assert_eq!(get(&app(layer), url, &headers).await.label(), "fwd=miss; stored");

    let key = cache.inspect("/teas/1").await.remove(0).key;
    let inputs = "scope eu, key_part, caller, scheme https, header host, query token, query …, \
        header accept, header accept-language, header x-api-key, header forwarded, baggage tenant, cookie theme";
    assert_eq!((&*key.name, &*key.inputs.join(", ")), ("shop.test/teas/1", inputs));
    assert_eq!(cache.top().most_missed[0].key.inputs, key.inputs);
}

#[tokio::test]
async fn a_host_and_a_query_narrow_the_entries_of_a_path() {
    let cache = local().build().unwrap();
    let app = app(layer(&cache).ignore_trackers());
    for (host, url) in [("a.test", "/teas/1"), ("b.test", "/teas/1?n=1"), ("b.test", "/teas/1?n=2")]
    {
        get(&app, url, &[("host", host)]).await;
    }
    for (url, count) in [
        ("/teas/1", 3),
        (" /teas/%31#top ", 3),
        ("https://B.test/teas/1", 2),
        ("https://b.test:443/teas/1", 2),
        ("b.test:8080/teas/1", 0),
        ("b.test/teas/1?n=2&utm_source=x", 1),
        ("/teas", 0),
        ("", 0),
    ] {
        assert_eq!(cache.inspect(url).await.len(), count, "{url}");
    }
}

#[tokio::test]
async fn an_entry_that_only_redis_has_is_found_and_not_copied() {
    let (_redis, [a, b]) = pair().await;
    let headers = [("host", "shop.test"), ("accept", "*/*")];
    get(&app(layer(&a)), "/teas/1?n=1", &headers).await;
    get(&app(layer(&b)), "/teas/2", &headers).await;
    a.set("one", MINUTE, 1_u64).await.unwrap();
    settle(&[a.clone(), b.clone()]).await;

    let only_redis = [(false, true)];
    assert_eq!(tiers(b.inspect("/teas/1?n=1").await), only_redis);
    let request = Request::get("/teas/1?n=1").header("host", "shop.test").header("accept", "*/*");
    assert_eq!(tiers(layer(&b).inspect(request.body(()).unwrap()).await.unwrap()), only_redis);
    assert_eq!(tiers(TypedCache::<u64>::new(&b, "values").inspect("one").await), only_redis);
    b.set("two", MINUTE, 2_u64).await.unwrap();
    assert_eq!(tiers(b.inspect_key("one").await), only_redis);
    assert_eq!(b.stats().memory_entries, 2);
    assert_eq!(tiers(b.fleet().inspect("/teas/1").await.unwrap().found), [(true, true)]);
}

#[tokio::test]
async fn a_request_shows_its_variants_or_why_it_would_bypass() {
    let cache = local().build().unwrap();
    for agent in ["a", "b"] {
        get(&app(layer(&cache)), "/varies", &[("user-agent", agent)]).await;
    }
    let entries = layer(&cache).inspect(Request::get("/varies").body(()).unwrap()).await.unwrap();
    let inputs = Vec::from_iter(entries.iter().map(|entry| entry.key.inputs.join(", ")));
    assert_eq!(inputs, ["", "Vary, header user-agent"]);
    let with_cookie = Request::get("/varies").header("cookie", "a=b").body(()).unwrap();
    assert_eq!(layer(&cache).inspect(with_cookie).await, Err(Reason::Cookie));
}

#[tokio::test]
async fn a_grpc_call_is_found_by_its_method() {
    let cache = local().build().unwrap();
    let shop = rpc::Shop::new(async |_| {
        let mut response = tonic::Response::new(Default::default());
        response.extensions_mut().insert(CachePolicy::from(MINUTE));
        Ok(response)
    });
    rpc::call(&shop.behind(rpc::layer(&cache)), tonic::Request::new(rpc::product(1)))
        .await
        .unwrap();
    let missed = cache.top().most_missed.remove(0).key;
    assert_eq!(
        (missed.layer.as_deref(), missed.inputs.last().unwrap().as_str()),
        (Some("grpc"), "body")
    );
    assert_eq!(cache.inspect(&missed.name).await[0].key.id, missed.id);
}

#[tokio::test]
async fn the_top_keys_are_counted_on_one_instance_and_added_up_for_the_fleet() {
    let ((_redis, [a, b]), origin) = (pair().await, Origin::new());
    for (cache, url, times) in
        [(&a, "/teas/1", 5), (&a, "/teas/2", 3), (&b, "/teas/2", 4), (&b, "/login", 3)]
    {
        for _ in 0..times {
            get(&app(layer(cache)), url, &[]).await;
            cache.settle().await;
        }
    }
    for _ in 0..2 {
        let load = origin.call();
        a.get_or_load("price", MINUTE, || load).await.unwrap();
    }
    let rows = |keys: &[KeyCount]| {
        Vec::from_iter(keys.iter().map(|it| format!("{} {}", it.count, it.key.name)))
    };
    assert_eq!(rows(&a.top().hottest), ["4 /teas/1", "2 /teas/2", "1 price"]);
    let fleet = a.fleet().top().await.unwrap();
    assert_eq!((fleet.answered, fleet.silent.len()), (2, 0));
    assert_eq!(rows(&fleet.found.hottest), ["6 /teas/2", "4 /teas/1", "1 price"]);
    assert_eq!(rows(&fleet.found.most_missed)[0], "3 /login");
}

#[tokio::test]
async fn each_route_has_its_reasons_with_their_remedies() {
    let cache = local().build().unwrap();
    let routed = app(layer(&cache));
    for id in 0..3 {
        get(&routed, &format!("/teas/{id}"), &[("cookie", "a=b")]).await;
    }
    get(&routed, "/login", &[]).await;
    let around = tower::Layer::layer(&layer(&cache).name("outer"), Router::new());
    for url in ["/files/a", "/files/b"] {
        get(&around, url, &[]).await;
    }

    let rows = cache.fleet().uncached().await.unwrap().found;
    let text =
        rows.iter().map(|it| format!("{} {} {} {}", it.count, it.layer, it.route, it.reason));
    assert_eq!(
        Vec::from_iter(text),
        ["3 http /teas/{id} cookie", "2 outer /files/ status", "1 http /login set-cookie"]
    );
    assert!(rows[0].remedy.contains("key_cookies") && rows[1].remedy.contains("not_found_ttl"));
    // A session layer outside the cache would hide its cookie, and one visitor's page would be shared.
    assert!(!rows[2].remedy.contains("outside"));
}
