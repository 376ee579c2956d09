//! Requests while Redis is away, and its return.

use std::collections::BTreeMap;

use levee_testkit::eventually;
use levee_tests::site::{FROM_REDIS, Rig, Site};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, lasting_site, ms, paced};

pub async fn cold() {
    for fault in ["killed", "frozen", "down at start"] {
        let rig = Rig::start().await;
        let build = || Site::new(defaults(&rig).build().expect("valid settings"), &rig.origin);
        let mut sites: [Site; 2] = rig.sites(defaults(&rig)).await;
        take_redis_away(&rig, fault);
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

fn take_redis_away(rig: &Rig, fault: &str) {
    match fault {
        "frozen" => rig.redis.freeze(),
        _ => rig.redis.kill(),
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

/// The origin can load 40 entries a second, so it cannot renew 400 within each memory TTL.
pub async fn warm() {
    const ENTRIES: usize = 400;
    for fault in ["killed", "frozen"] {
        let rig = Rig::start().await;
        let site = lasting_site(&rig, defaults(&rig).max_loads(8)).await;
        for id in 0..ENTRIES {
            site.visit(&format!("/{id}")).await;
        }
        rig.origin.set_delay(ms(200));
        take_redis_away(&rig, fault);
        let answers =
            paced(15_000, ms(2), |_| site.get(&format!("/{}", rand::random_range(0..ENTRIES))))
                .await;

        let failed = answers.iter().filter(|(_, answer)| !answer.status.is_success()).count();
        let run =
            format!("Redis {fault} for 30 s, 400 warm entries, 500 requests/s, 200 ms origin");
        row(format!("{run}: failed requests"), "0", failed);
        row("The same: most loads at once", "at most 8", rig.origin.peak());
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for (took, answer) in &answers {
            by_label.entry(answer.label()).or_default().push(*took);
        }
        for (label, times) in by_label {
            row(format!("The same: latency of `{label}`"), "no wait for a slot", Times::of(times));
        }
    }
}
