//! How long purges take, and what a stream of them costs.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::Body;
use futures_util::future::join_all;
use http::{Request, Response};
use levee_testkit::{Connection, Proxy, eventually};
use levee_tests::fleet::{MINUTE, connected, instances};
use levee_tests::site::{Rig, Site};
use tower::{Layer, Service, service_fn};
use tower_levee::{Cache, HttpCacheLayer};

use crate::commands::Commands;
use crate::report::{Times, row, timed};
use crate::setup::{defaults, ms, paced};

const TAGGED: &str = "/item?tags=a";

pub async fn latency() {
    latency_at(None, 2000).await;
    latency_at(Some(ms(4)), 200).await;
}

/// With a `distance`, a proxy adds that to each round trip.
async fn latency_at(distance: Option<Duration>, rounds: usize) {
    let rig = Rig::start().await;
    let proxy = Proxy::start(&rig.redis).await;
    proxy.stop_recording();
    proxy.set_latency(distance.unwrap_or_default());
    let address = if distance.is_some() { proxy.addr() } else { rig.redis.addr() };
    let sites: [Site; 4] = rig.sites(defaults(&rig).redis(format!("redis://{address}"))).await;
    let purgers = [Cache::clone(&sites[0]), sites[0].without_waiting()];
    let mut bare = Connection::open(address).await;

    let (mut pings, mut purges) = (Vec::new(), [Vec::new(), Vec::new()]);
    for _ in 0..rounds {
        for (purger, times) in purgers.iter().zip(&mut purges) {
            join_all(sites.iter().map(|site| site.visit(TAGGED))).await;
            pings.push(timed(bare.command(&["PING"])).await.0);
            let (took, purged) = timed(purger.invalidate_tag("a")).await;
            purged.expect("Redis is up");
            times.push(took);
        }
    }
    let [waiting, not_waiting] = purges.map(Times::of);
    let place = if distance.is_some() { "behind a slow proxy" } else { "on loopback" };
    row(format!("A purge on 4 instances, Redis {place}"), "a round trip over the next", waiting);
    row("The same: without waiting", "", not_waiting);
    row("The same: a round trip", "", Times::of(pings));
}

pub async fn large_fleet() {
    for waits in [true, false] {
        let rig = Rig::start().await;
        let caches = instances(40, defaults(&rig)).await;
        // An instance learns the size of its fleet from a heartbeat.
        let knows_all = |cache: &Cache| cache.health().members.len() == caches.len();
        eventually("the fleet has met", async || caches.iter().all(knows_all)).await;

        let purges = paced(10_000, Duration::from_micros(500), |number| {
            let cache = &caches[number % caches.len()];
            let cache = if waits { cache.clone() } else { cache.without_waiting() };
            async move { cache.invalidate_tag(number.to_string()).await }
        });
        let (commands, purges) = Commands::during(&rig.redis, purges).await;
        let failed = purges.iter().filter(|(_, purged)| purged.is_err()).count();
        let times = Times::of(purges.iter().map(|&(took, _)| took));
        let how = if waits { "" } else { ", without waiting" };
        row(format!("Redis commands for 2,000 purges/s on 40 instances{how}"), "", commands);
        row("The same: latency", "", format!("{times}; {failed} failed"));
    }
}

pub async fn unrelated() {
    let rig = Rig::start().await;
    let (reader, purger) = (connected(defaults(&rig)).await, connected(defaults(&rig)).await);
    let (mut quiet, mut purged) = (Vec::new(), Vec::new());
    for round in 0..15 {
        let hits = || {
            let reader = reader.clone();
            tokio::task::spawn_blocking(move || time_hits(&reader))
        };
        quiet.push(hits().await.unwrap());
        let purges = paced(400, ms(1), |number| {
            let purger = purger.clone();
            async move { purger.invalidate_tag(format!("{round}:{number}")).await }
        });
        purged.push(tokio::join!(hits(), purges).0.unwrap());
    }
    let (quiet, purged) = (Times::of(quiet).median(), Times::of(purged).median());
    let slowdown = (purged.div_duration_f64(quiet) - 1.0) * 100.0;
    row(
        "Memory hits on 1,000 keys under 1,000 unrelated purges/s",
        "under 10% slower",
        format!("{slowdown:+.1}%: {quiet:.2?} to {purged:.2?} for 1,000 hits"),
    );
}

/// The mean time of one hit on each of 1,000 tagged keys, over 400 ms, with no router around it.
fn time_hits(cache: &Cache) -> Duration {
    let origin = service_fn(async |_: Request<Body>| {
        let response = Response::builder().header("cache-tag", "a, b");
        Ok::<_, Infallible>(response.body(Body::from(vec![b'x'; 1024])).unwrap())
    });
    let mut service = HttpCacheLayer::new(cache).ttl(10 * MINUTE).layer(origin);
    let uris: Vec<http::Uri> = (0..1000).map(|id| format!("/{id}").parse().unwrap()).collect();
    let mut pass = || {
        tokio::runtime::Handle::current().block_on(async {
            for uri in &uris {
                let request = Request::get(uri.clone()).body(Body::empty()).unwrap();
                std::hint::black_box(service.call(request).await.unwrap());
            }
        });
    };
    pass();
    let (began, mut passes) = (Instant::now(), 0);
    while began.elapsed() < ms(400) {
        pass();
        passes += 1;
    }
    began.elapsed() / passes
}

pub async fn constant() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(defaults(&rig)).await;
    rig.origin.set_delay(ms(100));
    let purges = paced(600, ms(10), |_| {
        let site = sites[0].clone();
        async move { site.invalidate_tag("a").await }
    });
    let (_, answers) = tokio::join!(purges, paced(1000, ms(5), |id| sites[id % 3].get(TAGGED)));
    let failed = answers.iter().filter(|(_, answer)| !answer.status.is_success()).count();
    row(
        "Latency on 3 instances with the tag purged every 10 ms, 100 ms origin",
        "no request starves",
        format!("{}; {failed} failed", Times::of(answers.iter().map(|&(took, _)| took))),
    );
}
