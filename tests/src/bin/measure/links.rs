//! A new instance that asks for more than its link to Redis carries.

use std::time::Duration;

use levee_testkit::Proxy;
use levee_tests::site::{LOADED, Rig, Site};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, fill, lasting_site, ms, paced};

const SECONDS: usize = 8;
const SMALL: usize = 500;

/// Requests that are spread evenly over some entries of one size, and [`SMALL`] of 1 KiB.
struct Traffic {
    name: &'static str,
    count: usize,
    size: usize,
    per_second: usize,
    /// Whether Redis has those entries already.
    is_stored: bool,
}

/// Entries of 15 kB are just small enough to share a connection with purges.
const TRAFFIC: [Traffic; 3] = [
    Traffic {
        name: "reads of 1 MiB",
        count: 200,
        size: 1 << 20,
        per_second: 1000,
        is_stored: true,
    },
    Traffic {
        name: "reads of 15 kB",
        count: 30_000,
        size: 15_000,
        per_second: 5000,
        is_stored: true,
    },
    Traffic {
        name: "stores of 15 kB",
        count: 30_000,
        size: 15_000,
        per_second: 5000,
        is_stored: false,
    },
];

pub async fn run() {
    for traffic in &TRAFFIC {
        for (link, rate, latency) in [
            ("1 Gbit/s", 125_000_000, ms(0)),
            ("50 MB/s", 50_000_000, ms(0)),
            ("50 MB/s, 10 ms away", 50_000_000, ms(10)),
        ] {
            let rig = Rig::start().await;
            let proxy = Proxy::start(&rig.redis).await;
            proxy.stop_recording();
            proxy.set_bandwidth(rate);
            proxy.set_latency(latency);
            traffic.send(&rig, &proxy, &format!("{link}, {}", traffic.name)).await;
        }
    }
}

impl Traffic {
    fn uri(&self, id: usize) -> String {
        format!("/{id}?pad={}", if id < SMALL { 1 << 10 } else { self.size })
    }

    async fn send(&self, rig: &Rig, proxy: &Proxy, title: &str) {
        let (other, all) = (lasting_site(rig, defaults(rig)).await, SMALL + self.count);
        // Few at a time, or they would not all fit the budget for bodies and be stored.
        for first in (0..if self.is_stored { all } else { SMALL }).step_by(10) {
            fill(&other, 10, |id| self.uri(first + id)).await;
        }
        let site = lasting_site(rig, defaults(rig).redis(proxy.url())).await;

        let mut rng = StdRng::seed_from_u64(1);
        let interval = Duration::from_secs(1) / self.per_second as u32;
        let reads = paced(SECONDS * self.per_second, interval, |_| {
            let id = rng.random_range(0..all);
            let answer = site.get(&self.uri(id));
            async move { (id < SMALL, answer.await.label() == LOADED) }
        });
        let ((took, reads), ours, theirs) =
            tokio::join!(timed(reads), purges(&site), purges(&other));

        let is_needless =
            |&&(_, (is_small, is_loaded)): &&_| is_loaded && (is_small || self.is_stored);
        let loads = reads.iter().filter(is_needless).count();
        let (reconnects, read) = (site.stats().connections - 1, proxy.bytes_returned() as f64);
        let read = read / took.as_secs_f64() / 1e6;
        let figure =
            format!("{reconnects} reconnects, {loads} needless loads, {read:.0} MB/s read");
        row(title, "0, 0", figure);
        let small = reads.iter().filter(|(_, (is_small, _))| *is_small).map(|(time, _)| *time);
        row(format!("{title}: a small read meanwhile"), "", Times::of(small));
        row(format!("{title}: a purge by that instance"), "< 50 ms", ours);
        row(format!("{title}: a purge that waits for it"), "< 50 ms", theirs);
    }
}

async fn purges(site: &Site) -> Times {
    let purges = paced(10 * SECONDS, ms(100), |number| {
        let site = site.clone();
        async move { site.invalidate_tag(number.to_string()).await.expect("a purge") }
    });
    Times::of(purges.await.into_iter().map(|(time, ())| time))
}
