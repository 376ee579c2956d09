//! Counting what Redis is asked to do.

use std::fmt::Display;
use std::time::{Duration, Instant};

use levee_testkit::{Connection, Redis};

/// What the counting itself sends.
const OWN_COMMANDS: [&str; 3] = ["auth", "config", "echo"];

const END_MARK: &str = "end-of-count";

/// The commands that Redis handled while some work ran.
pub struct Commands {
    /// Those that clients sent. A script is one.
    pub sent: u64,
    /// Those, and the ones that scripts ran.
    pub all: u64,
    pub took: Duration,
}

impl Commands {
    pub async fn during<T>(redis: &Redis, work: impl Future<Output = T>) -> (Self, T) {
        // The statistics do not say which calls came from scripts, but a monitor's lines do.
        let mut monitor = Connection::open(redis.addr()).await;
        monitor.command(&["MONITOR"]).await;
        let sent = tokio::spawn(count_sent(monitor));
        redis.command(&["CONFIG", "RESETSTAT"]).await;

        let began = Instant::now();
        let output = work.await;
        let took = began.elapsed();

        redis.command(&["ECHO", END_MARK]).await;
        let all = count_all(redis.command(&["INFO", "commandstats"]).await.text());
        (Self { sent: sent.await.expect("the monitor panicked"), all, took }, output)
    }
}

async fn count_sent(mut monitor: Connection) -> u64 {
    let mut sent = 0;
    loop {
        let line = monitor.receive().await.expect("Redis is up");
        if line.text().contains(END_MARK) {
            return sent;
        }
        // Otherwise it is `lua`, or the Unix socket of the test kit.
        let client = line.text().split(' ').nth(2).expect("a client");
        sent += u64::from(client.starts_with("127."));
    }
}

fn count_all(statistics: &str) -> u64 {
    statistics
        .lines()
        .filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls="))
        .filter(|(name, _)| !OWN_COMMANDS.iter().any(|own| name.starts_with(own)))
        .filter_map(|(_, figures)| figures.split(',').next()?.parse::<u64>().ok())
        .sum()
}

impl Display for Commands {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [sent, all] = [self.sent, self.all].map(|count| count as f64 / self.took.as_secs_f64());
        write!(f, "{sent:.0}/s sent, {all:.0}/s with those in scripts, over {:.1?}", self.took)
    }
}
