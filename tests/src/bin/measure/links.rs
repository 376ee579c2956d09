//! A new instance that asks for more than its link to Redis carries.

use std::time::Duration;

use levee_tests::site::{LOADED, Rig, Site};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, fill, lasting_site, ms, paced};

const LARGE: usize = 200;
const SMALL: usize = 500;
const READS: usize = 8000;

pub async fn run() {
    let rig = Rig::start().await;
    let other = lasting_site(&rig, defaults(&rig)).await;
    // Few at a time, or they would not all fit the budget for bodies and be stored.
    for first in (0..LARGE + SMALL).step_by(10) {
        fill(&other, 10, |id| uri(first + id)).await;
    }
    for (link, rate, latency) in [
        ("1 Gbit/s", 125_000_000, ms(0)),
        ("50 MB/s", 50_000_000, ms(0)),
        ("50 MB/s, 10 ms away", 50_000_000, ms(10)),
    ] {
        let proxy = levee_testkit::Proxy::start(&rig.redis).await;
        proxy.stop_recording();
        proxy.set_bandwidth(rate);
        proxy.set_latency(latency);
        let site = lasting_site(&rig, defaults(&rig).redis(proxy.url())).await;

        let mut rng = StdRng::seed_from_u64(1);
        let reads = paced(READS, ms(1), |_| {
            let id = rng.random_range(0..LARGE + SMALL);
            let answer = site.get(&uri(id));
            async move { (id >= LARGE, answer.await.label() == LOADED) }
        });
        let ((took, reads), ours, theirs) =
            tokio::join!(timed(reads), purges(&site), purges(&other));

        let loads = reads.iter().filter(|(_, (_, is_loaded))| *is_loaded).count();
        let (reconnects, used) = (site.stats().connections - 1, proxy.bytes_returned() as f64);
        let used = used / took.as_secs_f64() / 1e6;
        let figure = format!("{reconnects} reconnects, {loads} loads, {used:.0} MB/s");
        row(format!("{link}: 1,000 reads a second of 1 MiB and 1 KiB"), "0, 0", figure);
        let small = reads.iter().filter(|(_, (is_small, _))| *is_small).map(|(time, _)| *time);
        row(format!("{link}: a small read meanwhile"), "", Times::of(small));
        row(format!("{link}: a purge by that instance"), "< 50 ms", ours);
        row(format!("{link}: a purge that waits for it"), "< 50 ms", theirs);
        // An instance that only vanished would hold up the next purges.
        site.shutdown(ms(1000)).await.expect("no purge is queued");
    }
}

fn uri(id: usize) -> String {
    format!("/{id}?pad={}", if id < LARGE { 1 << 20 } else { 1 << 10 })
}

async fn purges(site: &Site) -> Times {
    let interval = Duration::from_millis(100);
    let purges = paced(READS / 100, interval, |number| {
        let site = site.clone();
        async move { site.invalidate_tag(number.to_string()).await.expect("a purge") }
    });
    Times::of(purges.await.into_iter().map(|(time, ())| time))
}
