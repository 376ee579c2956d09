//! Requests while Redis is away, and its return.

use levee_testkit::eventually;
use levee_tests::site::{FROM_REDIS, Rig, Site};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, ms, paced};

pub async fn run() {
    for fault in ["killed", "frozen", "down at start"] {
        let rig = Rig::start().await;
        let build = || Site::new(defaults(&rig).build().expect("valid settings"), &rig.origin);
        let mut sites: [Site; 2] = rig.sites(defaults(&rig)).await;
        match fault {
            "frozen" => rig.redis.freeze(),
            _ => rig.redis.kill(),
        }
        if fault == "down at start" {
            sites = [build(), build()];
        }
        during(fault, &sites).await;

        match fault {
            "frozen" => rig.redis.thaw(),
            _ => rig.redis.restart().await,
        }
        let mut id = 0;
        let shared = eventually("sharing resumes", async || {
            id += 1;
            sites[0].visit(&format!("/after/{id}")).await;
            sites[1].visit(&format!("/after/{id}")).await.label() == FROM_REDIS
        });
        let took = timed(shared).await.0;
        row("The same: sharing resumes after its return", "within 5 s", format!("{took:.2?}"));
    }
}

/// Each request is for a new URL, so each would go to Redis.
async fn during(fault: &str, sites: &[Site; 2]) {
    let answers = paced(4000, ms(1), |id| {
        let site = &sites[id % 2];
        let (was_open, answer) = (site.health().breaker_open, site.get(&format!("/{id}")));
        async move { (was_open, answer.await.status.is_success()) }
    })
    .await;
    let failed = answers.iter().filter(|(_, (_, succeeded))| !succeeded).count();
    let all = Times::of(answers.iter().map(|&(took, _)| took));
    let open = Times::of(answers.iter().filter(|(_, (open, _))| *open).map(|&(took, _)| took));
    row(format!("Redis {fault} for 4 s, 1,000 misses/s: failed requests"), "0", failed);
    row("The same: latency", "at most one Redis timeout, 250 ms", all);
    row("The same: latency with the breaker open", "no wait", open);
}
