//! Purges that Redis loses are repeated by an instance that heard them. Without such a witness the
//! namespace is cleared.

use levee_testkit::{Cluster, Links, Redis, eventually};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{MINUTE, connected, patient};
use levee_tests::site::{Backend, FROM_MEMORY, FROM_REDIS, LOADED, Rig, Site, version};

use crate::stage::{COUNTER, reconnects};
use crate::{SPARED, TAGGED, on_both_topologies};

on_both_topologies! {
    a_snapshot_brings_nothing_back_although_every_instance_restarts_too,
    data_of_the_first_release_is_not_cleared,
}

/// These tests use no proxy, because a witness must see that the server's own port is closed.
async fn site(url: String, origin: &Backend) -> Site {
    Site::new(connected(patient(url).memory_ttl(10 * MINUTE)).await, origin)
}

/// Stores both pages, takes a snapshot, and purges one page from an instance that then exits.
async fn purge_after_a_snapshot(url: String, origin: &Backend, servers: &[&Redis]) {
    let purger = site(url, origin).await;
    for uri in [TAGGED, SPARED] {
        purger.visit(uri).await;
    }
    for server in servers {
        server.command(&["SAVE"]).await;
    }
    origin.bump();
    purger.invalidate_tag("a").await.unwrap();
    purger.shutdown(MINUTE).await.unwrap();
}

/// An instance that is paused for 200 ms is no witness, and then rightly has the namespace cleared.
/// A busy machine can do that, so `attempt` gets a few tries to say that the spared page is kept.
async fn assert_some_attempt_spares(attempt: impl AsyncFn() -> bool) {
    for _ in 0..5 {
        if attempt().await {
            return;
        }
    }
    panic!("the namespace was cleared each time, although an instance had heard every purge");
}

/// Asserts that the purge holds, and says whether both tiers have kept the other page.
async fn is_only_the_purged_page_lost(witness: &Site, newcomer: &Site) -> bool {
    assert!(!newcomer.has(TAGGED).await && !witness.has(TAGGED).await);
    let labels = (witness.get(SPARED).await, newcomer.get(SPARED).await);
    (labels.0.label(), labels.1.label()) == (FROM_MEMORY, FROM_REDIS)
}

#[tokio::test]
async fn after_a_restart_a_witness_repeats_a_purge_that_it_only_heard() {
    assert_some_attempt_spares(async || {
        let rig = Rig::start().await;
        let witness = site(rig.redis.url(), &rig.origin).await;
        witness.visit(SPARED).await;
        purge_after_a_snapshot(rig.redis.url(), &rig.origin, &[&rig.redis]).await;
        reconnects(&witness, rig.redis.restart()).await;
        is_only_the_purged_page_lost(&witness, &site(rig.redis.url(), &rig.origin).await).await
    })
    .await;
}

#[tokio::test]
async fn after_a_promotion_a_witness_repeats_a_purge_that_the_replica_missed() {
    assert_some_attempt_spares(async || {
        let (redis, origin) = (Deployment::start(Topology::Sentinel).await, Backend::default());
        let Deployment::Sentinel(sentinel) = &redis else { unreachable!() };
        let (witness, purger) =
            tokio::join!(site(redis.url(), &origin), site(redis.url(), &origin));
        for uri in [TAGGED, SPARED] {
            witness.visit(uri).await;
        }
        sentinel.detach_replica().await;
        purger.invalidate_tag("a").await.unwrap();
        purger.shutdown(MINUTE).await.unwrap();
        reconnects(&witness, async { sentinel.primary().await.kill() }).await;
        is_only_the_purged_page_lost(&witness, &site(redis.url(), &origin).await).await
    })
    .await;
}

