//! Where an entry's tags come from, and their limits.

use tower_levee::{CachePolicy, MAX_TAG_LEN, MAX_TAGS};

use crate::site::{HIT, STORED, Site, TTL};

#[tokio::test]
async fn tags_from_every_source_add_up() {
    let site = Site::with(|layer| layer.ttl(TTL).tags(|request| [format!("at {}", request.uri)]));
    let headers =
        [("cache-tag", " a ,, b c"), ("cache-tag", "thé"), ("cache-groups", "\"d,e\", f")];
    site.answers(200, &headers).declares(CachePolicy::new().tag("declared")).get(&[]).await;
    for tag in ["a", "b c", "thé", "d,e", "f", "declared", "at /"] {
        site.cache.invalidate_tags(["A", "bc", "de", "/a"]).await.unwrap();
        assert_eq!(site.get(&[]).await.label(), HIT);
        site.cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(site.get(&[]).await.label(), STORED, "{tag}");
    }
}

#[tokio::test]
async fn surrogate_keys_are_tags_and_stay_in_the_response() {
    let site = Site::new();
    site.answers(200, &[("surrogate-key", "a  b"), ("surrogate-key", "c")]).get(&[]).await;
    for tag in ["a", "b", "c"] {
        assert_eq!(site.get(&[]).await.header("surrogate-key"), Some("c"));
        site.cache.invalidate_tag(tag).await.unwrap();
        assert_eq!(site.get(&[]).await.label(), STORED, "{tag}");
    }
}

#[tokio::test]
async fn cache_tag_reaches_clients_only_if_it_is_exposed() {
    let exposing = Site::with(|layer| layer.ttl(TTL).expose_cache_tags());
    for (site, expected) in [(Site::new(), None), (exposing, Some("a"))] {
        site.answers(200, &[("cache-tag", "a")]);
        let mut answers = vec![site.get(&[]).await, site.get(&[]).await];
        answers.extend([site.get(&[("cookie", "a=1")]).await, site.ask("PUT", "/", &[]).await]);
        answers.push(site.answers(404, &[("cache-tag", "a")]).get(&[]).await);
        for answer in answers {
            assert_eq!(answer.header("cache-tag"), expected, "{}", answer.label());
        }
    }
}

#[tokio::test]
async fn a_response_whose_tags_cannot_all_be_kept_is_served_but_not_stored() {
    let many = |count: usize| (0..count).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    for (name, value, stored) in [
        ("cache-tag", many(MAX_TAGS - 1), true),
        ("cache-tag", many(MAX_TAGS), false),
        ("cache-tag", "x".repeat(MAX_TAG_LEN), true),
        ("cache-tag", "x".repeat(MAX_TAG_LEN + 1), false),
        ("cache-groups", "\"open".into(), false),
    ] {
        let site = Site::with(|layer| layer.ttl(TTL).tags(|_| ["one more"]));
        let answer = site.answers(200, &[(name, &value)]).get(&[]).await;
        let label = if stored { STORED } else { "fwd=miss; detail=tags" };
        assert_eq!((answer.text(), answer.label()), ("load 1", label), "{value}");
        assert_eq!(site.has("/").await, stored);
    }
}

#[tokio::test]
async fn a_path_covers_every_host_query_and_spelling_but_no_longer_path() {
    let site = Site::new();
    let covered = ["/caf%C3%A9", "/caf%c3%a9?page=2", "http://other.test/%63af%C3%A9"];
    for uri in covered.into_iter().chain(["/caf%C3%A9/menu"]) {
        site.ask("GET", uri, &[]).await;
    }
    site.cache.invalidate_path("/café").await.unwrap();
    for uri in covered {
        assert!(!site.has(uri).await, "{uri}");
    }
    assert!(site.has("/caf%C3%A9/menu").await);
}

#[tokio::test]
async fn commas_and_spaces_separate_tags_when_they_are_stored_and_purged() {
    for (stored, purged) in [
        ("a b", "a"),
        ("a b", "a b"),
        ("a\tb  c", "c a"),
        ("city:Paris,TX", "city:Paris,TX"),
        ("city:Paris, TX", "TX"),
        ("b", "a,b"),
        (r#""a", "b""#, "b"),
        (r#"product:"42""#, "product:42"),
        ("a", r#""a""#),
    ] {
        let [by_header, by_policy] = [Site::new(), Site::new()];
        by_header.answers(200, &[("cache-tag", stored)]);
        by_policy.declares(CachePolicy::new().tag(stored));
        for site in [by_header, by_policy] {
            assert_eq!(site.get(&[]).await.label(), STORED);
            site.cache.invalidate_tag(purged).await.unwrap();
            assert!(!site.has("/").await, "{stored:?} {purged:?}");
        }
    }
}

#[tokio::test]
async fn every_spelling_of_a_path_purges_every_other() {
    let spellings =
        ["/about", "/about/", "//about", "/a/../about/.", "https://shop.test/about/?a=/b"];
    for (purged, is_write) in spellings.into_iter().flat_map(|path| [(path, false), (path, true)]) {
        let site = Site::new();
        for uri in spellings.into_iter().chain(["/about/us", "/"]) {
            assert_eq!(site.ask("GET", uri, &[]).await.label(), STORED);
        }
        if is_write {
            site.ask("PUT", purged, &[]).await;
        } else {
            site.cache.invalidate_path(purged).await.unwrap();
        }
        for uri in spellings {
            assert!(!site.has(uri).await, "{purged} leaves {uri}");
        }
        assert!(site.has("/about/us").await && site.has("/").await);
    }
}

#[tokio::test]
async fn an_argument_that_cannot_match_is_an_error_that_names_the_cause() {
    let site = Site::new();
    let cache = &site.cache;
    site.ask("GET", "/ab*", &[]).await;
    for (result, cause) in [
        (cache.invalidate_path("about").await, "must begin with `/`"),
        (cache.invalidate_path("shop.test/about").await, "must begin with `/`"),
        (cache.invalidate_path("").await, "must begin with `/`"),
        (cache.invalidate_path("/ab*").await, "is a pattern"),
        (cache.invalidate_path("/{page}").await, "is a pattern"),
        (cache.invalidate_path("/users/:id").await, "is a pattern"),
        (cache.invalidate_path("/users/<id>").await, "is a pattern"),
        (cache.invalidate_tag(" ").await, "is empty"),
        (cache.invalidate_tag(", ").await, "is empty"),
        (cache.expire_tag("").await, "is empty"),
        (cache.invalidate_tags(["a", &"x".repeat(MAX_TAG_LEN + 1)]).await, "longer than 256"),
    ] {
        let error = result.expect_err(cause);
        assert!(error.is_bad_argument() && error.to_string().contains(cause), "{error}");
    }
    assert!(!site.has("/ab*").await, "the text itself is purged all the same");
    cache.invalidate_path("/ab%2A").await.unwrap();
}

#[tokio::test]
async fn a_url_without_its_scheme_purges_both_paths_that_it_can_mean() {
    let site = Site::new();
    for uri in ["/about", "/shop.test/about", "/"] {
        site.ask("GET", uri, &[]).await;
    }
    site.cache.invalidate_path("//shop.test/about").await.unwrap();
    assert!(!site.has("/about").await && !site.has("/shop.test/about").await);
    assert!(site.has("/").await);
}
