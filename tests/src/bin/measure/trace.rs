//! Recorded traffic on warm instances.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::FutureExt;
use levee_tests::site::{FROM_MEMORY, Rig};

use crate::commands::Commands;
use crate::report::row;
use crate::setup::{defaults, fill, lasting_site, ms, paced};

pub async fn run(path: Option<&str>) {
    let keys = path.map_or_else(zipf, read);
    let distinct = Vec::from_iter(BTreeSet::from_iter(&keys));
    let uri = |key: &u64| format!("/{key}?pad=1023");
    let rig = Rig::start().await;
    let sites =
        [lasting_site(&rig, defaults(&rig)).await, lasting_site(&rig, defaults(&rig)).await];
    for site in &sites {
        fill(site, distinct.len(), |index| uri(distinct[index])).await;
    }

    let warming_loads = rig.origin.calls();
    let reads = paced(keys.len(), ms(2), |number| {
        let answer = sites[number % 2].get(&uri(&keys[number]));
        async {
            // A request that has its answer on its first poll has waited for nothing.
            let mut answer = pin!(answer);
            let (waited, answer) = match answer.as_mut().now_or_never() {
                Some(answer) => (false, answer),
                None => (true, answer.await),
            };
            (waited, answer.label() == FROM_MEMORY)
        }
    });
    let (commands, reads) = Commands::during(&rig.redis, reads).await;

    let waited = reads.iter().filter(|(_, (waited, _))| *waited).count();
    let hits = reads.iter().filter(|(_, (_, from_memory))| *from_memory).count();
    row(
        format!("{} keys on 2 warm instances at 500 requests/s: from memory", distinct.len()),
        "99%",
        format!("{:.2}%: {hits} of {}", 100.0 * hits as f64 / keys.len() as f64, keys.len()),
    );
    row("The same: reads that waited for Redis", "0", waited);
    row("The same: loads", "", rig.origin.calls() - warming_loads);
    row("The same: Redis commands", "", commands);
}

fn read(path: &str) -> Vec<u64> {
    let text = std::fs::read_to_string(path).expect("cannot read the trace");
    text.lines().map(|line| line.parse().expect("a trace has one number a line")).collect()
}

/// A minute of requests for 20,000 keys, each about as often as the inverse of its rank.
fn zipf() -> Vec<u64> {
    (0..30_000).map(|_| 20_000_f64.powf(rand::random()) as u64).collect()
}
