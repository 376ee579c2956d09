//! Redis fails while traffic runs and the consistency checker watches.
//!
//! With `--nocapture`, each test prints how soon the fleet shared loads again.

use std::time::Duration;

use levee_testkit::Links;
use levee_tests::checker::Topology::{Cluster, ReplicatedCluster, Sentinel, Standalone};
use levee_tests::checker::{Checker, Deployment, Fault, Topology};

const SEED: u64 = 1;
const PAUSE: Duration = Duration::from_millis(80);

async fn survives(topology: Topology, faults: &[Fault]) {
    let deployment = Deployment::start(topology).await;
    let mut checker = Checker::start(&deployment, SEED, PAUSE).await;
    checker.await_operations(200).await;
    for &fault in faults {
        let recovery = checker.inflict(fault).await;
        println!("{topology:?}: sharing resumed {recovery:.2?} after {fault:?}");
        checker.await_operations(200).await;
    }
    let report = checker.finish();
    assert!(report.violations.is_empty(), "{report}");
    assert!(report.total(|stats| stats.total.redis_hits) > 0, "{report}");
}

macro_rules! scenarios {
    ($($name:ident: $topology:expr, $faults:expr;)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            survives($topology, &$faults).await;
        }
    )*};
}

scenarios! {
    one_server_stays_consistent_under_network_faults_and_lost_metadata: Standalone, Fault::LIGHT;
    a_cluster_stays_consistent_under_network_faults_and_lost_metadata: Cluster, Fault::LIGHT;
    a_server_is_killed_and_starts_empty: Standalone, [Fault::Kill];
    a_server_freezes_and_thaws: Standalone, [Fault::Freeze];
    one_server_loses_its_keys_and_scripts: Standalone, [Fault::FlushAll, Fault::FlushScripts];
    a_cluster_loses_its_keys_and_scripts: Cluster, [Fault::FlushAll, Fault::FlushScripts];
    a_server_runs_out_of_memory: Standalone, [Fault::OutOfMemory];
    a_cluster_runs_out_of_memory: Cluster, [Fault::OutOfMemory];
    round_trips_take_200_ms: Standalone, [Fault::Latency];
    connections_fall_into_a_black_hole: Standalone, [Fault::BlackHole(Links::All)];
    sentinel_replaces_a_killed_primary: Sentinel, [Fault::Kill];
    sentinel_replaces_a_frozen_primary: Sentinel, [Fault::Freeze];
    sentinel_promotes_a_replica_that_missed_purges: Sentinel, [Fault::Failover];
    a_cluster_replaces_a_killed_primary: ReplicatedCluster, [Fault::Kill];
    a_cluster_replaces_a_frozen_primary: ReplicatedCluster, [Fault::Freeze];
    a_cluster_swaps_a_primary_and_its_replica: ReplicatedCluster, [Fault::Failover];
    a_cluster_is_resharded: Cluster, [Fault::Reshard];
}
