//! An axum service through both tiers.

use axum::Router;
use levee_testkit::{Origin, Redis};
use levee_tests::fleet::{MINUTE, instances, patient, settle};
use levee_tests::web::get;
use tower_levee::{Cache, HttpCacheLayer};

fn app(cache: &Cache, origin: &Origin) -> Router {
    let origin = origin.clone();
    let item = async move || ([("cache-tag", "item")], origin.call().await.unwrap().to_string());
    Router::new()
        .route("/item", axum::routing::get(item))
        .layer(HttpCacheLayer::new(cache).ttl(MINUTE))
}

#[tokio::test]
async fn a_response_goes_through_both_tiers_until_it_is_purged() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let caches = instances(2, patient(redis.url())).await;
    let (first, second) = (app(&caches[0], &origin), app(&caches[1], &origin));

    assert_eq!(get(&first, "/item", &[]).await.label(), "fwd=miss; stored");
    settle(&caches).await;
    assert_eq!(get(&second, "/item", &[]).await.label(), "hit; detail=redis");
    assert_eq!(get(&second, "/item", &[]).await.label(), "hit; detail=memory");
    assert_eq!(origin.calls(), 1);

    origin.bump();
    caches[1].invalidate_tag("item").await.unwrap();
    assert_eq!(get(&second, "/item", &[]).await.text(), "2");
}
