//! Work that needs a process of its own: an instance that can be killed, or memory to be weighed.
//!
//! The `measure` program does a [`Job`] when it finds one in its environment. It talks to its
//! parent in lines.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use levee_testkit::within;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};
use tower_levee::{Cache, HttpCacheLayer};

use crate::fleet::{MINUTE, connected};
use crate::web::get;

const VARIABLE: &str = "LEVEE_JOB";

/// What a child does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Says `ready`. When told to, sends 250 requests for one URL. Says `load` for each load, and
    /// at the end `done` with the distinct bodies. A body is the id of the process that loaded it.
    Herd {
        /// The URL of its Redis.
        redis: String,
        /// In place of the default.
        redis_timeout: Option<Duration>,
        /// How long its origin takes.
        origin: Duration,
    },
    /// Requests distinct URLs from an instance without Redis, and says its [`Footprint`].
    Fill(Fill),
}

/// See [`Job::Fill`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fill {
    /// The memory capacity.
    pub capacity: u64,
    /// How many URLs. Each is requested twice, so that it also passes through a thread's hot index.
    pub urls: usize,
    /// The length of each body.
    pub body: usize,
    /// The length of the buffer that each body is a slice of.
    pub buffer: usize,
}

/// What a [`Fill`] did to its process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Footprint {
    /// Resident bytes after the first request.
    pub before: u64,
    /// The most resident bytes seen.
    pub peak: u64,
    /// Entries in memory at the end.
    pub entries: u64,
    /// What the cache takes them to weigh.
    pub weight: u64,
}

impl Job {
    /// The job that this process was started for, if it is a child.
    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&std::env::var(VARIABLE).ok()?).expect("a job"))
    }

    /// Starts `program`, which is `measure`, on this job.
    pub fn spawn(&self, program: impl AsRef<OsStr>) -> Child {
        let mut process = Command::new(program)
            .env(VARIABLE, serde_json::to_string(self).expect("a job is JSON"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("cannot start a child");
        let lines = BufReader::new(process.stdout.take().expect("a pipe")).lines();
        Child { process, lines }
    }

    /// Does the job in this process.
    pub async fn run(self) {
        match self {
            Self::Herd { redis, redis_timeout, origin } => herd(redis, redis_timeout, origin).await,
            Self::Fill(fill) => {
                // On a worker, a request and its load need not wake each other's threads.
                let footprint = tokio::spawn(fill.run()).await.expect("the fill panicked");
                println!("{}", serde_json::json!(footprint));
            }
        }
    }
}

async fn herd(redis: String, redis_timeout: Option<Duration>, origin: Duration) {
    let mut builder = Cache::builder("test").redis(redis);
    if let Some(timeout) = redis_timeout {
        builder = builder.redis_timeout(timeout);
    }
    let cache = connected(builder).await;
    let handler = axum::routing::get(async move || {
        println!("load");
        tokio::time::sleep(origin).await;
        std::process::id().to_string()
    });
    let app = Router::new().route("/", handler).layer(HttpCacheLayer::new(&cache).ttl(MINUTE));
    println!("ready");

    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(_)) = orders.next_line().await {
        let answers = tokio::select! {
            answers = join_all((0..250).map(|_| get(&app, "/", &[]))) => answers,
            _ = orders.next_line() => return,
        };
        let mut bodies: Vec<_> = answers.iter().map(|answer| answer.text()).collect();
        bodies.dedup();
        println!("done {}", bodies.join(" "));
    }
}

impl Fill {
    /// Does this in a child that runs `program`.
    pub async fn in_child(self, program: impl AsRef<OsStr>) -> Footprint {
        let mut child = Job::Fill(self).spawn(program);
        let line = child.lines.next_line().await.expect("a pipe").expect("the child died");
        serde_json::from_str(&line).expect("a footprint")
    }

    async fn run(self) -> Footprint {
        let cache = Cache::builder("test").memory_capacity(self.capacity).build().unwrap();
        let handler = axum::routing::get(async move || {
            Bytes::from(vec![b'x'; self.buffer]).slice(..self.body)
        });
        let layer = HttpCacheLayer::new(&cache).ttl(60 * MINUTE);
        let app = Router::new().route("/{id}", handler).layer(layer).with_state(());
        let resident = || memory_stats::memory_stats().expect("memory usage").physical_mem as u64;

        get(&app, "/first", &[]).await;
        let (before, mut peak) = (resident(), 0);
        for id in 1..=self.urls {
            for _ in 0..2 {
                assert_eq!(get(&app, &format!("/{id}"), &[]).await.body.len(), self.body);
            }
            if id % self.urls.div_ceil(200) == 0 || id == self.urls {
                peak = resident().max(peak);
            }
        }
        let stats = cache.stats();
        Footprint { before, peak, entries: stats.memory_entries, weight: stats.memory_bytes }
    }
}

/// A process that does a [`Job`]. Dropping this kills it.
#[derive(Debug)]
pub struct Child {
    process: tokio::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Starts a [`Job::Herd`] and waits until it is ready.
    pub async fn ready(job: &Job, program: impl AsRef<OsStr>) -> Self {
        let mut child = job.spawn(program);
        assert_eq!(child.line().await, "ready");
        child
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id().expect("the child is running")
    }

    /// Tells it to send its requests.
    pub async fn go(&mut self) {
        let orders = self.process.stdin.as_mut().expect("a pipe");
        orders.write_all(b"go\n").await.expect("the child died");
    }

    /// The next line that it says.
    pub async fn line(&mut self) -> String {
        let line = within("a child speaks", self.lines.next_line()).await;
        line.expect("a pipe").expect("the child died")
    }

    /// Waits until one of `children` starts a load, and gives its process id.
    pub async fn first_to_load(children: &mut [Self]) -> u32 {
        let lines = children.iter_mut().map(|child| Box::pin(child.line()));
        let (line, index, _) = select_all(lines).await;
        assert_eq!(line, "load");
        children[index].id()
    }
}
