//! Herds on a cold key.

use std::time::Instant;

use futures_util::future::join_all;
use levee_testkit::Redis;
use levee_tests::process::{Child, Job};
use levee_tests::site::{Herd, Rig, Site};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, ms, this_program};

pub async fn slow_origin() {
    let rig = Rig::start().await;
    let sites: [Site; 4] = rig.sites(defaults(&rig)).await;
    rig.origin.set_delay(ms(7000));
    let (took, _) =
        timed(async { Herd::across(&sites, "/item", 250).await.versions().await }).await;
    row(
        "Loads for 1,000 requests on 4 instances, 7 s origin",
        "1",
        format!("{}; all answered in {took:.2?}", rig.origin.calls()),
    );
}

pub async fn killed_leader() {
    let (mut times, mut most_successors) = (Vec::new(), 0);
    // The kills fall at each stage of the lease's renewal.
    for lead in [50, 150, 250, 350, 450, 510] {
        let redis = Redis::start().await;
        let start = async |origin| {
            let job = Job::Herd { redis: redis.url(), redis_timeout: None, origin };
            Child::ready(&job, this_program()).await
        };
        let mut leader = [start(ms(60_000)).await];
        let mut others = join_all([ms(100); 3].map(&start)).await;
        leader[0].go().await;
        Child::first_to_load(&mut leader).await;
        join_all(others.iter_mut().map(Child::go)).await;
        tokio::time::sleep(ms(lead)).await;

        drop(leader);
        times.push(timed(Child::first_to_load(&mut others)).await.0);
        let lines = join_all(others.iter_mut().map(Child::line)).await;
        let successors = 1 + lines.iter().filter(|line| *line == "load").count();
        most_successors = successors.max(most_successors);
    }
    row(
        "From killing the leader's process to its successor's load",
        "1 successor within 2 s",
        format!("at most {most_successors}; {}", Times::of(times)),
    );
}

pub async fn waiter_lag() {
    let rig = Rig::start().await;
    let sites: [Site; 2] = rig.sites(defaults(&rig)).await;
    rig.origin.set_delay(ms(20));
    let mut lags = Vec::new();
    for id in 0..300 {
        let [first, second] = sites.each_ref().map(|site| {
            let answer = site.get(&format!("/{id}?pad=1023"));
            tokio::spawn(async {
                answer.await;
                Instant::now()
            })
        });
        let (first, second) = (first.await.unwrap(), second.await.unwrap());
        lags.push(first.max(second) - first.min(second));
    }
    row("Lag of a waiter on another instance", "median under 3 ms", Times::of(lags));
}
