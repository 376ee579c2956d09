//! How many small responses the proxy example holds, and what they do to its process.

use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::future::join_all;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use levee_tests::web::get;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::isolated::peak_resident_of;
use crate::report::{mib, row};

const BODY_LEN: usize = 300;
/// Enough to fill the tier five times, so that the heap shows what eviction leaves behind.
const URLS: usize = 300_000;
/// The proxy publishes its metrics once a second.
const METRICS_LAG: Duration = Duration::from_millis(1500);

pub async fn run() {
    let page = async || ([("content-type", "application/json")], vec![b'x'; BODY_LEN]);
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let origin = format!("http://{}", listener.local_addr().expect("an address"));
    let serving = tokio::spawn(axum::serve(listener, Router::new().fallback(page)).into_future());

    for connections in [1, 64] {
        let (proxy, [url, admin]) = start(&origin).await;
        let resident = || peak_resident_of(proxy.id().expect("the proxy is running"));
        let before = resident();
        let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
        let ask_in_turn = async |first| {
            for id in (first..URLS).step_by(connections) {
                let answer = get(&client, &format!("{url}/items/{id}"), &[("accept", "*/*")]).await;
                assert_eq!(answer.body.len(), BODY_LEN);
            }
        };
        join_all((0..connections).map(ask_in_turn)).await;

        tokio::time::sleep(METRICS_LAG).await;
        let metrics = get(&client, &format!("{admin}/metrics"), &[]).await;
        let line = metrics.text().lines().find(|line| line.starts_with("levee_memory_entries"));
        let (_, entries) = line.and_then(|line| line.rsplit_once(' ')).expect("a count");
        row(
            format!("Bodies of {BODY_LEN} bytes in a 64 MiB proxy, over {connections} connections"),
            "at least 60,000, in at most 96 MiB",
            format!("{entries}, and the process grew by {}", mib(resident() - before)),
        );
    }
    serving.abort();
}

/// Also gives its URL and that of its admin pages. On Unix, cargo becomes the program that it runs.
async fn start(origin: &str) -> (Child, [String; 2]) {
    let mut proxy = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "-p", "levee-examples", "--example", "proxy"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .args(["--", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--origin", origin])
        .args(["--memory", "64MiB", "--ttl", "1h"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("cannot start cargo");
    let mut lines = BufReader::new(proxy.stdout.as_mut().expect("a pipe")).lines();
    let mut urls = [String::new(), String::new()];
    for url in &mut urls {
        let line = lines.next_line().await.expect("a pipe").expect("the proxy did not start");
        *url = line.rsplit(' ').next().unwrap_or_default().to_owned();
    }
    (proxy, urls)
}
