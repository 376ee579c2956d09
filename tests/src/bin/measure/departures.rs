//! What it costs the writers when an instance goes away.

use std::time::Duration;

use levee_testkit::Redis;
use levee_tests::site::{Rig, Site};

use crate::peer::{Peer, counters, increment};
use crate::report::{Times, row};
use crate::setup::{defaults, ms, paced};

/// A write that takes longer than this counts as held up.
const HELD_UP: Duration = Duration::from_millis(100);

pub async fn run() {
    let soon = "at most 300 ms";
    writes_while("shuts down", soon, 8, 300, async |peer| peer.shut_down().await).await;
    writes_while("exits without `shutdown`", soon, 8, 300, async |peer| peer.exit()).await;
    writes_while("is killed", soon, 8, 300, async |peer| peer.signal("KILL").await).await;
    let once = "once, at most 3 s";
    writes_while("is frozen", once, 4, 1600, async |peer| peer.signal("STOP").await).await;
}

/// Each round has a new fleet of four, in which one instance writes every 5 ms.
async fn writes_while(
    what: &str,
    target: &str,
    rounds: u64,
    writes: usize,
    depart: impl AsyncFn(&mut Peer),
) {
    let (mut slowest, mut most_stalls) = (Vec::new(), 0);
    for round in 0..rounds {
        let (rig, database) = (Rig::start().await, Redis::start().await);
        let sites: [Site; 3] = rig.sites(defaults(&rig)).await;
        let writer = counters(&sites[0], database.addr()).await;
        let mut peer = Peer::start(&rig.redis, &database).await;
        let departure = async {
            // The departures fall at each stage between two heartbeats.
            tokio::time::sleep(ms(520 + 500 * round / rounds)).await;
            depart(&mut peer).await;
        };
        let writes = paced(writes, ms(5), |key| increment(&writer, key));
        let times = Vec::from_iter(tokio::join!(writes, departure).0.iter().map(|&(took, _)| took));

        let stalls = times.windows(2).filter(|pair| pair[0] <= HELD_UP && pair[1] > HELD_UP);
        most_stalls = stalls.count().max(most_stalls);
        slowest.extend(times.into_iter().max());
    }
    row(
        format!("The slowest write when one of 4 instances {what}"),
        target,
        format!("{}; at most {most_stalls} stalls over {HELD_UP:?} a round", Times::of(slowest)),
    );
}
