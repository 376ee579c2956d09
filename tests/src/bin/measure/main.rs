//! Measures what is too slow, too large or too dependent on timing for a test, and prints a
//! Markdown table. Instances have the default settings, and Redis runs on loopback.
//!
//! ```text
//! cargo run --release -p levee-tests --bin measure [FILTER [TRACE]]
//! ```
//!
//! Only scenarios whose names contain `FILTER` run. They need a quiet machine. `TRACE` is a file
//! with the number of one key on each line. Without it, the `trace` scenario makes Zipf traffic.

mod bulk;
mod burst;
mod commands;
mod consistency;
mod crawler;
mod departures;
mod footprint;
mod isolated;
mod links;
mod outage;
mod peer;
mod proxy;
mod purges;
mod report;
mod scaling;
mod setup;
mod stampede;
mod steady;
mod streams;
mod trace;
mod waiters;

use std::process::ExitCode;

use futures_util::FutureExt;
use levee_tests::process::Job;

#[tokio::main]
async fn main() -> ExitCode {
    if let Some(job) = Job::of_this_process() {
        job.run().await;
        return ExitCode::SUCCESS;
    }
    if peer::serve_if_peer().await.is_some() {
        return ExitCode::SUCCESS;
    }
    let trace = std::env::args().nth(2);
    let scenarios = [
        ("stampede-slow-origin", stampede::slow_origin().boxed_local()),
        ("stampede-killed-leader", stampede::killed_leader().boxed_local()),
        ("stampede-waiter-lag", stampede::waiter_lag().boxed_local()),
        ("stream-first-byte", streams::first_byte().boxed_local()),
        ("stream-purged", streams::purged().boxed_local()),
        ("stream-huge", streams::huge().boxed_local()),
        ("crawler", crawler::run().boxed_local()),
        ("burst", burst::run().boxed_local()),
        ("waiters", waiters::run().boxed_local()),
        ("steady", steady::run().boxed_local()),
        ("trace", trace::run(trace.as_deref()).boxed_local()),
        ("consistency-saturated", consistency::saturated().boxed_local()),
        ("consistency-frozen", consistency::frozen().boxed_local()),
        ("departures", departures::run().boxed_local()),
        ("outage-cold", outage::cold().boxed_local()),
        ("outage-warm", outage::warm().boxed_local()),
        ("narrow-link", links::run().boxed_local()),
        ("footprint-memory", footprint::memory().boxed_local()),
        ("footprint-proxy", proxy::run().boxed_local()),
        ("footprint-redis", footprint::redis().boxed_local()),
        ("purge-latency", purges::latency().boxed_local()),
        ("purge-large-fleet", purges::large_fleet().boxed_local()),
        ("purge-unrelated", purges::unrelated().boxed_local()),
        ("purge-constant", purges::constant().boxed_local()),
        ("bulk-purge", bulk::purge().boxed_local()),
        ("bulk-expiry", bulk::expiry().boxed_local()),
        ("scaling", scaling::run().boxed_local()),
    ];
    let filter = std::env::args().nth(1).unwrap_or_default();
    let names = scenarios.each_ref().map(|&(name, _)| name);
    if !names.iter().any(|name| name.contains(&filter)) {
        eprintln!("no scenario matches `{filter}`; there are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    if !isolated::is_child() {
        report::header();
    }
    for (_, scenario) in scenarios.into_iter().filter(|(name, _)| name.contains(&filter)) {
        scenario.await;
    }
    ExitCode::SUCCESS
}
