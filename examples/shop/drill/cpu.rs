//! CPU time, from Linux's `/proc`.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result};

/// The CPU clocks at one moment.
#[derive(Clone, Copy)]
pub struct Clocks {
    /// The time that PostgreSQL's processes have spent on a core.
    postgres: Duration,
    /// The time that cores have spent idle.
    idle: Duration,
}

impl Clocks {
    pub fn read() -> Result<Self> {
        let parent =
            env::var("POSTGRES_PID").context("POSTGRES_PID is set by examples/shop/run")?;
        let children = read(&format!("/proc/{parent}/task/{parent}/children"))?;
        let mut postgres = Duration::ZERO;
        for process in children.split_whitespace().chain([parent.as_str()]) {
            // `schedstat` counts nanoseconds. The 10 ms ticks in `stat` are too coarse for a
            // database that is nearly idle.
            postgres +=
                Duration::from_nanos(field(&format!("/proc/{process}/schedstat"), 0)? as u64);
        }
        let idle = Duration::from_secs_f64(field("/proc/uptime", 1)?);
        Ok(Self { postgres, idle })
    }

    /// PostgreSQL's CPU time since an earlier reading.
    pub fn postgres_since(self, earlier: Self) -> Result<Duration> {
        (self.postgres.checked_sub(earlier.postgres)).context("a process of PostgreSQL ended")
    }

    /// The cores' idle time since an earlier reading.
    pub fn idle_since(self, earlier: Self) -> Duration {
        self.idle.saturating_sub(earlier.idle)
    }
}

/// The number of cores in the machine, and their model.
pub fn cores() -> Result<(usize, String)> {
    let info = read("/proc/cpuinfo")?;
    let count = info.lines().filter(|line| line.starts_with("processor")).count();
    let model = (info.lines())
        .find_map(|line| line.strip_prefix("model name\t: "))
        .unwrap_or(env::consts::ARCH);
    Ok((count, model.to_owned()))
}

fn field(path: &str, index: usize) -> Result<f64> {
    let number = read(path)?.split_whitespace().nth(index).and_then(|text| text.parse().ok());
    number.with_context(|| format!("{path} has an unknown format"))
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}; the drill needs Linux"))
}
