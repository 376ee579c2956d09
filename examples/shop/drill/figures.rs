//! Turns what was observed into figures, for a whole run and for each sample of it.

use std::time::Duration;

use crate::generator::{End, Log, Outcome};

/// What the origin and the machine did over a span of a run.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub from: Duration,
    pub to: Duration,
    pub origin_reads: u64,
    pub origin_peak: u64,
    /// PostgreSQL's CPU time.
    pub postgres: Duration,
    /// The idle time of all cores.
    pub idle: Duration,
}

impl Sample {
    fn join(self, next: &Self) -> Self {
        Self {
            from: self.from,
            to: next.to,
            origin_reads: self.origin_reads + next.origin_reads,
            origin_peak: self.origin_peak.max(next.origin_peak),
            postgres: self.postgres + next.postgres,
            idle: self.idle + next.idle,
        }
    }
}

/// A sample, with the requests that ended during it.
pub struct Figures {
    pub sample: Sample,
    pub reads: u64,
    /// Reads that got their page, stale or not.
    pub answered: u64,
    pub stale: u64,
    pub rejected: u64,
    pub dropped: u64,
    pub writes: u64,
    pub failed_writes: u64,
    /// Over all reads. One that failed counts for the time that it took to fail.
    pub p50: Duration,
    pub p99: Duration,
}

impl Figures {
    fn new(sample: Sample, outcomes: &[Outcome]) -> Self {
        let count = |write, ends: &[End]| {
            let matching = |o: &&Outcome| o.write == write && ends.contains(&o.end);
            outcomes.iter().filter(matching).count() as u64
        };
        let reads = outcomes.iter().filter(|outcome| !outcome.write);
        let mut latencies: Vec<_> = reads.map(|read| read.latency).collect();
        Self {
            sample,
            reads: latencies.len() as u64,
            answered: count(false, &[End::Answered, End::Stale]),
            stale: count(false, &[End::Stale]),
            rejected: count(false, &[End::Rejected]),
            dropped: count(false, &[End::Dropped]),
            writes: (outcomes.len() - latencies.len()) as u64,
            failed_writes: count(true, &[End::Rejected, End::Dropped]),
            p50: percentile(&mut latencies, 50),
            p99: percentile(&mut latencies, 99),
        }
    }

    /// The percentage of reads answered at no cost to the origin. A failed read is not absorbed,
    /// and a background load counts against the cache.
    pub fn absorbed(&self) -> f64 {
        self.percent(self.answered.saturating_sub(self.sample.origin_reads))
    }

    /// The percentage of reads that were rejected or dropped.
    pub fn failed(&self) -> f64 {
        self.percent(self.rejected + self.dropped)
    }

    /// PostgreSQL's CPU use, in percent of one core.
    pub fn postgres_cpu(&self) -> f64 {
        100.0 * self.cores(self.sample.postgres)
    }

    /// PostgreSQL's CPU time for each answered read, in microseconds.
    pub fn postgres_per_read(&self) -> f64 {
        1e6 * self.sample.postgres.as_secs_f64() / self.answered as f64
    }

    /// The percentage of a machine with this many cores that was in use.
    pub fn machine_busy(&self, cores: usize) -> f64 {
        100.0 * (1.0 - self.cores(self.sample.idle) / cores as f64).max(0.0)
    }

    fn cores(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.sample.to - self.sample.from)
    }

    fn percent(&self, reads: u64) -> f64 {
        100.0 * reads as f64 / self.reads.max(1) as f64
    }
}

/// The figures of one scenario.
pub struct Run {
    pub total: Figures,
    pub timeline: Vec<Figures>,
    /// The median and the 99th percentile of how late the generator was.
    pub lateness: [Duration; 2],
}

impl Run {
    /// `tail` covers the wait for the last responses. It counts in the total alone.
    pub fn new(mut log: Log, samples: &[Sample], tail: Sample) -> Self {
        log.outcomes.sort_unstable_by_key(|outcome| outcome.at);
        let before = |time| log.outcomes.partition_point(|outcome| outcome.at < time);
        let during = |s: &Sample| Figures::new(*s, &log.outcomes[before(s.from)..before(s.to)]);
        let whole = samples.iter().chain([&tail]).fold(Sample::default(), Sample::join);
        Self {
            total: Figures::new(whole, &log.outcomes),
            timeline: samples.iter().map(during).collect(),
            lateness: [50, 99].map(|percent| percentile(&mut log.lateness, percent)),
        }
    }
}

/// The exact percentile by nearest rank, or zero if there are no times.
fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    match (times.len() * percent).div_ceil(100) {
        0 => Duration::ZERO,
        rank => *times.select_nth_unstable(rank - 1).1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_reads_are_timed_but_neither_absorbed_nor_answered() {
        let ms = Duration::from_millis;
        // Reads that take 1 to 100 ms, of which the slowest 20 are dropped.
        let read = |n| {
            let end = if n > 80 { End::Dropped } else { End::Answered };
            Outcome { write: false, end, at: ms(n), latency: ms(n) }
        };
        let log = Log { outcomes: (1..=100).rev().map(read).collect(), lateness: Vec::new() };
        let first = Sample { to: ms(51), origin_reads: 10, postgres: ms(8), ..Sample::default() };
        let tail = Sample { from: ms(51), to: ms(200), ..Sample::default() };

        let Run { total, timeline, .. } = Run::new(log, &[first], tail);
        assert_eq!((total.p50, total.p99), (ms(50), ms(99)));
        assert_eq!((total.absorbed(), total.failed()), (70.0, 20.0));
        assert_eq!((total.postgres_cpu(), total.postgres_per_read()), (4.0, 100.0));
        assert_eq!((timeline[0].reads, timeline[0].absorbed()), (50, 80.0));
    }
}
