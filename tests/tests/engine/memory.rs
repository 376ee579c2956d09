//! The memory tier keeps to its budget, and keeps what is used.

use levee_tests::process::{Fill, Footprint};
use levee_tests::site::{Backend, FROM_MEMORY, LOADED, Site, version};
use tower_levee::Cache;

use crate::CHILD;

const MIB: u64 = 1 << 20;

fn site(capacity: u64, origin: &Backend) -> Site {
    Site::new(Cache::builder("test").memory_capacity(capacity).build().unwrap(), origin)
}

#[track_caller]
fn assert_levels_off(fill: Fill, footprint: Footprint) {
    assert!((fill.capacity / 2..=fill.capacity).contains(&footprint.weight), "{footprint:?}");
    assert!(footprint.peak - footprint.before < 2 * fill.capacity, "{footprint:?}");
}

#[tokio::test]
async fn half_a_gigabyte_through_32_mib_stays_under_96_mib() {
    let fill = Fill { capacity: 32 * MIB, urls: 5000, body: 100_000, buffer: 100_000 };
    let footprint = fill.in_child(CHILD).await;
    assert!(footprint.peak < 96 * MIB, "{footprint:?}");
    assert_levels_off(fill, footprint);
}

#[tokio::test]
async fn distinct_urls_level_off_at_the_budget() {
    let fill = Fill { capacity: 2 * MIB, urls: 6000, body: 1, buffer: 1 };
    assert_levels_off(fill, fill.in_child(CHILD).await);
}

#[tokio::test]
async fn tiny_bodies_do_not_keep_the_buffers_that_they_are_slices_of() {
    let fill = Fill { capacity: 2 * MIB, urls: 2000, body: 10, buffer: 100_000 };
    assert_levels_off(fill, fill.in_child(CHILD).await);
}

#[tokio::test]
async fn a_key_in_use_outlasts_any_number_of_newer_ones() {
    let origin = Backend::default();
    let site = site(MIB, &origin);
    site.get("/hot").await;
    site.get("/idle").await;
    for id in 0..1000 {
        site.get(&format!("/{id}?pad=5000")).await;
        assert_eq!(site.get("/hot").await.label(), FROM_MEMORY);
    }
    assert_eq!(site.get("/999?pad=5000").await.label(), FROM_MEMORY);
    assert_eq!(site.get("/idle").await.label(), LOADED);
}

#[tokio::test]
async fn a_body_over_the_limit_is_served_and_not_stored() {
    let origin = Backend::default();
    let site = site(64 * MIB, &origin);
    for (pad, is_stored) in [(2 * MIB - 1, true), (2 * MIB, false)] {
        let uri = format!("/item?pad={pad}");
        assert_eq!(site.visit(&uri).await.body.len() as u64, pad + 1);
        assert_eq!(site.has(&uri).await, is_stored);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_thread_keeps_a_hot_entry_that_was_invalidated() {
    let origin = Backend::default();
    let site = site(64 * MIB, &origin);
    for _ in 0..20 {
        let current = origin.value();
        let readers = (0..8).map(|_| {
            let site = site.clone();
            tokio::spawn(async move {
                for _ in 0..20 {
                    assert_eq!(version(&site.get("/item?tags=a").await), current);
                }
            })
        });
        futures_util::future::try_join_all(readers).await.unwrap();
        origin.bump();
        site.invalidate_tag("a").await.unwrap();
    }
    assert_eq!(origin.calls(), 20);
}
