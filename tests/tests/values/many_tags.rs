//! Entries with very many tags, given or inherited.

use axum::{Extension, Router};
use futures_util::FutureExt;
use levee_testkit::Origin;
use levee_tests::fleet::{MINUTE, settle};
use tower_levee::{Cache, CachePolicy, HttpCacheLayer, MAX_TAGS};

use crate::support::{fleet, local, ok, page, part, shown, whole};
use crate::table::{Rows, Table};

fn with_tags(name: &str, count: usize) -> CachePolicy {
    CachePolicy::from(MINUTE).tags((0..count).map(|n| format!("{name}:{n}")))
}

pub async fn tag_a_value(caches: &[Cache; 3], count: usize) {
    let (origin, key) = (Origin::new(), format!("list of {count}"));
    for purged in [0, count - 1, count / 2] {
        for cache in &caches[..2] {
            let list = ok(part(cache, &key, with_tags("item", count), &origin)).await;
            assert_eq!((*list, origin.calls() as u64), (origin.value(), origin.value()));
            settle(caches).await;
        }
        origin.bump();
        caches[2].invalidate_tag(format!("item:{purged}")).await.unwrap();
    }
}

#[tokio::test]
async fn a_list_with_a_tag_for_each_row_is_shared_and_goes_with_any_row() {
    let (_rig, caches) = fleet().await;
    for count in [200, 1000, MAX_TAGS] {
        tag_a_value(&caches, count).await;
    }
}

#[tokio::test]
async fn a_response_can_have_a_thousand_tags() {
    let (_rig, caches) = fleet::<2>().await;
    let list = Router::new().fallback(async || (Extension(with_tags("item", 1000)), "1"));
    let apps = caches.each_ref().map(|cache| list.clone().layer(HttpCacheLayer::new(cache)));
    assert_eq!(shown(&apps[0], &caches).await, (1, false));
    assert_eq!(shown(&apps[1], &caches).await, (1, true));
    caches[0].invalidate_tag("item:999").await.unwrap();
    assert_eq!(shown(&apps[1], &caches).await, (1, false));
}

pub async fn make_a_page_of_a_thousand_keys(caches: &[Cache; 3]) {
    let table = Table::default();
    let apps = caches.each_ref().map(|cache| {
        let (inner, table) = (cache.clone(), table.clone());
        let sum = |rows: Rows| rows.values().map(|row| row.1).sum::<u64>();
        page(cache, move || ok(table.read(&inner, 0..1000)).map(sum))
    });
    assert_eq!(shown(&apps[0], caches).await, (1000, false));
    assert_eq!(shown(&apps[1], caches).await, (1000, true));
    assert_eq!(table.take_queries().len(), 1);

    table.bump();
    caches[2].invalidate_tag("row:999").await.unwrap();
    assert_eq!(shown(&apps[0], caches).await, (1001, false));
    caches[2].invalidate_key("500").await.unwrap();
    assert_eq!(shown(&apps[1], caches).await, (1002, false));
    assert_eq!(shown(&apps[2], caches).await, (1002, true));
    assert_eq!(table.take_queries(), [[999], [500]]);
}

#[tokio::test]
async fn a_page_of_a_thousand_keys_is_shared_and_goes_with_any_of_them() {
    make_a_page_of_a_thousand_keys(&fleet().await.1).await;
}

#[tokio::test]
async fn a_value_with_too_many_tags_is_served_and_not_stored() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    assert_eq!(*ok(part(&cache, "list", with_tags("item", MAX_TAGS + 1), &origin)).await, 1);
    assert!(cache.get::<u64>("list").await.is_none());
    assert_eq!(cache.stats().total.reasons["tags"], 1);
}

#[tokio::test]
async fn what_inherits_too_many_tags_is_served_and_neither_it_nor_its_reader_is_stored() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let parts =
        ["a", "b", "c", "d", "e"].map(|key| part(&cache, key, with_tags(key, 1000), &origin));
    let last = futures_util::future::join_all(parts).map(|mut parts| parts.pop().unwrap());
    let read = whole(&cache, "outer", MINUTE, whole(&cache, "middle", MINUTE, last.boxed()));
    assert_eq!(*ok(read).await, 1);
    for (key, is_stored) in [("outer", false), ("middle", false), ("e", true)] {
        assert_eq!(cache.get::<u64>(key).await.is_some(), is_stored, "{key}");
    }
}
