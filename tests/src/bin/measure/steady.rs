//! Steady traffic on one key with a short life.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use levee_tests::fleet::instances;
use levee_tests::site::Rig;
use levee_tests::web::get;
use tower_levee::HttpCacheLayer;

use crate::report::{Times, row};
use crate::setup::{defaults, ms, paced};

const TTL: Duration = Duration::from_secs(2);

pub async fn run() {
    for origin in [ms(100), ms(5)] {
        with_origin(origin).await;
    }
}

async fn with_origin(delay: Duration) {
    // A body is the index of the time at which its load ended.
    let loads = Arc::new(Mutex::new(Vec::new()));
    let log = loads.clone();
    let handler = axum::routing::get(async move || {
        tokio::time::sleep(delay).await;
        let mut loads = log.lock().unwrap();
        loads.push(Instant::now());
        (loads.len() - 1).to_string()
    });
    let rig = Rig::start().await;
    let app = |cache| {
        let layer = HttpCacheLayer::new(&cache).ttl(TTL);
        Router::new().route("/", handler.clone()).layer(layer).with_state(())
    };
    let apps: Vec<_> = instances(3, defaults(&rig)).await.into_iter().map(app).collect();
    for app in &apps {
        get(app, "/", &[]).await;
    }

    let answers = paced(6000, Duration::from_secs(1) / 300, |number| {
        let answer = get(&apps[number % 3], "/", &[]);
        async { (Instant::now(), answer.await) }
    })
    .await;

    let loads = loads.lock().unwrap();
    let waited = answers.iter().filter(|(_, (_, it))| it.label() != "hit; detail=memory").count();
    let ages = answers.iter().map(|(_, (asked, answer))| {
        *asked - loads[answer.text().parse::<usize>().expect("an index")]
    });
    let gaps = Times::of(loads.windows(2).map(|pair| pair[1] - pair[0]));
    let run = format!("TTL 2 s, {delay:?} origin, 3 instances at 100 requests/s each for 20 s");
    row(format!("{run}: requests not answered from memory"), "0", waited);
    row("The same: oldest data served", "under 2 s", format!("{:.2?}", ages.max().unwrap()));
    row(
        "The same: time between loads",
        "one refresh a life, so over 0.9 s",
        format!("{:.2?} to {:.2?}", gaps.percentile(0), gaps.percentile(100)),
    );
}
