//! What the engine needs of a shared tier. Each test runs against the simulator's model and against
//! real Redis, as one server and as a cluster, so that the two cannot drift apart.

/// Turns each of these functions into one test for each kind of tier.
macro_rules! on_every_tier {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use levee_tests::checker::Topology;

            use crate::tier::Tier;

            #[tokio::test(start_paused = true)]
            async fn model() {
                super::$case(&Tier::model(1)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn sharded_model() {
                super::$case(&Tier::model(3)).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$case(&Tier::real(Topology::Standalone).await).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$case(&Tier::real(Topology::Cluster).await).await;
            }
        }
    )*};
}

mod bus;
mod client;
mod entries;
mod faults;
mod members;
mod stores;
mod tier;
mod tokens;
