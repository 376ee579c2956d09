//! The off switch. `promises.rs` takes it through each front end.

use std::collections::BTreeSet;

use axum::Router;
use futures_util::future::join_all;
use levee_testkit::{Origin, Proxy, Redis, eventually, within};
use levee_tests::fleet::{MINUTE, connected, patient, settle};
use levee_tests::web::get;
use tower_levee::{Cache, CachePolicy, HttpCacheLayer, TypedCache};

use crate::{local, pair};

async fn read(cache: &Cache, layer: &str, origin: &Origin) -> u64 {
    let (values, origin) = (TypedCache::new(cache, layer), origin.clone());
    *values.get_or_load("key", MINUTE, move || origin.call()).await.unwrap()
}

#[tokio::test]
async fn one_layer_is_turned_off_and_turning_all_on_covers_it() {
    let ((_redis, [a, b]), origin) = (pair().await, Origin::new());
    for layer in ["prices", "names"] {
        read(&b, layer, &origin).await;
    }
    origin.bump();
    a.turn_layer_off("prices").await.unwrap();
    assert_eq!(b.switched_off().layers, BTreeSet::from(["prices".into()]));
    assert_eq!((read(&b, "prices", &origin).await, read(&b, "names", &origin).await), (2, 1));

    b.turn_off().await.unwrap();
    b.turn_layer_on("names").await.unwrap();
    assert_eq!(read(&b, "names", &origin).await, 2);
    a.turn_on().await.unwrap();
    assert_eq!(b.switched_off(), Default::default());
    assert_eq!((read(&b, "prices", &origin).await, read(&b, "names", &origin).await), (1, 1));
}

#[tokio::test]
async fn a_new_instance_follows_the_switch_from_its_first_request() {
    let ((redis, [a, b]), origin) = (pair().await, Origin::new());
    read(&a, "prices", &origin).await;
    a.settle().await;
    a.turn_off().await.unwrap();
    for cache in [a, b] {
        cache.shutdown(MINUTE).await.unwrap();
    }
    origin.bump();
    assert_eq!(read(&patient(redis.url()).build().unwrap(), "prices", &origin).await, 2);
}

#[tokio::test]
async fn members_restore_a_switch_that_redis_has_lost_or_missed() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let (a, b) = (connected(patient(proxy.url())).await, connected(patient(redis.url())).await);
    proxy.refuse();
    proxy.cut(levee_testkit::Links::All);
    eventually("Redis is away", async || a.health().breaker_open).await;
    assert!(!a.turn_off().await.unwrap_err().is_unconfirmed());
    assert!(a.switched_off().all && !b.switched_off().all);
    proxy.heal();
    eventually("the switch is passed on", async || b.switched_off().all).await;

    let key = redis.keys("*switches*").await.remove(0);
    for damage in [&["DEL", &key][..], &["SET", &key, "junk"]] {
        redis.command(damage).await;
        let is_back = async || redis.command(&["TYPE", &key]).await.text() == "zset";
        eventually("the switch is restored", is_back).await;
        assert!(connected(patient(redis.url())).await.switched_off().all);
    }
}

#[tokio::test]
async fn a_member_that_has_not_confirmed_is_an_error_and_follows_by_its_heartbeat() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let (a, b) = (connected(patient(redis.url())).await, connected(patient(proxy.url())).await);
    proxy.drop_messages(|message| message.mentions("Switch"));
    assert!(a.turn_off().await.unwrap_err().is_unconfirmed());
    assert!(b.switched_off().all);
}

#[tokio::test]
async fn a_load_under_way_is_neither_shared_nor_stored() {
    let ((redis, caches), origin) = (pair().await, Origin::new());
    let load = origin.hold_next(1);
    let reads = [0, 0, 1].map(|it| (caches[it].clone(), origin.clone()));
    let reads = reads.map(async |(cache, origin)| read(&cache, "prices", &origin).await);
    let reads = tokio::spawn(join_all(reads));
    load.reached().await;
    caches[0].turn_off().await.unwrap();
    load.release();
    within("all are answered", reads).await.unwrap();
    settle(&caches).await;
    assert_eq!(origin.calls(), 3);
    assert_eq!(
        redis.keys("levee:test:e*").await.len() as u64 + caches[0].stats().memory_entries,
        0
    );
}

#[tokio::test]
async fn a_batch_is_one_call_and_set_only_invalidates() {
    let ((redis, [cache, _]), origin) = (pair().await, Origin::new());
    let batch = async |ids: [u64; 2]| {
        let origin = origin.clone();
        let load = async move |ids: Vec<u64>| {
            origin.call().await.map(|version| ids.into_iter().map(move |id| (id, version)))
        };
        let found = cache.get_or_load_many(ids, MINUTE, load).await.unwrap();
        ids.map(|id| *found[&id])
    };
    batch([1, 2]).await;
    cache.settle().await;
    cache.turn_off().await.unwrap();
    origin.bump();
    assert_eq!((batch([2, 3]).await, batch([2, 3]).await, origin.calls()), ([2, 2], [2, 2], 3));
    cache.set("1", MINUTE, 9_u64).await.unwrap();
    assert!(cache.get::<u64>("2").await.is_none());
    cache.settle().await;
    assert_eq!(redis.keys("levee:test:e*").await.len(), 2);

    cache.turn_on().await.unwrap();
    assert!(cache.get::<u64>("1").await.is_none());
    assert_eq!(batch([2, 3]).await, [1, 2]);
}

#[tokio::test]
async fn a_page_says_that_it_is_off_and_inherits_from_a_part_that_is() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let (prices, source) = (TypedCache::new(&cache, "prices"), origin.clone());
    let page = async move || {
        let policy = CachePolicy::from(MINUTE).tag("tea");
        prices.get_or_load("tea", policy, move || source.call()).await.unwrap().to_string()
    };
    let layer = HttpCacheLayer::new(&cache).ttl(MINUTE);
    let app = Router::new().route("/", axum::routing::get(page)).layer(layer);

    cache.turn_off().await.unwrap();
    assert_eq!(get(&app, "/", &[]).await.label(), "fwd=bypass; detail=off");
    cache.turn_on().await.unwrap();
    cache.turn_layer_off("prices").await.unwrap();
    assert_eq!(get(&app, "/", &[]).await.label(), "fwd=miss; stored");
    origin.bump();
    assert_eq!(get(&app, "/", &[]).await.text(), "1");
    cache.invalidate_tag("tea").await.unwrap();
    assert_eq!(get(&app, "/", &[]).await.text(), "2");
}
