//! Who grants a stale window, and who forbids one.

use std::time::Duration;

use levee_tests::web::get;
use tower_levee::{Cache, CachePolicy};

use crate::site::{Configure, Site, TTL};

const WINDOW: Duration = Duration::from_secs(200);

/// Each case is a layer, a `Cache-Control` with `WINDOW` for the directive's name, and whether a
/// response 100 s past its life may be served.
fn cases(granting: Configure) -> [(Configure, &'static str, bool); 11] {
    let plain: Configure = |layer| layer;
    [
        (plain, "max-age=100", false),
        (plain, "max-age=100, WINDOW=200", true),
        (plain, "max-age=100, WINDOW=50", false),
        (plain, "s-maxage=100, WINDOW=200", true),
        (plain, "max-age=100, WINDOW=200, must-revalidate", false),
        (plain, "max-age=100, WINDOW=200, proxy-revalidate", false),
        (granting, "max-age=100", true),
        (granting, "max-age=100, WINDOW=0", false),
        (granting, "max-age=100, Must-Revalidate", false),
        (granting, "s-maxage=100", false),
        (granting, "no-cache", false),
    ]
}

async fn aged(configure: Configure, directives: &str) -> Site {
    let site = Site::with(configure);
    site.answers(200, &[("cache-control", directives)]).get(&[]).await;
    site.pass(200);
    site
}

#[tokio::test]
async fn stale_while_revalidate_serves_the_old_response_once_where_it_is_granted() {
    for (configure, directives, granted) in cases(|layer| layer.stale_while_revalidate(WINDOW)) {
        let site = aged(configure, &directives.replace("WINDOW", "stale-while-revalidate")).await;
        let answer = site.get(&[]).await;
        assert_eq!(answer.text() == "load 1", granted, "{directives}");
        assert_eq!(answer.label() == "hit; detail=stale-memory", granted, "{directives}");
        assert_ne!(site.get(&[]).await.text(), "load 1", "{directives}");
    }
}

#[tokio::test]
async fn stale_if_error_stands_in_for_a_5xx_where_it_is_granted() {
    for (configure, directives, granted) in cases(|layer| layer.stale_if_error(WINDOW)) {
        let site = aged(configure, &directives.replace("WINDOW", "stale-if-error")).await;
        let answer = site.answers(503, &[]).get(&[]).await;
        assert_eq!(answer.status, if granted { 200 } else { 503 }, "{directives}");
        assert_eq!(answer.label() == "fwd=stale; detail=stale-if-error", granted, "{directives}");
        site.pass(100);
        assert_eq!(site.get(&[]).await.status, 503, "{directives}");
    }
}

#[tokio::test]
async fn a_declared_window_stands_in_for_an_error_but_not_for_a_404() {
    let site = Site::new();
    site.declares(CachePolicy::new().stale_if_error(WINDOW)).get(&[]).await;
    site.pass(TTL.as_secs());
    assert_eq!(site.answers(500, &[]).get(&[]).await.text(), "load 1");
    assert_eq!(site.answers(404, &[]).get(&[]).await.status, 404);
    assert_eq!(site.answers(500, &[]).get(&[]).await.status, 500);
}

#[tokio::test]
async fn age_on_arrival_uses_up_the_window() {
    let site = Site::with(|layer| layer.stale_if_error(WINDOW));
    site.answers(200, &[("cache-control", "max-age=100"), ("age", "250")]).get(&[]).await;
    assert_eq!(site.answers(500, &[]).get(&[]).await.status, 200);
    site.pass(50);
    assert_eq!(site.get(&[]).await.status, 500);
}

#[tokio::test(start_paused = true)]
async fn without_a_window_a_full_origin_gives_503_and_a_slow_load_504() {
    let site = Site::built(Cache::builder("test").max_loads(1), |layer| layer.ttl(TTL));
    let hold = site.origin.hold_next(1);
    let leader = tokio::spawn(get(&site.app, "/", &[]));
    hold.reached().await;

    let refused = get(&site.app, "/other", &[]).await;
    assert_eq!((refused.status.as_u16(), refused.header("retry-after")), (503, Some("1")));
    assert_eq!(refused.label(), "fwd=miss; detail=overloaded");
    let waiter = get(&site.app, "/", &[]).await;
    assert_eq!(waiter.status, 504);
    assert_eq!(waiter.label(), "fwd=miss; collapsed; detail=timed-out");
    hold.release();
    assert_eq!(leader.await.unwrap().text(), "load 1");
}
