use axum::{http::StatusCode, routing::get};
use levee_tests::web::{self, Answer};

use crate::support::{HIT, STORED, memory_cache};

recipe!("cdn");

fn site(cache: &Cache) -> Router {
    let headers = [("surrogate-key", "tea"), ("last-modified", "Mon, 01 Jan 2024 12:00:00 GMT")];
    let pages = Router::new()
        .route("/tea", get((headers, "green")))
        .route("/basket", get(([("set-cookie", "sid=1")], "empty")))
        .route("/broken", get(StatusCode::INTERNAL_SERVER_ERROR));
    behind_cdn(pages, cache)
}

async fn visit_from(site: &Router, city: &str) -> Answer {
    let cookie = format!("__cf_bm={city}");
    let headers = [
        ("cf-ipcity", city),
        ("cf-ray", city),
        ("cookie", &cookie),
        ("x-forwarded-proto", "https"),
    ];
    web::get(site, &format!("/tea?utm_source={city}"), &headers).await
}

#[tokio::test]
async fn all_visitors_hit_and_the_cdn_gets_a_whole_minute() {
    let (cache, clock) = memory_cache();
    let site = site(&cache);
    for (city, label) in [("Oslo", STORED), ("Lima", HIT), ("Pune", HIT)] {
        let answer = visit_from(&site, city).await;
        assert_eq!(answer.label(), label);
        assert_eq!(answer.header("cache-control"), Some("max-age=0, s-maxage=60"));
        assert_eq!([answer.header("age"), answer.header("date")], [None, None]);
        assert_eq!(answer.header("surrogate-key"), Some("tea"));
        clock.advance(Duration::from_secs(600));
    }
    cache.invalidate_tag("tea").await.unwrap();
    assert_eq!(visit_from(&site, "Oslo").await.label(), STORED);
}

#[tokio::test]
async fn the_cdn_may_keep_nothing_that_this_cache_does_not_share() {
    let site = site(&memory_cache().0);
    for (path, cookie) in [("/tea", "sid=1"), ("/basket", "_ga=1"), ("/broken", "_ga=1")] {
        let answer = web::get(&site, path, &[("cookie", cookie)]).await;
        assert_eq!(answer.header("cache-control"), Some("private, no-store"), "{path}");
    }
}
