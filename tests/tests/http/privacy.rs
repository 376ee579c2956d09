//! Callers never get each other's responses.

use std::collections::HashSet;

use futures_util::future::join_all;
use http::request::Parts;
use levee_testkit::{Logs, Redis, within};
use levee_tests::web::get;
use tower_levee::CachePolicy;

use crate::site::{HIT, Lines, STORED, Site, TTL, until};

const UNSHAREABLE: &[(Lines<'_>, &str)] = &[
    (&[("cache-control", "private")], "private"),
    (&[("cache-control", "no-store")], "no-store"),
    (&[("set-cookie", "session=1"), ("cache-control", "public, max-age=600")], "set-cookie"),
    (&[("vary", "*")], "vary-star"),
];

#[tokio::test]
async fn twenty_callers_of_an_unshareable_response_load_in_parallel_on_two_instances() {
    for (headers, reason) in UNSHAREABLE {
        let redis = Redis::start().await;
        let sites = Site::pair(&redis, |layer| layer.ttl(TTL)).await;
        let origin = &sites[0].answers(200, headers).origin;
        let (leader, others) = (origin.hold_next(1), origin.hold_all());
        let mut answers = Box::pin(join_all((0..20).map(|n| get(&sites[n % 2].app, "/", &[]))));

        until(answers.as_mut(), leader.reached()).await;
        leader.release();
        until(answers.as_mut(), others.reached_by(19)).await;
        others.release();

        let answers = within("all are answered", answers).await;
        assert_eq!(answers.iter().map(|answer| answer.text()).collect::<HashSet<_>>().len(), 20);
        assert_eq!(answers[0].label(), format!("fwd=miss; detail={reason}"));
    }
}

#[tokio::test]
async fn no_spelling_gets_an_unshareable_response_stored() {
    let spellings: &[Lines<'_>] = &[
        &[("cache-control", "max-age=600, PRIVATE")],
        &[("cache-control", "max-age=600 ,\tNo-Store ")],
        &[("cache-control", "max-age=600; private")],
        &[("cache-control", "public"), ("cache-control", "private")],
        &[("cache-control", "private=\"x-user\", max-age=600")],
        &[("cache-control", "note=\"a, b\", private")],
        &[("cache-control", "max-age=600, note=\"open, private")],
        &[("cache-control", "max-age=600 private")],
        &[("cache-control", "private no-store")],
        &[("cache-control", "no-store, must-understand, max-age=600")],
        &[("cache-control", "private"), ("cdn-cache-control", "max-age=600")],
        &[("cache-control", "max-age=600"), ("cdn-cache-control", "private")],
        &[("cache-control", "max-age=600"), ("cdn-cache-control", "private, max-age=soon")],
        &[("cache-control", "no-cache=\"set-cookie\""), ("set-cookie", "a=b")],
        &[("set-cookie2", "a=b")],
        &[("vary", "accept"), ("vary", "origin, *")],
    ];
    for headers in spellings {
        assert!(
            !Site::new().answers(200, headers).shares(("/", &[]), ("/", &[])).await,
            "{headers:?}"
        );
    }
}

#[tokio::test]
async fn a_declared_ttl_does_not_lift_a_ban() {
    for (headers, _) in UNSHAREABLE {
        let site = Site::new();
        site.answers(200, headers).declares(TTL.into());
        assert!(!site.shares(("/", &[]), ("/", &[])).await, "{headers:?}");
    }
    let site = Site::new();
    site.answers(200, &[("cache-control", "max-age=600")]).declares(CachePolicy::new().no_store());
    assert_eq!(site.get(&[]).await.label(), "fwd=miss; detail=no-store");
}

#[tokio::test]
async fn no_header_that_names_a_caller_lets_another_have_the_response() {
    for name in [
        "authorization",
        "cookie",
        "proxy-authorization",
        "x-api-key",
        "never-heard-of-it",
        "x-forwarded-user",
        "x-forwarded-client-cert",
        "cf-access-jwt-assertion",
        "x-amzn-oidc-identity",
        "x-goog-authenticated-user-id",
        "x-ms-client-principal",
        "sec-websocket-protocol",
    ] {
        let site = Site::new();
        site.answers(200, &[("cache-control", "public, max-age=600")]);
        let first = site.get(&[(name, "id=a")]).await;
        assert_ne!(site.get(&[(name, "id=b")]).await.body, first.body, "{name}");
        assert_ne!(site.get(&[(name, "id=A")]).await.body, first.body, "{name}");
        let anonymous = site.get(&[]).await;
        assert_ne!(anonymous.body, first.body, "{name}");
        assert_ne!(site.get(&[(name, "id=c")]).await.body, anonymous.body, "{name}");
    }
}

#[tokio::test]
async fn credentials_bypass_and_say_so() {
    let site = Site::new();
    for name in ["authorization", "cookie"] {
        assert_eq!(site.get(&[(name, "a=1")]).await.label(), format!("fwd=bypass; detail={name}"));
        assert_eq!(site.saw(name).unwrap(), "a=1");
        assert_eq!(site.cache.stats().total.reasons[name], 1);
    }
}

#[tokio::test]
async fn only_a_request_whose_cookies_are_all_ignored_uses_the_cache() {
    let site = Site::with(|layer| layer.ttl(TTL).ignore_cookie("theme").ignore_cookie("_ga*"));
    site.get(&[]).await;
    let cases: &[(Lines<'_>, bool)] = &[
        (&[("cookie", "theme=dark")], true),
        (&[("cookie", " _ga_X1=2 ;theme=dark; ")], true),
        (&[("cookie", "theme=dark"), ("cookie", "_ga=1")], true),
        (&[("cookie", "theme=dark; session=1")], false),
        (&[("cookie", "theme=dark"), ("cookie", "session=1")], false),
        (&[("cookie", "theme=\"a; session=1\"")], false),
        (&[("cookie", "Theme=dark")], false),
        (&[("cookie", "themes=dark")], false),
    ];
    for (headers, hits) in cases {
        assert_eq!(site.get(headers).await.label() == HIT, *hits, "{headers:?}");
    }
}

fn token(request: &Parts) -> Option<Vec<u8>> {
    Some(request.headers.get("authorization")?.as_bytes().to_vec())
}

#[tokio::test]
async fn per_caller_keeps_entries_for_each_and_leaves_the_unnamed_as_they_were() {
    let site = Site::with(|layer| layer.ttl(TTL).per_caller(token));
    for label in [STORED, HIT] {
        let callers: [Lines<'_>; 3] = [&[("authorization", "a")], &[("authorization", "b")], &[]];
        for (n, caller) in (1..).zip(callers) {
            let answer = site.get(caller).await;
            assert_eq!((answer.label(), answer.text()), (label, &*format!("load {n}")));
        }
    }
    assert_eq!(site.get(&[("cookie", "session=1")]).await.label(), "fwd=bypass; detail=cookie");
}

#[tokio::test]
async fn a_shared_route_has_one_entry_for_all_that_other_layers_do_not_take() {
    let mut site = Site::with(|layer| layer.ttl(TTL).shared());
    assert!(site.shares(("/", &[("authorization", "a")]), ("/", &[("cookie", "b=1")])).await);
    assert_eq!(site.get(&[]).await.label(), HIT);

    site.app = site.uncached().layer(crate::site::layer(&site.cache));
    assert_eq!(site.get(&[]).await.label(), STORED);
}

#[tokio::test]
async fn with_trust_vary_authorization_shares_only_what_allows_it() {
    let (caller, anonymous): (Lines<'_>, Lines<'_>) = (&[("authorization", "a")], &[]);
    for (directives, shared) in [
        ("max-age=600", false),
        ("max-age=600, public", true),
        ("s-maxage=600", true),
        ("max-age=600, must-revalidate", true),
    ] {
        for (first, second) in [(caller, anonymous), (anonymous, caller)] {
            let site = Site::with(|layer| layer.trust_vary());
            site.answers(200, &[("cache-control", directives)]);
            assert_eq!(site.shares(("/", first), ("/", second)).await, shared, "{directives}");
        }
    }
}

#[tokio::test]
async fn a_failure_is_shared_with_its_waiters_unless_it_is_personal() {
    let cases: [(Lines<'_>, _); 2] =
        [(&[], (500, "load 1")), (&[("set-cookie", "a=1")], (502, ""))];
    for (headers, expected) in cases {
        let site = Site::new();
        let answers = site.answers(500, headers).herd(&[&[], &[]]).await;
        assert_eq!((answers[0].status.as_u16(), answers[0].text()), (500, "load 1"));
        assert_eq!((answers[1].status.as_u16(), answers[1].text()), expected);
        assert_eq!(answers[1].label(), "fwd=miss; collapsed; detail=failed");
        assert_eq!(answers[1].header("set-cookie"), None);
        assert_eq!(site.get(&[]).await.text(), "load 2");
    }
}

#[tokio::test]
async fn headers_about_one_exchange_are_not_replayed() {
    let once = [
        ("connection", "X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("x-request-id", "1"),
        ("traceparent", "1"),
        ("ratelimit-remaining", "9"),
        ("x-ratelimit-limit", "9"),
        ("authentication-info", "1"),
    ];
    let site = Site::new();
    site.answers(200, &[&once[..], &[("x-kept", "1")]].concat());
    let (first, second) = (site.get(&[]).await, site.get(&[]).await);
    assert_eq!((second.label(), second.header("x-kept")), (HIT, Some("1")));
    for (name, value) in once {
        assert_eq!((first.header(name), second.header(name)), (Some(value), None));
    }
}

#[tokio::test]
async fn request_headers_reach_neither_redis_nor_the_log() {
    let (redis, logs) = (Redis::start().await, Logs::capture());
    let [site, _] = Site::pair(&redis, |layer| layer.ttl(TTL).per_caller(token)).await;
    site.answers(200, &[("vary", "cookie, authorization")]);
    let secrets = ["authorization", "cookie", "x-api-key"].map(|name| (name, "s3cret"));
    assert_eq!(site.ask("GET", "/?token=s3cret", &secrets).await.label(), STORED);

    let search = "local n = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do
            local value = redis.call('TYPE', key).ok == 'string' and redis.call('GET', key) or ''
            if (key .. value):find(ARGV[1], 1, true) then n = n + 1 end
        end
        return tostring(n)";
    assert_eq!(redis.command(&["EVAL", search, "0", "load 1"]).await.text(), "1");
    assert_eq!(redis.command(&["EVAL", search, "0", "s3cret"]).await.text(), "0");
    assert_eq!(logs.count("s3cret"), 0, "{}", logs.text());
}

#[test]
#[should_panic = "`cookie` identifies callers"]
fn credentials_cannot_be_ignored_as_headers() {
    Site::with(|layer| layer.ignore_header("Cookie"));
}

#[tokio::test]
async fn a_ban_that_is_meant_for_another_proxy_holds() {
    for (name, value, is_banned) in [
        ("surrogate-control", "no-store", true),
        ("surrogate-control", "content=\"ESI/1.0\" , No-Store;edge", true),
        ("surrogate-control", "max-age=0", true),
        ("x-accel-expires", " 0", true),
        ("edge-control", "bypass-cache", true),
        ("cloudflare-cdn-cache-control", "private", true),
        ("surrogate-control", "max-age=300+600", false),
        ("x-accel-expires", "60", false),
        ("edge-control", "!no-store", false),
    ] {
        let label = if is_banned { "fwd=miss; detail=no-store" } else { STORED };
        let answer = Site::new().answers(200, &[(name, value)]).get(&[]).await;
        assert_eq!(answer.label(), label, "{name}: {value}");
    }
}

#[tokio::test]
async fn a_zero_lifetime_for_another_proxy_is_a_ban_in_its_own_spelling() {
    for (name, value, is_stored) in [
        ("surrogate-control", "max-age=0+60", false),
        ("surrogate-control", "max-age=60+0", true),
        ("edge-control", "cache-maxage=0s", false),
        ("edge-control", "max-age=0m", false),
        ("edge-control", "!no-store, cache-maxage=10m", true),
    ] {
        let site = Site::new();
        site.answers(200, &[(name, value)]).get(&[]).await;
        assert_eq!(site.has("/").await, is_stored, "{name}: {value}");
    }
}
