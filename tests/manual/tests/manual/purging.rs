use std::time::Duration;

use levee_testkit::Redis;
use levee_tests::fleet::{connected, patient};
use levee_tests::web;
use tower_levee::CachePolicy;

recipe!("purging");

async fn post_tags(cache: &Cache, json: &'static str) -> StatusCode {
    let request = web::request("POST", "/purge", &[("content-type", "application/json")]);
    web::send(&purge_routes(cache), request.map(|_| json.into())).await.status
}

#[tokio::test]
async fn the_endpoint_purges_the_fleet_and_says_when_it_could_not() {
    let redis = Redis::start().await;
    let here = connected(patient(redis.url())).await;
    let there = connected(patient(redis.url())).await;
    for tag in ["product:42", "product:43"] {
        let policy = CachePolicy::new().ttl(Duration::from_secs(3600)).tag(tag);
        there.set(tag, policy, 450_u32).await.unwrap();
    }

    assert_eq!(post_tags(&here, r#"["product:42", "category:7"]"#).await, 204);
    assert!(there.get::<u32>("product:42").await.is_none());
    assert!(there.get::<u32>("product:43").await.is_some());

    assert_eq!(post_tags(&here, r#"[""]"#).await, 400);
    redis.kill();
    assert_eq!(post_tags(&here, r#"["product:43"]"#).await, 503);
}