#[tokio::test]
async fn after_a_failover_on_a_cluster_a_witness_repeats_a_purge_that_the_replica_missed() {
    assert_some_attempt_spares(async || {
        let (cluster, origin) = (Cluster::start_with_replicas().await, Backend::default());
        let (witness, purger) =
            tokio::join!(site(cluster.url(), &origin), site(cluster.url(), &origin));
        witness.visit(TAGGED).await;
        let token = cluster.keys("levee:test:s:*").await[0].replace(":s:", ":t:");
        witness.visit(SPARED).await;
        let (owner, replica) = (cluster.owner(&token).await, cluster.replica(&token).await);
        replica.catch_up_with(owner).await;
        replica.detach().await;
        purger.invalidate_tag("a").await.unwrap();
        purger.shutdown(MINUTE).await.unwrap();
        assert_eq!(replica.keys(&token).await.len(), 1);
        reconnects(&witness, cluster.kill_owner(&token)).await;
        is_only_the_purged_page_lost(&witness, &site(cluster.url(), &origin).await).await
    })
    .await;
}

#[tokio::test]
async fn an_instance_that_was_cut_off_cannot_vouch_for_a_restarted_server() {
    let rig = Rig::start().await;
    let (blind, proxy) = rig.proxied(rig.builder().memory_ttl(10 * MINUTE)).await;
    blind.visit(TAGGED).await;
    proxy.refuse();
    proxy.cut(Links::All);
    purge_after_a_snapshot(rig.redis.url(), &rig.origin, &[&rig.redis]).await;
    rig.redis.restart().await;
    reconnects(&blind, async { proxy.accept() }).await;

    for uri in [TAGGED, SPARED] {
        let answer = blind.get(uri).await;
        assert_eq!((version(&answer), answer.label()), (2, LOADED), "{uri}");
    }
}

async fn a_snapshot_brings_nothing_back_although_every_instance_restarts_too(topology: Topology) {
    let (redis, origin) = (Deployment::start(topology).await, Backend::default());
    let servers = redis.primaries().await;
    purge_after_a_snapshot(redis.url(), &origin, &servers).await;
    for server in &servers {
        server.restart().await;
    }
    let mut entries = 0;
    for server in &servers {
        entries += server.keys("levee:test:e*").await.len();
        let is_serving = async || {
            let state = server.try_command(&["CLUSTER", "INFO"]).await;
            state.map_or(true, |state| state.text().contains("cluster_state:ok"))
        };
        eventually("the server takes commands", is_serving).await;
    }
    assert_eq!(entries, 2, "the snapshot has both pages");

    let first = site(redis.url(), &origin).await;
    let answer = first.visit(TAGGED).await;
    assert_eq!((version(&answer), answer.label()), (2, LOADED));
    // The server has been vouched for since, so the next instance clears nothing.
    assert_eq!(site(redis.url(), &origin).await.get(TAGGED).await.label(), FROM_REDIS);
}

async fn data_of_the_first_release_is_not_cleared(topology: Topology) {
    let (redis, origin) = (Deployment::start(topology).await, Backend::default());
    let writer = site(redis.url(), &origin).await;
    writer.visit(TAGGED).await;
    writer.shutdown(MINUTE).await.unwrap();
    // The first release has no seal, register or log.
    for server in redis.primaries().await {
        let keys = server.keys(&format!("{COUNTER}-*")).await;
        assert!(!keys.is_empty(), "each primary has a seal");
        for key in keys {
            server.command(&["DEL", &key]).await;
        }
    }
    assert_eq!(site(redis.url(), &origin).await.get(TAGGED).await.label(), FROM_REDIS);
}

#[tokio::test]
async fn a_server_that_hides_its_identity_is_cleared_if_its_counter_has_gone_back() {
    let rig = Rig::around(Redis::builder().config("rename-command INFO hidden").start().await);
    let stayer = site(rig.redis.url(), &rig.origin).await;
    purge_after_a_snapshot(rig.redis.url(), &rig.origin, &[&rig.redis]).await;
    reconnects(&stayer, rig.redis.restart()).await;
    assert_eq!(version(&site(rig.redis.url(), &rig.origin).await.get(TAGGED).await), 2);
}
