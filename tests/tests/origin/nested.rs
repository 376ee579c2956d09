//! Limits hold for loads that run inside other loads.

use axum::Router;
use http::Uri;
use levee_testkit::{Origin, within};
use levee_tests::fleet::MINUTE;
use tower_levee::TypedCache;

use crate::support::{SECOND, all_done, layer, local, start};

fn pages(origin: &Origin) -> Router {
    let origin = origin.clone();
    Router::new().fallback(async move || origin.call().await.unwrap().to_string())
}

/// Asks for 40 cold pages at once, and gives the most calls that ran together.
async fn peak_of_a_crawl(app: &Router, origin: &Origin) -> usize {
    origin.set_delay(SECOND / 100);
    let answers = all_done((0..40).map(|id| start(app, "GET", &format!("/p/{id}"), &[]))).await;
    assert!(answers.iter().all(|it| it.status == 200));
    origin.peak()
}

#[tokio::test(start_paused = true)]
async fn an_inner_layers_limit_holds() {
    for (of_instance, peak) in [(256, 2), (1, 1)] {
        let (cache, origin) = (local().max_loads(of_instance).build().unwrap(), Origin::new());
        let app = pages(&origin).layer(layer(&cache).max_loads(2)).layer(layer(&cache));
        assert_eq!(peak_of_a_crawl(&app, &origin).await, peak);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_inside_its_clone_counts_a_request_once() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let layer = layer(&cache).max_loads(1).add_etag();
    let app = pages(&origin).layer(layer.clone()).layer(layer);
    assert_eq!(peak_of_a_crawl(&app, &origin).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_queue_of_an_outer_layer_that_stores_nothing_does_not_flood_the_origin() {
    let (cache, origin) = (local().max_loads(4).build().unwrap(), Origin::new());
    let app = pages(&origin).layer(layer(&cache).max_loads(100)).layer(layer(&cache));
    let peak = peak_of_a_crawl(&app, &origin).await;
    // The loads that were running when the outer route left the limit go on without slots.
    assert!(peak <= 2 * 4, "{peak}");
}

#[tokio::test(start_paused = true)]
async fn a_typed_caches_limit_holds_in_a_cached_handler() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let (prices, source) = (TypedCache::<u64>::new(&cache, "price").max_loads(2), origin.clone());
    let handler = async move |uri: Uri| {
        let price = prices.get_or_load(uri.to_string(), MINUTE, move || source.call()).await;
        price.unwrap().to_string()
    };
    let app = Router::new().fallback(handler).layer(layer(&cache));
    assert_eq!(peak_of_a_crawl(&app, &origin).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_typed_cache_that_calls_itself_does_not_wait_for_its_own_limit() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let prices = TypedCache::<u64>::new(&cache, "price").max_loads(1);
    let inner = prices.clone();
    let load =
        async move || inner.get_or_load("b", MINUTE, move || origin.call()).await.map(|it| *it);
    let price = within("the loads end", prices.get_or_load("a", MINUTE, load)).await;
    assert_eq!(*price.unwrap(), 1);
}
