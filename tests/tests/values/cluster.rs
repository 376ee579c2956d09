//! A cluster gives the same results as one server.

use levee_testkit::Cluster;
use levee_tests::fleet::{MINUTE, instances, patient};
use tower_levee::Cache;

use crate::{absent, batches, many_tags};

/// They share a cluster, which is slow to start.
#[tokio::test]
async fn batches_and_many_tags_work_across_shards() {
    let cluster = Cluster::start().await;
    // On a busy machine, a thousand stores can hold up a heartbeat for longer than the default.
    let builder = patient(cluster.url()).memory_ttl(MINUTE);
    let caches: [Cache; 3] = instances(3, builder).await.try_into().unwrap();
    let clear = async || caches[0].clear().await.unwrap();

    batches::load_cold_keys(&caches).await;
    for node in cluster.nodes() {
        assert!(!node.keys("levee:test:e*").await.is_empty());
    }
    clear().await;
    batches::overlap_nine_batches(&caches).await;
    clear().await;
    batches::purge_during_the_query(&caches).await;
    clear().await;
    absent::remember_absent_keys(&caches).await;
    clear().await;
    many_tags::tag_a_value(&caches, 1000).await;
    many_tags::make_a_page_of_a_thousand_keys(&caches).await;
    assert!(caches.iter().all(|cache| cache.stats().redis_errors == 0));
}
