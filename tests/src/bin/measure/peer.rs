//! A service whose instances share a database, and an instance of it in a process of its own.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use levee_testkit::{Connection, PATIENCE, Redis, within};
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::web::{self, Answer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tower_levee::{Cache, HttpCacheLayer};

use crate::setup::this_program;

/// Holds the URL of a peer's Redis and the address of its database.
const VARIABLE: &str = "LEVEE_PEER";

/// `POST /{key}` adds one to a counter, and `GET` reads it. The database is a second Redis.
pub async fn counters(cache: &Cache, database: SocketAddr) -> Router {
    let database = Arc::new(Mutex::new(Connection::open(database).await));
    let add = |amount: &'static str| {
        let database = database.clone();
        async move |Path(key): Path<String>| {
            let sum = database.lock().await.command(&["INCRBY", &key, amount]).await;
            sum.expect("the database is up").int().to_string()
        }
    };
    let handlers = axum::routing::get(add("0")).post(add("1"));
    let layer = HttpCacheLayer::new(cache).ttl(MINUTE);
    Router::new().route("/{key}", handlers).layer(layer).with_state(())
}

pub fn increment(counters: &Router, key: usize) -> impl Future<Output = Answer> + use<> {
    web::send(counters, web::request("POST", &format!("/{key}"), &[]))
}

/// A process that serves [`counters`] on loopback. Dropping this kills it.
pub struct Peer {
    process: Child,
    address: String,
    client: Client<HttpConnector, Body>,
}

impl Peer {
    pub async fn start(redis: &Redis, database: &Redis) -> Self {
        let mut process = Command::new(this_program())
            .env(VARIABLE, format!("{} {}", redis.url(), database.addr()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("cannot start a peer");
        let mut lines = BufReader::new(process.stdout.take().expect("a pipe")).lines();
        let address = within("a peer listens", lines.next_line()).await;
        let address = address.expect("a pipe").expect("the peer died");
        Self { process, address, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    pub async fn read(&self, key: usize) -> Answer {
        let uri = format!("http://{}/{key}", self.address);
        within("a peer answers", web::get(&self.client, &uri, &[])).await
    }

    /// Sends it a signal, such as `STOP`.
    pub async fn signal(&self, name: &str) {
        let id = self.process.id().expect("the peer is running").to_string();
        let status = Command::new("kill").args(["-s", name, &id]).status().await;
        assert!(status.expect("cannot run `kill`").success());
    }

    /// Tells it to shut its cache down and exit.
    pub async fn shut_down(&mut self) {
        let orders = self.process.stdin.as_mut().expect("a pipe");
        orders.write_all(b"shut down\n").await.expect("the peer died");
    }

    /// Tells it to exit without a word to its cache.
    pub fn exit(&mut self) {
        self.process.stdin = None;
    }
}

/// Serves until told to stop, if this process was started as a peer.
pub async fn serve_if_peer() -> Option<()> {
    let settings = std::env::var(VARIABLE).ok()?;
    let (redis, database) = settings.split_once(' ').expect("two addresses");
    let cache = connected(Cache::builder("test").redis(redis)).await;
    let app = counters(&cache, database.parse().expect("an address")).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    println!("{}", listener.local_addr().expect("a bound socket"));
    tokio::spawn(axum::serve(listener, app).into_future());

    if let Ok(Some(_)) = BufReader::new(tokio::io::stdin()).lines().next_line().await {
        cache.shutdown(PATIENCE).await.expect("Redis is up");
    }
    Some(())
}
