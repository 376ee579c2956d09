//! A primary that refuses writes, as under `min-replicas-to-write` while its replica is away.

use levee_testkit::{Redis, eventually, server_version};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{connected, patient};
use levee_tests::site::{Backend, FROM_MEMORY, FROM_REDIS, Rig, Site, version};

use crate::page;

async fn require_replicas(redis: &Redis, count: &str) {
    redis.command(&["CONFIG", "SET", "min-replicas-to-write", count]).await;
}

/// Before 7.0, Redis lets scripts write without replicas. On such a server this asserts that the
/// cache is not affected, and returns true.
async fn is_too_old_to_refuse() -> bool {
    let is_too_old = server_version() < (7, 0);
    if is_too_old {
        let redis = Redis::builder().config("min-replicas-to-write 1").start().await;
        crate::assert_works_as_a_fleet(patient(redis.url())).await;
    }
    is_too_old
}

async fn await_refusal(site: &Site) {
    let names_remedy = async || site.health().remedy.is_some_and(|it| it.contains("min-replicas"));
    eventually("health names the remedy", names_remedy).await;
    let health = site.health();
    assert!(!health.is_healthy() && !health.breaker_open, "{health:?}");
}

#[tokio::test]
async fn reads_go_on_while_redis_lacks_the_replicas_to_write() {
    if is_too_old_to_refuse().await {
        return;
    }
    let rig = Rig::start().await;
    let [writer, reader] = rig.sites(rig.builder()).await;
    let uris = [page(0, 0), page(1, 100_000)];
    crate::fill(&writer, &uris).await;
    require_replicas(&rig.redis, "1").await;
    await_refusal(&reader).await;
    let newcomer = rig.site().await;
    await_refusal(&newcomer).await;

    for site in [&reader, &newcomer] {
        for uri in &uris {
            assert_eq!(site.get(uri).await.label(), FROM_REDIS);
            rig.advance(4);
            assert_eq!(site.get(uri).await.label(), FROM_REDIS);
        }
        site.get("/cold").await;
        assert_eq!(site.get("/cold").await.label(), FROM_MEMORY);
    }
    assert_eq!((rig.origin.calls(), reader.stats().connections), (4, 1));

    require_replicas(&rig.redis, "0").await;
    eventually("it is healthy again", async || reader.health().is_healthy()).await;
    assert_eq!((reader.stats().connections, reader.stats().gaps), (1, 0));
}

#[tokio::test]
async fn a_purge_that_is_refused_holds_on_its_instance_whose_other_reads_go_on() {
    if is_too_old_to_refuse().await {
        return;
    }
    for topology in [Topology::Standalone, Topology::Cluster] {
        let (redis, origin) = (Deployment::start(topology).await, Backend::default());
        let site = async || Site::new(connected(patient(redis.url())).await, &origin);
        let (writer, purger) = (site().await, site().await);
        crate::fill(&writer, &[page(0, 0), "/other".into()]).await;
        redis.command(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;

        let new = origin.bump();
        assert!(purger.invalidate_tag("a").await.unwrap_err().is_queued());
        await_refusal(&purger).await;
        assert_eq!(version(&purger.get(&page(0, 0)).await), new);
        assert_eq!(purger.get("/other").await.label(), FROM_REDIS);

        redis.command(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
        let follows = async || version(&writer.get(&page(0, 0)).await) == new;
        eventually("the purge reaches the fleet", follows).await;
    }
}

#[tokio::test]
async fn reads_go_on_while_redis_cannot_save() {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let (redis, origin) = (Deployment::start(topology).await, Backend::default());
        let site = async || Site::new(connected(patient(redis.url())).await, &origin);
        let (writer, reader) = (site().await, site().await);
        crate::fill(&writer, &[page(0, 0), "/other".into()]).await;
        for primary in redis.primaries().await {
            primary.fail_to_save().await;
        }
        let names_remedy =
            async || reader.health().remedy.is_some_and(|it| it.contains("its disk"));
        eventually("health names the remedy", names_remedy).await;

        let new = origin.bump();
        assert!(reader.invalidate_tag("a").await.unwrap_err().is_queued());
        assert_eq!(version(&reader.get(&page(0, 0)).await), new);
        assert_eq!(reader.get("/other").await.label(), FROM_REDIS);
        assert!(reader.health().bus_live && reader.stats().connections == 1);
    }
}

#[tokio::test]
async fn a_snapshot_that_cannot_be_cleared_yet_is_not_read() {
    let rig = Rig::around(Redis::builder().config("min-replicas-to-write 1").start().await);
    require_replicas(&rig.redis, "0").await;
    let first = rig.site().await;
    first.visit(&page(0, 0)).await;
    rig.redis.command(&["SAVE"]).await;
    let new = rig.origin.bump();
    first.invalidate_tag("a").await.unwrap();
    first.shutdown(levee_testkit::PATIENCE).await.unwrap();
    rig.redis.restart().await;

    let site = rig.site().await;
    assert_eq!(version(&site.get(&page(0, 0)).await), new);
    require_replicas(&rig.redis, "0").await;
    assert_eq!(version(&rig.site().await.get(&page(0, 0)).await), new);
}
