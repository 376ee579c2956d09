//! `CacheLayer`, around a service whose request, response and error cannot be cloned.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate};
use futures_util::{FutureExt, TryFutureExt};
use levee_testkit::{Mode, Origin};
use levee_tests::fleet::MINUTE;
use serde::{Deserialize, Serialize};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_levee::service::CacheService;
use tower_levee::{Cache, CacheLayer, CachePolicy, Cached, Clock, LoadError};

use crate::{local, pair, reason};

struct Quote(&'static str);

#[derive(Debug, Serialize, Deserialize)]
struct Price(u64);

#[derive(Debug)]
struct Unpriced;

type Inner = BoxCloneService<Quote, Price, Unpriced>;
type Pricer = CacheService<Inner, Quote, Price>;

fn inner(origin: &Origin) -> Inner {
    let origin = origin.clone();
    Inner::new(service_fn(move |_| origin.call().map_ok(Price).map_err(|_| Unpriced)))
}

/// It declines an empty SKU.
fn layer(cache: &Cache) -> CacheLayer<Quote, Price> {
    CacheLayer::new(cache, "price", |quote: &Quote| Some(quote.0).filter(|sku| !sku.is_empty()))
}

async fn ask(pricer: &Pricer, sku: &'static str) -> Result<Cached<Price>, LoadError<Unpriced>> {
    pricer.clone().oneshot(Quote(sku)).await
}

async fn cents(pricer: &Pricer, sku: &'static str) -> u64 {
    ask(pricer, sku).await.unwrap().0
}

#[tokio::test]
async fn a_request_without_a_key_or_a_layer_without_a_ttl_stores_nothing() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let rows = [(layer(&cache).ttl(MINUTE), "", "declined"), (layer(&cache), "tea", "no-lifetime")];
    for (layer, sku, why) in rows {
        let pricer = layer.layer(inner(&origin));
        for _ in 0..2 {
            let new = origin.bump();
            assert_eq!(cents(&pricer, sku).await, new);
        }
        assert_eq!(reason(&cache, why), 2);
    }
}

#[tokio::test]
async fn tags_come_from_the_request_and_the_response() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let layer = layer(&cache).ttl(MINUTE).tags(|quote| [quote.0]);
    let pricer = layer
        .policy(|price| CachePolicy::new().tag(format!("cents:{}", price.0)))
        .layer(inner(&origin));
    assert_eq!((cents(&pricer, "tea").await, cents(&pricer, "pot").await), (1, 1));

    origin.bump();
    cache.invalidate_tag("tea").await.unwrap();
    assert_eq!((cents(&pricer, "tea").await, cents(&pricer, "pot").await), (2, 1));
    origin.bump();
    cache.invalidate_tag("cents:1").await.unwrap();
    assert_eq!((cents(&pricer, "tea").await, cents(&pricer, "pot").await), (2, 3));
    cache.invalidate_key_in("price", "tea").await.unwrap();
    assert_eq!(cents(&pricer, "tea").await, 3);
}

#[tokio::test]
async fn the_response_decides_its_ttl_and_whether_it_is_stored() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let cache = local().clock(clock.clone()).build().unwrap();
    let policy = |price: &Price| match price.0 {
        1 => CachePolicy::new().no_store(),
        _ => CachePolicy::new().ttl(10 * MINUTE),
    };
    let pricer = layer(&cache).ttl(MINUTE).policy(policy).layer(inner(&origin));
    for expected in [1, 2, 2] {
        assert_eq!(cents(&pricer, "tea").await, expected);
        origin.bump();
    }
    clock.advance(2 * MINUTE);
    assert_eq!(cents(&pricer, "tea").await, 2);
}

