//! Tags with very many entries.

use std::time::Duration;

use levee_tests::site::{Rig, Site};

use crate::report::{Times, mib, row, timed};
use crate::setup::{defaults, fill, ms, used_memory};

/// Entries under one path, so that the tag's purge leaves no token of a path behind.
async fn fill_tag(site: &Site, count: usize) {
    fill(site, count, |id| format!("/item?tags=a&{id}")).await;
}

async fn number(rig: &Rig, command: &[&str]) -> i64 {
    rig.redis.command(command).await.int()
}

async fn wait_until(limit: Duration, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(ms(50)).await;
        }
    };
    timed(tokio::time::timeout(limit, waiting)).await.0
}

async fn watch_commands(rig: &Rig) {
    rig.redis.command(&["CONFIG", "SET", "slowlog-log-slower-than", "200"]).await;
    rig.redis.command(&["CONFIG", "SET", "slowlog-max-len", "100000"]).await;
    rig.redis.command(&["SLOWLOG", "RESET"]).await;
}

async fn slowest_command(rig: &Rig) -> String {
    let log = rig.redis.command(&["SLOWLOG", "GET", "100000"]).await;
    // The log keeps arguments, which would count as memory that was not freed.
    rig.redis.command(&["SLOWLOG", "RESET"]).await;
    let times = log.list().iter().map(|line| line.list()[2].int().unsigned_abs());
    match Vec::from_iter(times.map(Duration::from_micros)) {
        times if times.is_empty() => "none over 200µs".to_owned(),
        times => format!("{} over 200µs", Times::of(times)),
    }
}

pub async fn purge() {
    let rig = Rig::start().await;
    let site = rig.site_from(defaults(&rig)).await;
    rig.origin.set_cache_control("max-age=3600");
    let purge = async || {
        // Each purge finds the instance and Redis equally idle.
        tokio::time::sleep(ms(100)).await;
        let (took, purged) = timed(site.invalidate_tag("a")).await;
        purged.expect("Redis is up");
        took
    };
    let mut small = Vec::new();
    for _ in 0..21 {
        fill_tag(&site, 10).await;
        small.push(purge().await);
    }

    let empty = used_memory(&rig).await;
    fill_tag(&site, 1_000_000).await;
    let entries = number(&rig, &["ZCARD", &rig.key('s').await]).await;
    let full = used_memory(&rig).await;
    watch_commands(&rig).await;
    let large = purge().await;
    let swept = wait_until(ms(300_000), async || number(&rig, &["DBSIZE"]).await < 10).await;
    let slowest = slowest_command(&rig).await;
    // Redis shrinks its tables in the background.
    wait_until(ms(10_000), async || used_memory(&rig).await < 2 * empty).await;

    row(
        format!("Purging a tag of {entries} entries, against one of 10"),
        "within 2x",
        format!("{large:.2?} against {}", Times::of(small)),
    );
    row("The same: Redis commands in the purge and its sweep", "none over 5 ms", slowest);
    let [empty, full, after] = [empty, full, used_memory(&rig).await].map(mib);
    row(
        "The same: Redis memory when empty, full and swept",
        "freed",
        format!("{empty}, {full}, {after}; the sweep took {swept:.1?}"),
    );
}

pub async fn expiry() {
    let rig = Rig::start().await;
    let site = rig.site_from(defaults(&rig)).await;
    site.visit("/lasting?tags=a").await;
    let set = rig.key('s').await;
    rig.origin.set_cache_control("max-age=20");
    fill_tag(&site, 100_000).await;
    let most = number(&rig, &["ZCARD", &set]).await;
    rig.origin.set_cache_control("max-age=3600");
    site.visit("/also-lasting?tags=a").await;

    tokio::time::sleep(ms(22_000)).await;
    watch_commands(&rig).await;
    site.visit("/next?tags=a").await;
    let took = wait_until(ms(30_000), async || number(&rig, &["ZCARD", &set]).await <= 3).await;
    row(
        "A tag's set after 100,000 of its entries expire and one is stored",
        "shrinks",
        format!("{most} to {} members in {took:.2?}", number(&rig, &["ZCARD", &set]).await),
    );
    row("The same: Redis commands", "none over 5 ms", slowest_command(&rig).await);
}
