//! Hot pages beside more cold traffic than the origin can take.

use futures_util::future::join;
use levee_tests::fleet::connected;
use levee_tests::site::{Rig, Site};

use crate::report::{Times, row};
use crate::setup::{defaults, fill, ms, paced};

const HOT_PAGES: usize = 20;
const SECONDS: usize = 15;

/// A load takes 200 ms, so each slot is good for five a second. The first limit is the default. An
/// origin that was quicker when the hot pages were loaded makes their first refresh start late.
pub async fn run() {
    for (max_loads, calm_delay) in [(256, 200), (16, 200), (256, 0), (16, 0)] {
        let rig = Rig::start().await;
        let cache = connected(defaults(&rig).max_loads(max_loads)).await;
        let site = Site::with_layer(cache, &rig.origin, |layer| layer.ttl(ms(2000)));
        rig.origin.set_delay(ms(calm_delay));
        fill(&site, HOT_PAGES, |id| format!("/page/hot-{id}")).await;
        rig.origin.set_delay(ms(200));

        let cold_rate = 3 * 5 * max_loads;
        let interval = ms(1000) / u32::try_from(cold_rate).expect("a small rate");
        let cold = paced(cold_rate * SECONDS, interval, |id| {
            let answer = site.get(&format!("/page/cold-{id}"));
            async { answer.await.status.is_success() }
        });
        let hot = paced(500 * SECONDS, ms(2), |_| {
            site.get(&format!("/page/hot-{}", rand::random_range(0..HOT_PAGES)))
        });
        let (cold, hot) = join(cold, hot).await;

        let hits = hot.iter().filter(|(_, answer)| answer.label().starts_with("hit")).count();
        let failed = hot.iter().filter(|(_, answer)| !answer.status.is_success()).count();
        let served = cold.iter().filter(|(_, succeeded)| *succeeded).count();
        row(
            format!(
                "{cold_rate} cold requests/s at `max_loads({max_loads})`, 200 ms origin \
                 ({calm_delay} ms before them), {HOT_PAGES} hot pages with a TTL of 2 s: \
                 hot reads that hit"
            ),
            "at least 99%",
            format!("{:.2}% of {}", 100.0 * hits as f64 / hot.len() as f64, hot.len()),
        );
        let late =
            hot.iter().skip(3 * 500).filter(|(_, answer)| !answer.label().starts_with("hit"));
        row("The same: hot reads that miss after the first 3 s", "", late.count());
        row("The same: hot reads that fail", "0", failed);
        row("The same: latency of hot reads", "", Times::of(hot.iter().map(|&(took, _)| took)));
        row("The same: cold requests served", "", format!("{served} of {}", cold.len()));
        row("The same: most loads at once", "within the limit", rig.origin.peak());
    }
}
