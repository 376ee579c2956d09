//! Sends a herd at a slow handler, without the cache and with it.
//!
//! ```text
//! cargo run --release --example quickstart
//! cargo run --release --example quickstart -- --redis redis://127.0.0.1:6379
//! ```

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::Request;
use axum::{Router, routing::get};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tower_levee::{BoxError, Cache, HttpCacheLayer};

const CLIENTS: usize = 100;
const REQUESTS_EACH: usize = 10;
const QUERY_TIME: Duration = Duration::from_millis(50);
const POOL_SIZE: usize = 20;

/// Sends a herd at a slow handler, without the cache and with it.
#[derive(argh::FromArgs)]
struct Options {
    /// spread the herd over four instances that share this Redis
    #[argh(option, arg_name = "url")]
    redis: Option<String>,
}

struct Database {
    pool: Semaphore,
    queries: AtomicUsize,
}

async fn products(State(database): State<Arc<Database>>) -> &'static str {
    let _connection = database.pool.acquire().await;
    database.queries.fetch_add(1, Relaxed);
    tokio::time::sleep(QUERY_TIME).await;
    "green tea, black tea, oolong"
}

#[tokio::main]
async fn main() -> ExitCode {
    if let Err(error) = compare(argh::from_env()).await {
        eprintln!("quickstart: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn compare(options: Options) -> Result<(), BoxError> {
    let pool = Semaphore::new(POOL_SIZE);
    let database = Arc::new(Database { pool, queries: AtomicUsize::new(0) });
    let app = Router::new().route("/products", get(products)).with_state(database.clone());

    let (mut plain, mut cached) = (Vec::new(), Vec::new());
    for cache in instances(options.redis).await? {
        let layer = HttpCacheLayer::new(&cache).ttl(Duration::from_secs(10));
        cached.push(serve(app.clone().layer(layer)).await?);
        plain.push(serve(app.clone()).await?);
    }

    println!("{CLIENTS} clients at once send {REQUESTS_EACH} requests each for one cold URL.");
    println!("The handler takes {QUERY_TIME:?} on one of {POOL_SIZE} database connections.");
    println!("Instances: {}\n", cached.len());
    println!("{:14}{:>14}{:>12}{:>12}{:>12}", "", "origin calls", "median", "p99", "whole herd");
    for (name, urls) in [("no cache", plain), ("tower-levee", cached)] {
        let began = Instant::now();
        let latencies = herd(&urls).await?;
        let (total, calls) = (began.elapsed(), database.queries.swap(0, Relaxed));
        let [median, p99] = [50, 99].map(|rank| latencies[latencies.len() * rank / 100]);
        println!("{name:14}{calls:>14}{median:>12.1?}{p99:>12.1?}{total:>12.1?}");
    }
    Ok(())
}

/// One instance in memory, or a fleet of four.
async fn instances(redis: Option<String>) -> Result<Vec<Cache>, BoxError> {
    // A namespace for each run, so that every run starts cold.
    let builder = Cache::builder(format!("quickstart-{}", std::process::id()));
    let Some(url) = redis else {
        return Ok(vec![builder.build()?]);
    };
    let mut fleet = Vec::new();
    for _ in 0..4 {
        let cache = builder.clone().redis(&url).build()?;
        // A service would not wait. Here the figures would mislead without Redis.
        let ready = tokio::time::timeout(Duration::from_secs(3), cache.ready()).await;
        ready.map_err(|_| "no connection to the Redis at `--redis` within 3 s")?;
        fleet.push(cache);
    }
    Ok(fleet)
}

/// Serves `app` on a free loopback port, and returns the URL to ask for.
async fn serve(app: Router) -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/products", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// The latency of every request, in order of length.
async fn herd(urls: &[String]) -> Result<Vec<Duration>, BoxError> {
    let clients: JoinSet<_> = urls.iter().cycle().take(CLIENTS).cloned().map(client).collect();
    let mut latencies = Vec::new();
    for client in clients.join_all().await {
        latencies.extend(client?);
    }
    latencies.sort();
    Ok(latencies)
}

async fn client(url: String) -> Result<Vec<Duration>, BoxError> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let mut latencies = Vec::new();
    for _ in 0..REQUESTS_EACH {
        // As behind a balancer, every instance is asked for the same host.
        let request = Request::get(&url).header("host", "shop.example").body(Body::empty())?;
        let began = Instant::now();
        let response = client.request(request).await?;
        if !response.status().is_success() {
            return Err(format!("a request was answered with {}", response.status()).into());
        }
        response.into_body().collect().await?;
        latencies.push(began.elapsed());
    }
    Ok(latencies)
}
