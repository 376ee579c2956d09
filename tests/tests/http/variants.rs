//! `Vary` and content codings.

use levee_testkit::Redis;

use crate::site::{HIT, Lines, REDIS_HIT, STORED, Site, TTL};

fn trusting() -> Site {
    Site::with(|layer| layer.ttl(TTL).trust_vary())
}

#[tokio::test]
async fn vary_decides_which_requests_match() {
    let cases: &[(&str, Lines<'_>, Lines<'_>, bool)] = &[
        ("x-a", &[("x-a", "1"), ("x-b", "1")], &[("x-a", "1"), ("x-b", "2")], true),
        ("x-a", &[("cookie", "a=1")], &[("cookie", "a=2")], true),
        ("x-a", &[("x-a", "1,2")], &[("x-a", " 1 , 2")], true),
        ("x-a", &[("x-a", "1, 2")], &[("x-a", "1"), ("x-a", "2")], true),
        (
            "accept-language",
            &[("accept-language", "en, DE")],
            &[("accept-language", "EN,de")],
            true,
        ),
        ("x-a", &[("x-a", "1")], &[("x-a", "2")], false),
        ("x-a", &[("x-a", "a")], &[("x-a", "A")], false),
        ("x-a", &[("x-a", "\"1,2\"")], &[("x-a", "\"1, 2\"")], false),
        ("x-a", &[("x-a", "")], &[], false),
        ("x-a", &[], &[("x-a", "1")], false),
        (" X-B ,, X-A", &[("x-a", "1")], &[("x-a", "2")], false),
        ("x-a, x-b", &[("x-a", "1")], &[("x-b", "1")], false),
        ("cookie", &[("cookie", "a=1")], &[("cookie", "a=2")], false),
    ];
    for (vary, first, second, shared) in cases {
        let site = trusting();
        site.answers(200, &[("vary", "x-other"), ("vary", vary)]);
        assert_eq!(site.shares(("/", first), ("/", second)).await, *shared, "{first:?} {second:?}");
        for request in [first, second] {
            assert_eq!(site.get(request).await.label(), HIT, "{request:?}");
        }
    }
}

#[tokio::test]
async fn two_variants_asked_for_at_once_take_two_loads() {
    let site = Site::new();
    let (phone, desktop): (Lines<'_>, Lines<'_>) =
        (&[("user-agent", "phone")], &[("user-agent", "pc")]);
    site.answers(200, &[("vary", "user-agent")]);
    let answers = site.herd(&[phone, desktop, phone, desktop]).await;
    let bodies: Vec<_> = answers.iter().map(|answer| answer.text()).collect();
    assert_eq!(bodies, ["load 1", "load 2", "load 1", "load 2"]);
    assert_eq!(answers[2].label(), "fwd=miss; collapsed");
}

#[tokio::test]
async fn another_instance_finds_each_variant_until_the_path_is_invalidated() {
    let redis = Redis::start().await;
    let [first, second] = Site::pair(&redis, |layer| layer.ttl(TTL)).await;
    first.answers(200, &[("vary", "user-agent")]);
    for agent in ["a", "b"] {
        first.get(&[("user-agent", agent)]).await;
    }
    let answer = second.get(&[("user-agent", "b")]).await;
    assert_eq!((answer.label(), answer.text()), (REDIS_HIT, "load 2"));

    second.cache.invalidate_path("/").await.unwrap();
    for agent in ["a", "b"] {
        assert_eq!(second.get(&[("user-agent", agent)]).await.label(), STORED);
    }
}

#[tokio::test]
async fn a_url_has_at_most_32_variants() {
    let site = trusting();
    site.answers(200, &[("vary", "x-a")]);
    for expected in [STORED, HIT] {
        for n in 0..40 {
            let label = if n < 32 { expected } else { "fwd=bypass; detail=too-many-variants" };
            assert_eq!(site.get(&[("x-a", &n.to_string())]).await.label(), label, "{n}");
        }
    }
}

#[tokio::test]
async fn a_compressed_entry_suits_all_who_can_decode_it_even_without_vary() {
    for (accepted, shared) in [
        (Some("gzip, deflate, br, zstd"), true),
        (Some("br;q=1.0, GZIP;q=0.5"), true),
        (Some("x-gzip"), true),
        (Some("*"), true),
        (Some("br"), false),
        (Some("gzip;q=0, *"), false),
        (Some("gzip; Q=0.000"), false),
        (Some(""), false),
        (None, false),
    ] {
        let site = Site::new();
        site.answers(200, &[("content-encoding", "gzip")]);
        let first = [("accept-encoding", "gzip, deflate, br")];
        let second = accepted.map(|accepted| ("accept-encoding", accepted));
        assert_eq!(
            site.shares(("/", &first), ("/", second.as_slice())).await,
            shared,
            "{accepted:?}"
        );
    }
}

#[tokio::test]
async fn a_plain_entry_does_not_keep_a_browser_from_a_compressed_one() {
    let site = Site::new();
    site.answers(200, &[("vary", "accept-encoding")]).get(&[]).await;
    site.answers(200, &[("vary", "accept-encoding"), ("content-encoding", "br")]);
    for (browser, label) in [
        ("gzip, deflate, br, zstd", STORED),
        ("gzip, deflate, br, zstd", HIT),
        ("zstd,br,deflate,gzip", HIT),
        ("gzip, deflate, br", HIT),
    ] {
        let answer = site.get(&[("accept-encoding", browser)]).await;
        assert_eq!(
            (answer.header("content-encoding"), answer.label()),
            (Some("br"), label),
            "{browser}"
        );
    }
    assert_eq!(site.get(&[]).await.text(), "load 1");
    site.answers(200, &[("content-encoding", "gzip")]);
    for label in [STORED, HIT] {
        let answer = site.get(&[("accept-encoding", "gzip, deflate")]).await;
        assert_eq!((answer.header("content-encoding"), answer.label()), (Some("gzip"), label));
    }
}
