//! Memory hits through axum and a socket, driven by wrk.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Bench, Figures};
use crate::contenders::Way;
use crate::instance::{Caller, Instance};
use crate::program;
use crate::workload::{self, BODY_LEN, BROWSER_HEADERS, Origin, ROUTE};

/// wrk runs for no less than a second.
const ROUNDS: usize = 7;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/rows/summary.lua");

pub(super) fn per_second(bench: &Bench) -> Result<Figures> {
    // Dropping the set stops the servers.
    let mut servers = JoinSet::new();
    let serve = |who| {
        let instance = bench.filled(who, Way::Memory, &Origin::stamped(1, BODY_LEN))?;
        let router = Router::new().route(ROUTE, instance.route.clone());
        bench.runtime.block_on(async {
            let routed = Instance::from_caller(&instance.origin, Caller::new(router.clone()));
            routed.verify([0]).await?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let address = listener.local_addr()?;
            servers.spawn(axum::serve(listener, router).into_future());
            Ok((instance, address))
        })
    };
    bench.take_turns(Way::Memory, ROUNDS, serve, |(instance, address)| {
        instance.origin.expect_calls(0, || wrk(*address))
    })
}

fn wrk(address: SocketAddr) -> Result<f64> {
    let mut command = Command::new("wrk");
    command.args(["--threads=1", "--connections=64", "--duration=1s"]);
    command.args(["--script", SCRIPT]);
    for (name, value) in BROWSER_HEADERS {
        // wrk adds a host of its own unless it finds this very spelling.
        let name = if name == "host" { "Host" } else { name.as_str() };
        command.args(["--header", &format!("{name}: {}", value.to_str()?)]);
    }
    command.arg(format!("http://{address}{}", workload::path(0)));

    let summary = program::last_line(&mut command)?;
    let numbers: Result<Vec<f64>, _> = summary.split(' ').map(str::parse).collect();
    let [requests, microseconds, bytes, errors] = numbers.context(summary.clone())?[..] else {
        bail!("wrk ended with {summary:?}");
    };
    ensure!(errors == 0.0, "{errors} requests failed");
    ensure!(bytes > requests * BODY_LEN as f64, "bodies were cut short");
    Ok(requests / microseconds * 1e6)
}
