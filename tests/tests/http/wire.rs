//! Servers and clients on loopback.

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use http::{Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// Sends a request over a connection of its own to `address`, whatever host it names.
pub async fn call(
    address: SocketAddr,
    version: Version,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    if version == Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    } else {
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    }
}

/// A GET for `/` on `host`, as this version of HTTP spells it.
pub async fn fetch(address: SocketAddr, version: Version, host: &str) -> levee_tests::web::Answer {
    let client = tower::service_fn(move |request| call(address, version, request));
    match version {
        Version::HTTP_2 => levee_tests::web::get(&client, &format!("http://{host}/"), &[]).await,
        _ => levee_tests::web::get(&client, "/", &[("host", host), ("te", "trailers")]).await,
    }
}
