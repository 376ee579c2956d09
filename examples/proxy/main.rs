//! A small caching reverse proxy, to try the cache on a service that you already run.
//!
//! ```text
//! cargo run --release --example proxy -- --listen 127.0.0.1:8080 --origin http://127.0.0.1:3000 \
//!     --admin 127.0.0.1:8081 --ttl 60s
//!
//! curl -i http://127.0.0.1:8080/products
//! curl -X POST 'http://127.0.0.1:8081/invalidate?path=/products'
//! curl http://127.0.0.1:8081/metrics
//! ```
//!
//! It speaks HTTP/1.1 without TLS, and forwards no upgrades. The admin address has no
//! authentication, so keep it private.

mod admin;
mod forward;
mod options;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;

use axum::ServiceExt;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_levee::BoxError;

use self::options::Options;

#[tokio::main]
async fn main() -> ExitCode {
    let options = argh::from_env();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    if let Err(error) = run(options).await {
        eprintln!("proxy: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(options: Options) -> Result<(), BoxError> {
    let mut proxy = Proxy::start(options).await?;
    println!("listening on http://{}", proxy.address);
    if let Some(admin) = proxy.admin {
        println!("admin on http://{admin}");
    }
    while let Some(ended) = proxy.servers.join_next().await {
        ended??;
    }
    Ok(())
}

/// Serves until it is dropped.
struct Proxy {
    address: SocketAddr,
    admin: Option<SocketAddr>,
    servers: JoinSet<io::Result<()>>,
}

impl Proxy {
    async fn start(options: Options) -> Result<Self, BoxError> {
        let cache = options.cache()?;
        let service = forward::service(options.origin.clone(), options.layer(&cache));
        let listener = bind(options.listen).await?;
        let mut proxy =
            Self { address: listener.local_addr()?, admin: None, servers: JoinSet::new() };

        if let Some(address) = options.admin {
            let listener = bind(address).await?;
            proxy.admin = Some(listener.local_addr()?);
            proxy.servers.spawn(axum::serve(listener, admin::router(cache)).into_future());
        }
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        proxy.servers.spawn(axum::serve(listener, service.into_make_service()).into_future());
        Ok(proxy)
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))
}
