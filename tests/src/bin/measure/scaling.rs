//! Nothing grows faster than its work.

use std::time::Duration;

use levee_tests::site::{Rig, Site};

use crate::report::{row, timed};
use crate::setup::{defaults, fill};

/// Runs `work` at `size` and at ten times that, each on a new instance and Redis.
async fn compare(what: &str, size: usize, work: impl AsyncFn(&Site, usize)) {
    let mut each = [Duration::ZERO; 2];
    for (each, size) in each.iter_mut().zip([size, 10 * size]) {
        let rig = Rig::start().await;
        let site = rig.site_from(defaults(&rig)).await;
        *each = timed(work(&site, size)).await.0 / u32::try_from(size).expect("a small size");
    }
    let [small, large] = each;
    row(
        format!("Time per {what}, at {size} and at {}", 10 * size),
        "about the same",
        format!("{small:.1?} and {large:.1?}: {:.2}x", large.div_duration_f64(small)),
    );
}

pub async fn run() {
    compare("key stored", 5000, async |site, keys| {
        fill(site, keys, |id| format!("/{id}?tags=shared,{id}")).await;
    })
    .await;
    compare("tag on each of 1,000 entries", 12, async |site, tags| {
        let tags = Vec::from_iter((0..tags).map(|tag| tag.to_string())).join(",");
        for id in 0..1000 {
            site.visit(&format!("/{id}?tags={tags}")).await;
        }
    })
    .await;
    compare("tag in one purge", 9000, async |site, tags| {
        site.invalidate_tags((0..tags).map(|tag| tag.to_string())).await.expect("Redis is up");
    })
    .await;
}
