//! What entries cost in each tier.

use levee_tests::process::Fill;
use levee_tests::site::Rig;

use crate::report::{mib, row};
use crate::setup::{defaults, fill, this_program, used_memory};

pub async fn memory() {
    for (what, urls, body, buffer) in [
        ("500 MB in bodies of 100 kB", 5000, 100_000, 100_000),
        ("500 MB in bodies of 2 MB", 250, 2_000_000, 2_000_000),
        ("500 MB in bodies of 1 kB", 500_000, 1000, 1000),
        ("1,000,000 URLs with bodies of 1 byte", 1_000_000, 1, 1),
        ("100,000 bodies of 10 bytes sliced from 100 kB", 100_000, 10, 100_000),
    ] {
        let used = Fill { capacity: 32 << 20, urls, body, buffer }.in_child(this_program()).await;
        row(
            format!("Peak RSS with a 32 MiB cache: {what}"),
            "under 96 MiB",
            format!("{}, of which {} at the start", mib(used.peak), mib(used.before)),
        );
    }
    for body in [1, 1024] {
        let fill = Fill { capacity: 1 << 30, urls: 100_000, body, buffer: body };
        let used = fill.in_child(this_program()).await;
        let (resident, weight) =
            ((used.peak - used.before) / used.entries, used.weight / used.entries);
        row(
            format!("Bytes per entry in memory, {body}-byte body"),
            "its weight, and a share of the hot indexes",
            format!("{resident} resident, weighed as {weight}"),
        );
    }
}

pub async fn redis() {
    const COUNT: usize = 20_000;
    for (what, query) in [
        ("1-byte body", ""),
        ("1024-byte body", "pad=1023"),
        ("1024-byte body and a shared tag", "pad=1023&tags=a"),
    ] {
        let rig = Rig::start().await;
        let site = rig.site_from(defaults(&rig)).await;
        let before = used_memory(&rig).await;
        fill(&site, COUNT, |id| format!("/{id}?{query}")).await;
        let each = (used_memory(&rig).await - before) / rig.keys('e').await.len() as u64;
        row(format!("Bytes per entry in Redis with its path's token, {what}"), "", each);
    }
}
