//! A purge holds although Redis is away, full or forgetful.

use levee_testkit::{Links, Proxy, eventually};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{Rig, Site, version};

use crate::{TAGGED, follows, is_purge};

async fn cut_off(site: &Site, proxy: &Proxy) {
    proxy.refuse();
    proxy.cut(Links::All);
    eventually("the breaker opens", async || site.health().breaker_open).await;
}

async fn reconnected(site: &Site) {
    let is_back = async || site.stats().connections > 1 && site.health().is_healthy();
    eventually("the instance is back", is_back).await;
}

#[tokio::test]
async fn a_purge_while_redis_is_away_is_reported_and_replayed_before_any_read() {
    let rig = Rig::start().await;
    let other = rig.site_from(rig.builder().memory_ttl(MINUTE)).await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit(TAGGED).await;
    other.visit(TAGGED).await;
    cut_off(&site, &proxy).await;

    rig.origin.bump();
    let error = site.invalidate_tag("a").await.unwrap_err();
    assert!(error.is_queued() && error.to_string().contains("queued"));
    assert_eq!(site.health().queued_invalidations, 1);
    assert_eq!(version(&site.visit(TAGGED).await), 2);

    let replay = proxy.hold_command(is_purge);
    proxy.reset_record();
    proxy.accept();
    replay.reached().await;
    assert_eq!(version(&site.visit(TAGGED).await), 2);
    assert_eq!(proxy.count(|command| command.mentions("levee:test:e1")), 0);
    replay.release();

    reconnected(&site).await;
    assert!(!rig.site().await.has(TAGGED).await);
    assert_eq!(version(&site.visit(TAGGED).await), 2);
    follows(&other, TAGGED, 2).await;
}

#[tokio::test]
async fn a_purge_that_is_lost_on_its_way_is_sent_again() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit(TAGGED).await;
    let sent = proxy.hold_command(is_purge);
    let (purged, ()) = tokio::join!(site.invalidate_tag("a"), async {
        sent.reached().await;
        proxy.cut(Links::All);
    });
    purged.unwrap();
    reconnected(&site).await;
    assert!(!rig.site().await.has(TAGGED).await);
}

#[tokio::test]
async fn a_purge_that_redis_refuses_keeps_its_instance_from_reading() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    site.visit(TAGGED).await;
    rig.redis.command(&["ACL", "SETUSER", "default", "-unlink"]).await;
    rig.origin.bump();
    assert!(site.invalidate_tag("a").await.unwrap_err().is_queued());
    assert_eq!(version(&site.visit(TAGGED).await), 2);

    rig.redis.command(&["ACL", "SETUSER", "default", "+unlink"]).await;
    eventually("the queue empties", async || site.health().is_healthy()).await;
    assert_eq!(version(&rig.site().await.get(TAGGED).await), 2);
}

#[tokio::test]
async fn a_queue_that_overflows_clears_the_namespace() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit("/unrelated").await;
    cut_off(&site, &proxy).await;
    site.invalidate_tags((0..100_000).map(|tag| tag.to_string())).await.unwrap_err();
    assert_eq!(site.health().queued_invalidations, 100_000);
    site.invalidate_tag("one more").await.unwrap_err();
    assert_eq!(site.health().queued_invalidations, 1);

    proxy.accept();
    reconnected(&site).await;
    assert!(!rig.site().await.has("/unrelated").await);
}

#[tokio::test]
async fn a_purge_holds_after_a_restart_from_an_older_snapshot() {
    let rig = Rig::start().await;
    let [purger, other] = rig.sites(rig.builder()).await;
    purger.visit(TAGGED).await;
    rig.redis.command(&["SAVE"]).await;
    rig.origin.bump();
    purger.invalidate_tag("a").await.unwrap();
    rig.redis.restart().await;

    reconnected(&purger).await;
    assert!(!rig.site().await.has(TAGGED).await);
    reconnected(&other).await;
    assert_eq!(version(&other.get(TAGGED).await), 2);
}

#[tokio::test]
async fn an_instance_that_heard_a_purge_upholds_it_after_its_sender_is_gone() {
    let rig = Rig::start().await;
    let [purger, witness] = rig.sites(rig.builder().memory_ttl(MINUTE)).await;
    witness.visit(TAGGED).await;
    rig.redis.command(&["SAVE"]).await;
    rig.origin.bump();
    purger.invalidate_tag("a").await.unwrap();
    purger.shutdown(MINUTE).await.unwrap();
    follows(&witness, TAGGED, 2).await;
    rig.redis.restart().await;

    reconnected(&witness).await;
    assert_eq!(version(&witness.get(TAGGED).await), 2);
}

#[tokio::test]
async fn a_purge_works_when_redis_is_full() {
    let rig = Rig::start().await;
    let [purger, other] = rig.sites(rig.builder().memory_ttl(MINUTE)).await;
    other.visit(TAGGED).await;
    rig.redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(rig.redis.try_command(&["SET", "a", "b"]).await.unwrap_err().starts_with("OOM"));
    rig.origin.bump();
    purger.invalidate_tag("a").await.unwrap();

    assert_eq!(version(&purger.get(TAGGED).await), 2);
    follows(&other, TAGGED, 2).await;
    assert_eq!(other.stats().gaps, 0);
    eventually("the entry is swept", async || rig.keys('e').await.is_empty()).await;
}

#[tokio::test]
async fn a_purge_does_not_wait_for_the_replay_after_a_reconnect() {
    let rig = Rig::start().await;
    let patient = rig.builder().redis_timeout(10 * MINUTE);
    let (site, proxy) = rig.proxied(patient).await;
    cut_off(&site, &proxy).await;
    site.invalidate_tag("a").await.unwrap_err();
    let replay = proxy.hold_command(is_purge);
    proxy.accept();
    replay.reached().await;
    let purged = levee_testkit::within("the purge returns", site.invalidate_tag("b")).await;
    assert!(purged.unwrap_err().is_queued());
    replay.release();
    reconnected(&site).await;
}
