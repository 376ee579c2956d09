//! Conditional requests, from clients and to the origin.

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use levee_testkit::Redis;

use crate::site::{HIT, Lines, STORED, Site, TTL, date, layer};

const REVALIDATED: &str = "fwd=stale; fwd-status=304; stored";
const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
const VALIDATORS: Lines<'_> = &[("etag", "\"a,1\""), ("last-modified", MODIFIED)];
const MATCHING: Lines<'_> = &[("if-none-match", "\"a,1\"")];

#[tokio::test]
async fn conditions_are_answered_from_the_entry() {
    let site = Site::new();
    site.answers(200, &[VALIDATORS, &[("content-type", "text/plain")]].concat()).get(&[]).await;
    let cases: &[(Lines<'_>, u16)] = &[
        (MATCHING, 304),
        (&[("if-none-match", "W/\"a,1\"")], 304),
        (&[("if-none-match", "\"x\" , \"a,1\"")], 304),
        (&[("if-none-match", "\"x\""), ("if-none-match", "\"a,1\"")], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", "\"A,1\"")], 200),
        (&[("if-none-match", "\"x\""), ("if-modified-since", MODIFIED)], 200),
        (&[("if-modified-since", MODIFIED)], 304),
        (&[("if-modified-since", "Sunday, 06-Nov-94 08:49:37 GMT")], 304),
        (&[("if-modified-since", "Sun Nov  6 08:49:38 1994")], 304),
        (&[("if-modified-since", "Sun, 06 Nov 1994 08:49:36 GMT")], 200),
        (&[("if-modified-since", "yesterday")], 200),
        (&[("if-none-match", "\"a,1\""), ("range", "bytes=0-1")], 304),
    ];
    for (headers, status) in cases {
        let answer = site.get(headers).await;
        assert_eq!((answer.status.as_u16(), answer.label()), (*status, HIT), "{headers:?}");
        assert_eq!(answer.header("etag"), Some("\"a,1\""));
        assert_eq!(answer.body.is_empty(), *status == 304);
        assert_eq!(answer.header("content-type").is_none(), *status == 304);
    }
}

#[tokio::test]
async fn a_condition_does_not_turn_a_stored_404_into_a_304() {
    let site = Site::with(|layer| layer.not_found_ttl(TTL));
    site.answers(404, VALIDATORS).get(&[]).await;
    let answer = site.get(MATCHING).await;
    assert_eq!((answer.status.as_u16(), answer.label()), (404, HIT));
}

#[tokio::test]
async fn the_cache_fills_when_all_traffic_is_conditional() {
    let site = Site::new();
    let answers = site.answers(200, VALIDATORS).herd(&[MATCHING; 5]).await;
    assert!(answers.iter().all(|answer| answer.status == 304));
    assert_eq!((site.loads(), site.saw("if-none-match")), (1, None));
    assert_eq!(site.get(MATCHING).await.label(), HIT);
    assert_eq!(site.get(&[]).await.text(), "load 1");
}

async fn honour_ranges_and_conditions(
    headers: HeaderMap,
    request: Request,
    next: Next,
) -> Response {
    let status = if headers.contains_key("range") {
        StatusCode::PARTIAL_CONTENT
    } else if headers.contains_key("if-none-match") || headers.contains_key("if-modified-since") {
        StatusCode::NOT_MODIFIED
    } else {
        return next.run(request).await;
    };
    (status, [("cache-control", "max-age=999")]).into_response()
}

