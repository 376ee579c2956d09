//! A fleet of real processes.

use std::time::Duration;

use futures_util::future::join_all;
use levee_testkit::{PATIENCE, Redis};
use levee_tests::process::{Child, Job};

use crate::CHILD;

async fn instances(count: usize, redis: &Redis, origin: Duration) -> Vec<Child> {
    let job = Job::Herd { redis: redis.url(), redis_timeout: Some(PATIENCE), origin };
    join_all((0..count).map(|_| Child::ready(&job, CHILD))).await
}

/// A second load would be a line in place of a `done`.
async fn assert_one_load(children: &mut [Child]) {
    let loader = Child::first_to_load(children).await;
    for child in children {
        assert_eq!(child.line().await, format!("done {loader}"));
    }
}

#[tokio::test]
async fn a_thousand_requests_in_four_processes_cost_one_load() {
    let redis = Redis::start().await;
    let mut children = instances(4, &redis, Duration::from_millis(500)).await;
    join_all(children.iter_mut().map(Child::go)).await;
    assert_one_load(&mut children).await;
}

#[tokio::test]
async fn a_killed_leader_has_one_successor() {
    let redis = Redis::start().await;
    let mut leader = instances(1, &redis, PATIENCE).await;
    let mut others = instances(3, &redis, Duration::from_millis(500)).await;
    leader[0].go().await;
    Child::first_to_load(&mut leader).await;
    join_all(others.iter_mut().map(Child::go)).await;
    drop(leader);
    assert_one_load(&mut others).await;
}
