//! The table, and the figures in it.

use std::fmt::Display;
use std::time::{Duration, Instant};

pub fn header() {
    println!("| Measure | Target | Figure |\n|---|---|---|");
}

pub fn row(measure: impl Display, target: &str, figure: impl Display) {
    println!("| {measure} | {target} | {figure} |");
}

pub fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let began = Instant::now();
    let output = work.await;
    (began.elapsed(), output)
}

/// Durations in rising order.
pub struct Times(Vec<Duration>);

impl Times {
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort_unstable();
        Self(times)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() - 1) * percent / 100]
    }

    pub fn median(&self) -> Duration {
        self.percentile(50)
    }
}

impl Display for Times {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [median, p99, most] = [50, 99, 100].map(|percent| self.percentile(percent));
        write!(f, "median {median:.2?}, p99 {p99:.2?}, max {most:.2?} of {}", self.0.len())
    }
}
