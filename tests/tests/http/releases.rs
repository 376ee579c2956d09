//! Builds of a program, and releases of this crate, that share one Redis.

use levee_testkit::{Redis, within};
use levee_tests::fleet::{MINUTE, patient};
use sha2::{Digest, Sha256};
use tower_levee::{Cache, CacheBuilder};

use crate::site::{Configure, REDIS_HIT, STORED, Site, TTL};

async fn start(builder: CacheBuilder, configure: Configure) -> Site {
    let site = Site::built(builder, |layer| configure(layer.ttl(TTL)));
    within("it connects", site.cache.ready()).await;
    site
}

#[tokio::test]
async fn releases_keep_their_entries_apart_and_purges_reach_them_all() {
    let redis = Redis::start().await;
    let of = |release: &str| start(patient(redis.url()).release(release), |layer| layer);
    let sites = [start(patient(redis.url()), |layer| layer).await, of("1").await, of("2").await];
    for site in &sites {
        assert_eq!(site.get(&[]).await.label(), STORED);
    }
    let again = of("1").await;
    assert_eq!(again.get(&[]).await.label(), REDIS_HIT);

    sites[1].cache.set("price", MINUTE, 7).await.unwrap();
    assert_eq!(again.cache.get::<i32>("price").await.as_deref(), Some(&7));
    assert!(sites[2].cache.get::<i32>("price").await.is_none());

    sites[2].cache.invalidate_path("/").await.unwrap();
    for site in &sites {
        assert_eq!(site.get(&[]).await.text(), "load 2");
    }
}

#[test]
fn an_empty_release_is_refused() {
    assert_eq!(Cache::builder("test").release(" ").build().unwrap_err().setting(), "release");
}

#[tokio::test]
async fn a_key_is_that_of_the_first_release_unless_its_entry_could_show_a_removed_input() {
    let name: String =
        Sha256::digest(b"0\x00\x01/")[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let entry = format!("levee:test:e1:{{{name}}}");
    let cases: [(Configure, _); 5] = [
        (|layer| layer, true),
        (|layer| layer.ignore_header("x-a").cache_if(|_| true).per_caller(|_| None::<u8>), true),
        (|layer| layer.ignore_cookie("_ga"), false),
        (|layer| layer.ignore_query_param("utm_*"), false),
        (|layer| layer.cache_if(|_| true).cache_if(|_| true), false),
    ];
    let redis = Redis::start().await;
    for (row, (configure, is_same)) in cases.into_iter().enumerate() {
        redis.command(&["DEL", &entry]).await;
        start(patient(redis.url()), configure).await.get(&[]).await;
        assert_eq!(!redis.command(&["GET", &entry]).await.is_nil(), is_same, "row {row}");
    }
}
