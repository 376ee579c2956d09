//! How long a response is fresh.

use std::time::Duration;

use http::StatusCode;
use tower_levee::CachePolicy;

use crate::site::{Configure, HIT, Lines, Site, TTL, date};

/// More than a test takes, and less than the lives in these tables differ by.
const SLACK: u64 = 40;
const CC: &str = "cache-control";
const CDN: &str = "cdn-cache-control";

/// A life of zero means that the response is never served from the cache.
async fn assert_life(site: &Site, seconds: u64, case: impl std::fmt::Debug) {
    site.get(&[]).await;
    if seconds > 0 {
        site.pass(seconds - SLACK);
        assert!(site.has("/").await, "expired early: {case:?}");
        site.pass(SLACK);
    }
    assert!(!site.has("/").await, "fresh for too long: {case:?}");
}

async fn assert_lives(configure: Configure, cases: &[(Lines<'_>, u64)]) {
    for (headers, seconds) in cases {
        assert_life(Site::with(configure).answers(200, headers), *seconds, headers).await;
    }
}

#[tokio::test]
async fn cache_control_gives_the_life_in_any_spelling() {
    let cases: &[(Lines<'_>, u64)] = &[
        (&[], 1000),
        (&[(CC, "public")], 1000),
        (&[(CC, "max-age=300")], 300),
        (&[(CC, "max-age=5000")], 5000),
        (&[(CC, " Public ,MAX-AGE=300 ")], 300),
        (&[(CC, "max-age=\"300\"")], 300),
        (&[(CC, "max-age=00300")], 300),
        (&[(CC, "public"), (CC, "max-age=300")], 300),
        (&[(CC, "novel, other=\"max-age=1, private\", max-age=300")], 300),
        (&[(CC, "max-age=300, s-maxage=600")], 600),
        (&[(CC, "s-maxage=300, max-age=600")], 300),
        (&[(CC, "max-age=600, max-age=300")], 300),
        (&[(CC, "max-age=300, must-revalidate, immutable")], 300),
        (&[(CC, "max-age=99999999999999999999999")], 365 * 24 * 3600),
        (&[(CC, "max-age=0")], 0),
        (&[(CC, "max-age=-300")], 0),
        (&[(CC, "max-age=soon")], 0),
        (&[(CC, "max-age")], 0),
        (&[(CC, "max-age=300, No-Cache")], 0),
        (&[("pragma", "no-cache")], 0),
        (&[("pragma", "no-cache"), (CC, "max-age=300")], 300),
    ];
    assert_lives(|layer| layer.ttl(TTL), cases).await;
}

#[tokio::test]
async fn expires_date_and_age_count() {
    let (now, past, soon, later) = (date(0), date(-200), date(300), date(900));
    let cases: &[(Lines<'_>, u64)] = &[
        (&[("expires", &soon)], 300),
        (&[("expires", &soon.to_uppercase()), ("date", &now)], 301),
        (&[("expires", &later), ("expires", &soon)], 300),
        (&[("expires", &later), ("date", &soon)], 600),
        (&[("expires", &soon), ("date", &past)], 301),
        (&[("expires", &past), (CC, "max-age=300")], 300),
        (&[("expires", &past)], 0),
        (&[("expires", "0")], 0),
        (&[("expires", &soon), ("age", "200")], 100),
        (&[(CC, "max-age=300"), ("age", "200")], 100),
        (&[(CC, "max-age=300"), ("age", "200, 0")], 100),
        (&[(CC, "max-age=300"), ("age", "old")], 300),
        (&[(CC, "max-age=300"), ("age", "400")], 0),
        (&[(CC, "max-age=300"), ("age", "99999999999999999999999")], 0),
        (&[(CC, "max-age=300"), ("date", &past)], 101),
    ];
    assert_lives(|layer| layer.ttl(TTL), cases).await;
}

#[tokio::test]
async fn cdn_cache_control_replaces_the_others_if_it_is_well_formed() {
    let later = date(900);
    let cases: &[(Lines<'_>, u64)] = &[
        (&[(CDN, "max-age=300"), (CC, "max-age=600")], 300),
        (&[(CDN, "Max-Age=600"), (CC, "no-cache")], 600),
        (&[(CDN, "novel"), (CDN, "max-age=300")], 300),
        (&[(CDN, "public"), ("expires", &later)], 0),
        (&[(CDN, "no-cache"), (CC, "max-age=600")], 0),
        (&[(CDN, "max-age=\"900\""), (CC, "max-age=300")], 300),
        (&[(CDN, "max-age=900, &&"), (CC, "max-age=300")], 300),
        (&[(CDN, ""), (CC, "max-age=300")], 300),
    ];
    assert_lives(|layer| layer, cases).await;
}

#[tokio::test]
async fn only_trust_vary_guesses_a_life_or_lets_one_directive_lift_another() {
    let (recently, long_ago) = (date(-3000), date(-100_000_000));
    let cases: &[(Lines<'_>, u64)] = &[
        (&[("last-modified", &recently)], 310),
        (&[("last-modified", &long_ago)], 24 * 3600),
        (&[(CC, "max-age=300, no-store, must-understand")], 300),
        (&[(CC, "no-store"), (CDN, "max-age=300")], 300),
        (&[], 0),
    ];
    assert_lives(|layer| layer.trust_vary(), cases).await;
    let never: Vec<_> = cases.iter().map(|(headers, _)| (*headers, 0)).collect();
    assert_lives(|layer| layer, &never).await;
}

#[tokio::test]
async fn a_declared_ttl_overrides_the_headers_and_the_layer() {
    for directives in ["max-age=100", "max-age=900", "no-cache"] {
        let site = Site::new();
        site.answers(200, &[(CC, directives)]);
        site.declares(CachePolicy::new().ttl(Duration::from_secs(300)));
        assert_life(&site, 300, directives).await;
    }
}

async fn assert_statuses(configure: Configure, headers: Lines<'_>, cases: &[(&[u16], u64)]) {
    for (statuses, seconds) in cases {
        for status in *statuses {
            assert_life(Site::with(configure).answers(*status, headers), *seconds, status).await;
        }
    }
}

#[tokio::test]
async fn the_layers_ttl_covers_only_lasting_statuses() {
    let others = [201, 202, 206, 302, 304, 307, 400, 401, 403, 404, 410, 429, 500, 503];
    let cases: [(&[u16], _); 2] = [(&[200, 203, 204, 301, 308], 1000), (&others, 0)];
    assert_statuses(|layer| layer.ttl(TTL), &[], &cases).await;
}

#[tokio::test]
async fn any_whole_response_may_state_its_own_life() {
    let cases: [(&[u16], _); 2] = [(&[299, 302, 404, 410, 500, 599], 300), (&[206, 304, 416], 0)];
    assert_statuses(|layer| layer, &[(CC, "max-age=300")], &cases).await;
    let understood = [(CC, "max-age=300, must-understand")];
    assert_statuses(|layer| layer, &understood, &[(&[200], 300), (&[599], 0)]).await;
}

#[tokio::test]
async fn a_404_can_have_a_short_ttl() {
    let configure: Configure = |layer| layer.ttl(TTL).not_found_ttl(Duration::from_secs(100));
    assert_statuses(configure, &[], &[(&[404], 100), (&[200], 1000), (&[410], 0)]).await;
}

#[tokio::test]
async fn listed_statuses_replace_the_usual_ones() {
    let configure: Configure = |layer| layer.ttl(TTL).statuses([StatusCode::OK, StatusCode::FOUND]);
    assert_statuses(configure, &[], &[(&[200, 302], 1000), (&[301], 0)]).await;
    assert_statuses(configure, &[(CC, "max-age=300")], &[(&[200], 300), (&[301], 0)]).await;
}

#[tokio::test]
async fn a_hit_adds_its_time_in_the_cache_to_age_and_keeps_date() {
    let (site, now) = (Site::new(), date(0));
    let upstream = ("cache-status", "upstream; hit");
    site.answers(200, &[(CC, "max-age=90000"), ("age", "100"), ("date", &now), upstream]);
    site.get(&[]).await;
    for (pause, expected) in [(0, 100), (200, 300), (20_000, 20_300)] {
        site.pass(pause);
        let hit = site.get(&[]).await;
        let age: u64 = hit.header("age").unwrap().parse().unwrap();
        assert!((expected..expected + SLACK).contains(&age), "{age} for {expected}");
        assert_eq!((hit.label(), hit.header("date")), (HIT, Some(&*now)));
        assert_eq!(hit.headers["cache-status"], upstream.1);
    }
}

#[tokio::test]
async fn a_timeout_or_rate_limit_at_the_origin_is_a_failure() {
    for status in [408, 429] {
        let site = Site::with(|layer| layer.ttl(TTL).stale_if_error(TTL));
        site.get(&[]).await;
        site.pass(TTL.as_secs());
        for _ in 0..2 {
            let answer = site.answers(status, &[]).get(&[]).await;
            assert_eq!(
                (answer.text(), answer.label()),
                ("load 1", "fwd=stale; detail=stale-if-error")
            );
        }
    }
}

#[tokio::test]
async fn after_one_clients_429_each_waiter_asks_for_itself_within_the_origin_limit() {
    let site =
        Site::built(tower_levee::Cache::builder("test").max_loads(1), |layer| layer.ttl(TTL));
    let answers = site.answers(429, &[]).herd(&[&[], &[], &[]]).await;
    let bodies: std::collections::HashSet<_> = answers.iter().map(|answer| answer.text()).collect();
    assert_eq!((bodies.len(), site.origin.peak()), (3, 1));
}

#[tokio::test]
async fn a_response_without_a_date_keeps_that_of_its_load() {
    let (site, before) = (Site::new(), std::time::SystemTime::now() - Duration::from_secs(1));
    let loaded = site.answers(200, &[("expires", &date(600))]).get(&[]).await;
    let dated = httpdate::parse_http_date(loaded.header("date").unwrap()).unwrap();
    assert!(dated.duration_since(before).unwrap().as_secs() < SLACK);
    site.pass(200);
    let hit = site.get(&[]).await;
    assert_eq!((hit.label(), hit.header("date")), (HIT, loaded.header("date")));
}
