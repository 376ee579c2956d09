//! Redis being absent or frozen fails no request.

use std::time::Duration;

use levee_testkit::{Links, Proxy, Redis, eventually};
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, LOADED, Rig, Site, version};
use tower_levee::CacheBuilder;

fn impatient(rig: &Rig) -> CacheBuilder {
    rig.builder().redis_timeout(Duration::from_millis(250))
}

async fn breaker_opens(site: &Site) {
    eventually("the breaker opens", async || site.health().breaker_open).await;
}

async fn assert_collapses_and_caches(rig: &Rig, site: &Site, uri: &str) {
    let calls = rig.origin.calls();
    assert_eq!(site.herd(uri, 20).await.versions().await, [1]);
    assert_eq!(site.get(uri).await.label(), FROM_MEMORY);
    assert_eq!(rig.origin.calls(), calls + 1);
}

async fn sharing_resumes(rig: &Rig, site: &Site) {
    let (other, mut round) = (rig.site().await, 0);
    eventually("entries are shared", async || {
        round += 1;
        site.visit(&format!("/shared/{round}")).await;
        other.visit(&format!("/shared/{round}")).await.label() == FROM_REDIS
    })
    .await;
}

#[tokio::test]
async fn requests_go_on_while_redis_is_killed() {
    let rig = Rig::start().await;
    let site = rig.site_from(impatient(&rig)).await;
    rig.redis.kill();
    assert_collapses_and_caches(&rig, &site, "/at-once").await;
    breaker_opens(&site).await;
    assert_collapses_and_caches(&rig, &site, "/later").await;
    rig.redis.restart().await;
    sharing_resumes(&rig, &site).await;
}

#[tokio::test]
async fn requests_go_on_while_redis_is_frozen() {
    let rig = Rig::start().await;
    let site = rig.site_from(impatient(&rig)).await;
    rig.redis.freeze();
    assert_eq!(site.herd("/at-once", 20).await.versions().await, [1]);
    breaker_opens(&site).await;
    assert_collapses_and_caches(&rig, &site, "/later").await;
    rig.redis.thaw();
    sharing_resumes(&rig, &site).await;
}

#[tokio::test]
async fn requests_go_on_while_redis_is_down_at_start() {
    let rig = Rig::around(Redis::builder().reserve());
    let site = Site::new(impatient(&rig).build().unwrap(), &rig.origin);
    assert_collapses_and_caches(&rig, &site, "/item").await;
    rig.redis.restart().await;
    sharing_resumes(&rig, &site).await;
}

#[tokio::test]
async fn requests_go_on_while_redis_is_frozen_at_start() {
    let rig = Rig::start().await;
    rig.redis.freeze();
    let site = Site::new(impatient(&rig).build().unwrap(), &rig.origin);
    assert_collapses_and_caches(&rig, &site, "/item").await;
    rig.redis.thaw();
    sharing_resumes(&rig, &site).await;
}

#[tokio::test]
async fn after_one_failure_a_request_asks_redis_no_more() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    rig.redis.command(&["ACL", "SETUSER", "default", "-mget"]).await;
    assert_eq!(site.visit("/item").await.label(), LOADED);
    assert_eq!(proxy.count(|command| command.mentions("levee:test:e1")), 1);
}

#[tokio::test]
async fn with_the_breaker_open_a_request_waits_for_no_timer_or_socket() {
    let rig = Rig::start().await;
    let site = rig.site_from(impatient(&rig)).await;
    rig.redis.freeze();
    breaker_opens(&site).await;
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    assert_eq!(site.visit("/item").await.label(), LOADED);
    assert!(site.invalidate_tag("a").await.is_err());
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn a_probe_that_hangs_or_is_cut_is_followed_by_one_that_closes_the_breaker() {
    for fault in [Proxy::black_hole, Proxy::cut] {
        let rig = Rig::start().await;
        let (site, proxy) = rig.proxied(impatient(&rig)).await;
        let probe = proxy.hold_reply(|command| command.is("INFO"));
        proxy.cut(Links::All);
        probe.reached().await;
        assert!(site.health().breaker_open);
        fault(&proxy, Links::All);
        sharing_resumes(&rig, &site).await;
    }
}

#[tokio::test]
async fn waiters_on_a_lease_load_for_themselves_when_redis_dies() {
    let rig = Rig::start().await;
    let [holder, waiter] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_next(1);
    let leading = holder.herd("/item", 5).await;
    load.reached().await;
    let waiting = waiter.herd("/item", 5).await;
    rig.redis.kill();
    assert_eq!(waiting.versions().await, [1]);
    load.release();
    assert_eq!(leading.versions().await, [1]);
    assert_eq!(rig.origin.calls(), 2);
}

#[tokio::test]
async fn without_redis_a_hot_key_reloads_in_the_background_once_per_memory_ttl() {
    let rig = Rig::start().await;
    let site = rig.site_from(rig.builder().memory_ttl(Duration::from_secs(12))).await;
    site.visit("/item").await;
    rig.redis.kill();
    breaker_opens(&site).await;
    for second in 1..=100 {
        rig.advance(1);
        rig.origin.set_value(second);
        let answer = site.visit("/item").await;
        assert_eq!(answer.label(), FROM_MEMORY);
        assert!(second - version(&answer) <= 12);
    }
    assert!((9..=14).contains(&rig.origin.calls()), "{}", rig.origin.calls());
}

#[tokio::test]
async fn a_lease_is_released_over_the_next_connection() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder().lease(Duration::from_secs(3600))).await;
    let load = rig.origin.hold_next(1);
    let leader = site.herd("/item", 1).await;
    load.reached().await;
    proxy.cut(Links::All);
    eventually("the instance is back", async || site.stats().connections > 1).await;
    load.release();
    assert_eq!(leader.versions().await, [1]);
    site.settled().await;
    assert_eq!(rig.keys('l').await, [""; 0]);
}