#[tokio::test]
async fn a_plain_get_gets_the_whole_200_whoever_loads_or_refreshes() {
    let narrow: [(&str, Lines<'_>); 4] = [
        ("HEAD", &[]),
        ("GET", &[("range", "bytes=0-1")]),
        ("GET", MATCHING),
        ("GET", &[("if-modified-since", MODIFIED)]),
    ];
    for (method, headers) in narrow {
        let mut site = Site::new();
        let origin = site.uncached().layer(from_fn(honour_ranges_and_conditions));
        site.app = Router::new().fallback_service(origin).layer(layer(&site.cache));

        for moment in ["first", "in the refresh window"] {
            site.ask(method, "/", headers).await;
            let plain = site.get(&[]).await;
            assert_eq!(plain.status, 200, "{method} {headers:?} {moment}");
            assert!(plain.text().starts_with("load "), "{method} {headers:?} {moment}");
            site.pass(TTL.as_secs() - 50);
        }
    }
}

#[tokio::test]
async fn a_head_shares_the_entry_of_the_get() {
    let site = Site::new();
    assert_eq!(site.ask("HEAD", "/", &[]).await.label(), STORED);
    let get = site.get(&[]).await;
    assert_eq!((get.label(), get.text()), (HIT, "load 1"));
    let head = site.ask("HEAD", "/", &[]).await;
    assert_eq!((head.label(), head.header("content-length"), head.text()), (HIT, Some("6"), ""));
}

#[tokio::test]
async fn a_304_renews_the_entry_and_updates_its_headers() {
    let site = Site::with(|layer| layer);
    let first = [("cache-control", "max-age=100"), ("x-a", "1"), ("x-b", "1"), ("cache-tag", "t")];
    site.answers(200, &[VALIDATORS, &first, &[("content-type", "text/csv")]].concat());
    site.get(&[]).await;
    site.pass(110);

    let news = [("cache-control", "max-age=900"), ("x-a", "2"), ("content-length", "0")];
    let renewed = site.answers(304, &news).get(&[("if-none-match", "\"mine\"")]).await;
    assert_eq!(site.saw("if-none-match").unwrap(), "\"a,1\"");
    assert_eq!(site.saw("if-modified-since").unwrap(), MODIFIED);
    assert_eq!(renewed.label(), REVALIDATED);
    site.pass(300);
    for answer in [renewed, site.get(&[]).await] {
        assert_eq!((answer.status.as_u16(), answer.text()), (200, "load 1"));
        let headers =
            ["x-a", "x-b", "content-type", "content-length"].map(|name| answer.header(name));
        assert_eq!(headers, ["2", "1", "text/csv", "6"].map(Some));
    }

    assert_eq!(site.loads(), 2);
    site.cache.invalidate_tag("t").await.unwrap();
    assert_eq!(site.answers(200, &[]).get(&[]).await.text(), "load 3");
    assert_eq!(site.saw("if-none-match"), None);
}

#[tokio::test]
async fn a_304_that_sets_a_cookie_reaches_only_its_caller() {
    let site = Site::new();
    site.answers(200, VALIDATORS).get(&[]).await;
    site.pass(TTL.as_secs());
    let own = site.answers(304, &[("set-cookie", "a=1")]).get(&[]).await;
    assert_eq!((own.text(), own.header("set-cookie")), ("load 1", Some("a=1")));
    assert_eq!(site.answers(200, &[]).get(&[]).await.header("set-cookie"), None);
}

#[tokio::test]
async fn no_cache_asks_the_origin_each_time_but_conditionally() {
    let site = Site::new();
    site.answers(200, &[VALIDATORS, &[("cache-control", "no-cache")]].concat()).get(&[]).await;
    site.answers(304, &[]);
    for loads in 2..5 {
        let answer = site.get(&[]).await;
        assert_eq!((answer.label(), answer.text(), site.loads()), (REVALIDATED, "load 1", loads));
    }
}

#[tokio::test]
async fn another_instance_revalidates_from_redis_and_keeps_a_declared_ttl() {
    let redis = Redis::start().await;
    let [first, second] = Site::pair(&redis, |layer| layer).await;
    first.answers(200, VALIDATORS).declares(TTL.into()).get(&[]).await;
    first.pass(TTL.as_secs() + 10);
    assert_eq!(second.answers(304, &[]).get(&[]).await.label(), REVALIDATED);
    first.pass(100);
    assert_eq!((first.get(&[]).await.text(), first.loads()), ("load 1", 2));
}

#[tokio::test]
async fn a_response_that_is_not_stored_still_answers_its_callers_condition() {
    let site = Site::new();
    site.answers(200, &[VALIDATORS, &[("cache-control", "private")]].concat());
    assert_eq!(site.get(MATCHING).await.status, 304);
    assert_eq!(site.get(&[("if-modified-since", &date(0))]).await.status, 304);
}

#[tokio::test]
async fn an_added_etag_depends_on_the_body_alone_and_never_reaches_the_origin() {
    let [site, other] = [(); 2].map(|()| Site::with(|layer| layer.ttl(TTL).add_etag()));
    let first = site.get(&[]).await;
    let etag = first.header("etag").unwrap();
    let elsewhere = other.get(&[("if-none-match", etag)]).await;
    assert_eq!((elsewhere.status.as_u16(), elsewhere.label()), (304, STORED));
    assert_eq!(site.get(&[("if-none-match", etag)]).await.status, 304);

    site.pass(TTL.as_secs());
    assert_ne!(site.get(&[]).await.header("etag").unwrap(), etag);
    assert_eq!(site.saw("if-none-match"), None);
    let own = site.answers(200, VALIDATORS).ask("GET", "/own", &[]).await;
    assert_eq!(own.header("etag"), Some("\"a,1\""));
}
