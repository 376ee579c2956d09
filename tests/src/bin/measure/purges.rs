//! How fast purges spread, and what a stream of them costs.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{Rig, Site, version};
use tower::{Layer, Service, service_fn};
use tower_levee::{Cache, HttpCacheLayer};

use crate::report::{Times, row, timed};
use crate::setup::{defaults, ms, paced};

const TAGGED: &str = "/item?tags=a";

pub async fn propagation() {
    let rig = Rig::start().await;
    let [purger, others @ ..]: [Site; 4] = rig.sites(defaults(&rig)).await;
    let (mut calls, mut lags, mut old_values) = (Vec::new(), Vec::new(), 0);
    for _ in 0..2000 {
        for site in others.iter().chain([&purger]) {
            site.visit(TAGGED).await;
        }
        let (new, began) = (rig.origin.bump(), Instant::now());
        calls.push(timed(purger.invalidate_tag("a")).await.0);
        for other in &others {
            // A request that cannot be answered on its first poll has missed in memory.
            while other.send("HEAD", TAGGED, &[]).now_or_never().is_some()
                && began.elapsed() < ms(5000)
            {
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
        }
        lags.push(began.elapsed());
        old_values += usize::from(version(&purger.visit(TAGGED).await) != new);
    }
    row("Old values from the purging instance, in 2,000 purges", "0", old_values);
    row("The time that a purge takes to return", "", Times::of(calls));
    row("From a purge's start until 3 other instances stop", "p99 under 5 ms", Times::of(lags));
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
