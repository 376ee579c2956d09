//! Two instances of the shop, each a process, and their Redis. Dropping the fleet ends them.

use std::{
    env,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use levee_testkit::{Proxy, Redis};
use tokio::runtime::{self, Runtime};

use crate::{
    options::Options,
    traffic::{self, Call},
    wire::Connection,
};

/// The size of the fleet.
pub const INSTANCES: u32 = 2;

/// Connections to each instance. Together they fit in the usual limit of 1,024 open files.
pub const CONNECTIONS: u32 = 400;

/// Readers that warm each instance. One alone would take minutes with a distant Redis.
const WARMERS: usize = 4;

pub struct Fleet {
    instances: Vec<Instance>,
    redis: Option<Redis>,
    api_key: String,
    /// What delays the instances' traffic to Redis, and the runtime that it runs on.
    _network: (Option<Proxy>, Runtime),
}

struct Instance {
    address: SocketAddr,
    control: Connection,
    _process: Process,
}

struct Process(Child);

/// What reached the handlers since the gauges were last read.
#[derive(Default)]
pub struct Origin {
    pub reads: u64,
    /// The sum of each instance's peak, which the fleet's true peak cannot exceed.
    pub peak: u64,
}

impl Fleet {
    /// Starts instances with empty memory and, if they cache, an empty Redis.
    pub fn start(options: &Options, cached: bool) -> Result<Self> {
        let api_key = format!("{:024x}", rand::random::<u128>());
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let redis = cached.then(|| runtime.block_on(Redis::start()));
        let proxy = redis.as_ref().filter(|_| options.redis_delay > 0).map(|redis| {
            let proxy = runtime.block_on(Proxy::start(redis));
            proxy.stop_recording();
            proxy.set_latency(Duration::from_millis(options.redis_delay.into()));
            proxy
        });
        let mut shop = Command::new(env::current_exe()?.with_file_name("shop"));
        shop.args(["--log=off", &format!("--max-loads={}", options.max_loads)])
            .env("API_KEY", &api_key)
            .stdout(Stdio::piped());
        match &redis {
            Some(redis) => {
                shop.env("REDIS_URL", proxy.as_ref().map_or_else(|| redis.url(), Proxy::url))
            }
            None => shop.env_remove("REDIS_URL").arg("--no-cache"),
        };
        let instances = (0..INSTANCES).map(|_| Instance::start(&mut shop, &api_key));
        let instances = instances.collect::<Result<_>>()?;
        Ok(Self { instances, redis, api_key, _network: (proxy, runtime) })
    }

    /// Reads every page once, which puts it in Redis.
    pub fn warm(&self) -> Result<()> {
        let readers = WARMERS * self.instances.len();
        let warm = |reader: usize| {
            let instance = &self.instances[reader % self.instances.len()];
            let connection = Connection::open(instance.address, &self.api_key)?;
            let mut pages = traffic::pages().skip(reader).step_by(readers);
            pages.try_for_each(|page| connection.fetch(page).map(drop))
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..readers).map(|it| scope.spawn(move || warm(it))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a reader panicked"))
        })
    }

    /// Opens the generator's connections to each instance, and resets the gauges.
    pub fn connect(&self) -> Result<Vec<Vec<Connection>>> {
        let open = |instance: &Instance| {
            let connection = Connection::open(instance.address, &self.api_key)?;
            // A response proves that it was accepted, so the listen queue cannot overflow.
            connection.fetch(Call::Gauge)?;
            Ok(connection)
        };
        let all = |instance| (0..CONNECTIONS).map(|_| open(instance)).collect();
        self.instances.iter().map(all).collect()
    }

    /// Reads and resets the gauges.
    pub fn origin(&self) -> Result<Origin> {
        let mut origin = Origin::default();
        for instance in &self.instances {
            let gauge: serde_json::Value =
                serde_json::from_slice(&instance.control.fetch(Call::Gauge)?)?;
            let count = |name| gauge[name].as_u64().context("the gauge lacks a count");
            origin.reads += count("reads")?;
            origin.peak += count("peak")?;
        }
        Ok(origin)
    }

    /// Kills Redis, with no warning to the instances.
    pub fn stop_redis(&self) {
        self.redis.iter().for_each(Redis::kill);
    }
}

impl Instance {
    fn start(shop: &mut Command, api_key: &str) -> Result<Self> {
        let mut process = Process(shop.spawn().context("cannot start the shop")?);
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let address = line.trim().parse().context("the shop ended before it listened")?;
        let control = Connection::open(address, api_key)?;
        Ok(Self { address, control, _process: process })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // An error means that it has ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