#[tokio::test]
async fn waiters_share_one_error_which_is_not_stored() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let pricer = layer(&cache).ttl(MINUTE).layer(inner(&origin));
    origin.set_mode(Mode::Fail);
    let errors = join_all((0..3).map(|_| ask(&pricer, "tea").map(Result::unwrap_err))).await;
    let shared =
        |error: &LoadError<_>| Arc::ptr_eq(error.inner().unwrap(), errors[0].inner().unwrap());
    assert!(errors.iter().all(shared));

    origin.set_mode(Mode::Answer);
    assert_eq!((cents(&pricer, "tea").await, origin.calls()), (1, 2));
}

#[tokio::test]
async fn a_stale_value_is_served_only_in_its_windows_and_is_marked() {
    let (clock, origin) = (Clock::new(), Origin::new());
    let cache = local().clock(clock.clone()).build().unwrap();
    let layer = layer(&cache).ttl(MINUTE).stale_while_revalidate(MINUTE).stale_if_error(2 * MINUTE);
    let pricer = layer.layer(inner(&origin));
    assert!(!ask(&pricer, "tea").await.unwrap().is_stale());

    origin.set_mode(Mode::Fail);
    clock.advance(Duration::from_secs(1));
    for _window in 0..2 {
        clock.advance(MINUTE);
        assert!(ask(&pricer, "tea").await.unwrap().is_stale());
        cache.settle().await;
    }
    assert_eq!(cache.stats().total.refreshes, 1);
    clock.advance(MINUTE);
    assert!(ask(&pricer, "tea").await.unwrap_err().inner().is_some());
}

#[tokio::test]
async fn a_version_or_validation_makes_a_miss_of_what_redis_has() {
    let changes: [fn(CacheLayer<Quote, Price>) -> _; 2] =
        [|layer| layer.version(2), |layer| layer.validate(|price| price.0 > 1)];
    for change in changes {
        let ((_redis, [old, new]), origin) = (pair().await, Origin::new());
        assert_eq!(cents(&layer(&old).ttl(MINUTE).layer(inner(&origin)), "tea").await, 1);
        old.settle().await;
        origin.bump();
        assert_eq!(cents(&change(layer(&new)).ttl(MINUTE).layer(inner(&origin)), "tea").await, 2);
    }
}

#[tokio::test]
async fn hits_flow_while_the_inner_service_is_full() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let mut pricer = layer(&cache).ttl(MINUTE).layer(ConcurrencyLimit::new(inner(&origin), 1));
    pricer.call(Quote("tea")).await.unwrap();
    let load = origin.hold_all();
    tokio::spawn(pricer.call(Quote("pot")));
    load.reached().await;

    let hit = poll_immediate(pricer.oneshot(Quote("tea"))).await;
    assert_eq!(hit.expect("an answer at once").unwrap().0, 1);
}

#[tokio::test]
async fn repeated_tags_and_policies_add_up() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let layer = layer(&cache).tags(|_| ["a"]).tags(|_| ["b"]);
    let layer = layer.policy(|_| CachePolicy::from(MINUTE).tag("c"));
    let pricer = layer.policy(|_| CachePolicy::new().tag("d")).layer(inner(&origin));
    for tag in ["a", "b", "c", "d"] {
        let old = cents(&pricer, "tea").await;
        let new = origin.bump();
        assert_eq!(cents(&pricer, "tea").await, old);
        cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(cents(&pricer, "tea").await, new, "{tag}");
    }
}

#[tokio::test]
async fn a_key_may_be_an_integer_or_borrowed_text() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let by_length = CacheLayer::new(&cache, "a", |quote: &Quote| Some(quote.0.len()));
    let by_text = CacheLayer::with_key_ref(&cache, "b", |quote: &Quote| Some(&quote.0));
    for (layer, name, key) in [(by_length, "a", "3"), (by_text, "b", "tea")] {
        let pricer = layer.ttl(MINUTE).layer(inner(&origin));
        let old = cents(&pricer, "tea").await;
        let new = origin.bump();
        assert_eq!((cents(&pricer, "tea").await, cents(&pricer, "teapot").await), (old, new));
        cache.invalidate_key_in(name, key).await.unwrap();
        assert_eq!(cents(&pricer, "tea").await, new);
    }
}
