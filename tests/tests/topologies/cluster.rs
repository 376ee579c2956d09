//! Slots, shards, large fleets and replicas.

use futures_util::future::join_all;
use levee_testkit::{Cluster, Origin, Sentinel, eventually};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{MINUTE, connected, instances, patient, settle};
use tower_levee::CachePolicy;
use tower_levee::fred::util::redis_keyslot;

use crate::{TAG, read};

#[tokio::test]
async fn entries_spread_over_all_shards_and_each_command_stays_in_one_slot() {
    let (cluster, origin) = (Cluster::start().await, Origin::new());
    let proxy = cluster.proxy().await;
    let cache = connected(patient(proxy.url())).await;
    proxy.reset_record();
    join_all((0..150).map(|n| read(&cache, &format!("{{one}}:{n}"), &origin))).await;
    cache.settle().await;
    for node in cluster.nodes() {
        assert!(node.keys("levee:test:e*").await.len() > 25);
    }

    cache.invalidate_tags([TAG, "a", "b"]).await.unwrap();
    eventually("the sweep ends", async || cluster.keys("levee:test:[ed]*").await.is_empty()).await;
    for command in proxy.commands() {
        let keys = if command.is("MGET") { command.args() } else { command.script_keys() };
        assert!(!command.is_script() || !keys.is_empty(), "{command:?}");
        assert!(
            keys.iter().all(|key| redis_keyslot(key) == redis_keyslot(&keys[0])),
            "{command:?}"
        );
    }
    assert_eq!(cache.stats().redis_errors, 0);
}

#[tokio::test]
async fn braces_in_keys_and_tags_are_plain_text() {
    let (cluster, origin) = (Cluster::start().await, Origin::new());
    let caches = instances(2, patient(cluster.url())).await;
    for text in ["{", "}", "{}", "}{", "{a}", "{a}{b}", "x{{a}}"] {
        let read = async |instance: usize| {
            let (policy, load) =
                (CachePolicy::new().ttl(MINUTE).tags([text, "{z}"]), origin.call());
            *caches[instance].get_or_load(text, policy, || load).await.unwrap()
        };
        let old = read(0).await;
        settle(&caches).await;
        let new = origin.bump();
        assert_eq!(read(1).await, old);
        caches[1].invalidate_tag(text).await.unwrap();
        assert_eq!(read(1).await, new);
    }
    assert!(caches.iter().all(|cache| cache.stats().redis_errors == 0));
}

#[tokio::test]
async fn thirty_two_instances_share_one_load_of_a_cold_key() {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let (redis, origin) = (Deployment::start(topology).await, Origin::new());
        let proxy = redis.proxy().await;
        let caches = instances(32, patient(proxy.url())).await;
        let hold = origin.hold_all();
        let reads = caches.iter().flat_map(|cache| [(); 4].map(|()| read(cache, "cold", &origin)));
        let reads = tokio::spawn(join_all(reads.collect::<Vec<_>>()));
        eventually("each instance has asked for the lease, and most of them again", async || {
            proxy.count(|command| command.mentions("levee:test:l")) >= 96
        })
        .await;
        hold.release();
        assert_eq!(reads.await.unwrap(), [1; 128]);
        assert_eq!(origin.calls(), 1);
    }
}

#[tokio::test]
async fn a_purge_that_a_promoted_replica_missed_holds_although_its_instance_has_left() {
    let (sentinel, origin) = (Sentinel::start().await, Origin::new());
    let caches = instances(2, patient(sentinel.url()).memory_ttl(MINUTE)).await;
    let (leaver, stayer) = (&caches[0], &caches[1]);
    read(stayer, "key", &origin).await;
    settle(&caches).await;
    sentinel.detach_replica().await;
    origin.bump();
    leaver.invalidate_tag(TAG).await.unwrap();
    leaver.shutdown(MINUTE).await.unwrap();
    eventually("the purge is heard", async || stayer.get::<u64>("key").await.is_none()).await;

    assert_eq!(sentinel.replica().await.keys("levee:test:e*").await.len(), 1);
    sentinel.fail_over().await;
    eventually("the instance follows", async || stayer.stats().connections > 1).await;
    let newcomer = connected(patient(sentinel.url())).await;
    assert_eq!(read(&newcomer, "key", &origin).await, 2);
}

#[tokio::test]
async fn a_purge_that_a_shard_lost_in_a_failover_holds() {
    let (cluster, origin) = (Cluster::start_with_replicas().await, Origin::new());
    let cache = connected(patient(cluster.url())).await;
    read(&cache, "key", &origin).await;
    cache.settle().await;
    let token = cluster.keys("levee:test:s:*").await[0].replace(":s:", ":t:");
    let (owner, replica) = (cluster.owner(&token).await, cluster.replica(&token).await);
    // So the counter survives, and only the seal can tell.
    assert_ne!(owner.addr(), cluster.owner("levee:test:bus").await.addr());
    replica.catch_up_with(owner).await;
    replica.detach().await;
    cache.invalidate_tag(TAG).await.unwrap();
    assert_eq!(replica.keys(&token).await.len(), 1);

    origin.bump();
    cluster.kill_owner(&token).await;
    eventually("the instance follows", async || cache.stats().connections > 1).await;
    assert_eq!(read(&connected(patient(cluster.url())).await, "key", &origin).await, 2);
}
