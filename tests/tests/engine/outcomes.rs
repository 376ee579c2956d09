//! Waiters on every instance learn how a load ended.

use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use levee_testkit::{Mode, eventually};
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{
    FROM_MEMORY, FROM_REDIS, Herd, LOADED, Rig, Site, await_waiters, version, without_polling,
};

use crate::stampede::asks_for_lease;

#[tokio::test]
async fn a_stored_load_wakes_every_instance_with_a_message() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_all();
    without_polling(async {
        let herd = Herd::across(&sites, "/item", 5).await;
        await_waiters(&sites).await;
        load.release();
        assert_eq!(herd.versions().await, [1]);
    })
    .await;
}

#[tokio::test]
async fn an_uncacheable_response_releases_every_instances_waiters_in_parallel() {
    for header in
        [("cache-control", "private"), ("cache-control", "no-store"), ("set-cookie", "a=b")]
    {
        let rig = Rig::start().await;
        let sites: [Site; 4] = rig.sites(rig.builder()).await;
        rig.origin.set_head(StatusCode::OK, &[header]);
        let (first, rest) = (rig.origin.hold_next(1), rig.origin.hold_all());
        let herd = without_polling(async {
            let herd = Herd::across(&sites, "/item", 5).await;
            first.reached().await;
            rig.origin.bump();
            await_waiters(&sites).await;
            first.release();
            rest.reached_by(19).await;
            herd
        })
        .await;
        rest.release();
        let firsts = herd.answers().await.into_iter().filter(|answer| version(answer) == 1);
        assert_eq!((firsts.count(), rig.origin.calls()), (1, 20));
    }
}

#[tokio::test]
async fn an_uncacheable_key_skips_the_queue_and_redis_for_a_while() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    rig.origin.set_cache_control("private");
    site.visit("/item").await;
    proxy.reset_record();
    let loads = rig.origin.hold_all();
    let herd = tokio::spawn(join_all([(); 5].map(|()| site.get("/item"))));
    loads.reached_by(5).await;
    loads.release();
    herd.await.unwrap();
    assert_eq!(proxy.count(|command| command.mentions("levee:test:e1")), 0);

    rig.advance(11);
    site.visit("/item").await;
    assert!(proxy.count(asks_for_lease) > 0);
}

#[tokio::test]
async fn a_key_that_becomes_cacheable_is_cached_at_once() {
    let rig = Rig::start().await;
    let [first, second] = rig.sites(rig.builder()).await;
    rig.origin.set_cache_control("private");
    first.visit("/item").await;
    rig.origin.set_cache_control("public");
    assert_eq!(first.visit("/item").await.label(), LOADED);
    assert_eq!(first.visit("/item").await.label(), FROM_MEMORY);
    assert_eq!(second.visit("/item").await.label(), FROM_REDIS);
}

#[tokio::test]
async fn a_failure_is_shared_on_its_instance_and_the_others_load_side_by_side() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder()).await;
    rig.origin.set_mode(Mode::Fail);
    let load = rig.origin.hold_next(1);
    let here = sites[0].herd("/item", 10).await;
    load.reached().await;
    rig.origin.set_mode(Mode::Answer);
    let retries = rig.origin.hold_all();
    let elsewhere = without_polling(async {
        let elsewhere = Herd::across(&sites[1..], "/item", 10).await;
        await_waiters(&sites).await;
        load.release();
        retries.reached_by(2).await;
        elsewhere
    })
    .await;
    retries.release();

    for answer in here.answers().await {
        assert_eq!((answer.status, answer.text()), (StatusCode::INTERNAL_SERVER_ERROR, "it broke"));
    }
    assert_eq!(elsewhere.versions().await, [1]);
    join_all(sites.iter().map(Site::settled)).await;
    assert_eq!(version(&sites[0].get("/item").await), 1);
    assert_eq!(rig.origin.calls(), 3);
}

#[tokio::test]
async fn after_a_load_that_is_not_stored_the_other_instances_load_in_parallel() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder()).await;
    let (first, rest) = (rig.origin.hold_next(1), rig.origin.hold_all());
    let here = sites[0].herd("/item?tags=a", 10).await;
    first.reached().await;
    let elsewhere = without_polling(async {
        let elsewhere = Herd::across(&sites[1..], "/item?tags=a", 10).await;
        await_waiters(&sites).await;
        rig.origin.bump();
        sites[1].invalidate_tag("a").await.unwrap();
        first.release();
        rest.reached_by(2).await;
        elsewhere
    })
    .await;
    rest.release();
    assert_eq!(here.versions().await, [1]);
    assert_eq!(elsewhere.versions().await, [2]);
    assert_eq!(rig.origin.calls(), 3);
}

#[tokio::test]
async fn a_full_redis_fails_no_request_and_memory_still_serves() {
    let rig = Rig::start().await;
    let sites: [Site; 2] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_next(1);
    let herd = Herd::across(&sites, "/item", 10).await;
    load.reached().await;
    rig.redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await;
    load.release();
    assert_eq!(herd.versions().await, [1]);
    for site in &sites {
        assert_eq!(site.visit("/item").await.label(), FROM_MEMORY);
        assert!(site.health().is_healthy());
    }
    assert_eq!(rig.origin.calls(), 2);
    eventually("no lease is left", async || rig.keys('l').await.is_empty()).await;
}

#[tokio::test]
async fn a_reload_that_a_client_forces_replaces_the_entry_in_both_tiers() {
    let rig = Rig::start().await;
    let cache = connected(rig.builder().memory_ttl(Duration::from_secs(30))).await;
    let site = Site::with_layer(cache, &rig.origin, |it| it.ttl(MINUTE).honor_client_no_cache());
    site.visit("/item").await;
    rig.origin.bump();
    assert_eq!(version(&site.send("GET", "/item", &[("cache-control", "no-cache")]).await), 2);
    site.settled().await;
    assert_eq!(version(&site.get("/item").await), 2);
    assert_eq!(version(&rig.site().await.get("/item").await), 2);
    assert_eq!(rig.origin.calls(), 2);
}
