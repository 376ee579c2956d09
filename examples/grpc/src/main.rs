//! Runs the example. From the repository's root:
//!
//! ```text
//! cargo run --package levee-grpc-example
//!
//! call() { grpcurl -plaintext -proto examples/grpc/proto/shop.proto -d "$2" 127.0.0.1:50051 "shop.Catalog/$1"; }
//! call GetProduct '{"id": 1}'               # reads the database once, however often it is called
//! curl 127.0.0.1:3000/products/1            # likewise
//! call SetPrice '{"id": 1, "cents": 500}'   # purges both
//! ```
//!
//! `REDIS_URL` adds the second tier. `HTTP_ADDR` and `GRPC_ADDR` change the addresses.

use std::env;

use tokio::net::TcpListener;
use tower_levee::{BoxError, Cache};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut builder = Cache::builder("grpc-example");
    if let Ok(url) = env::var("REDIS_URL") {
        builder = builder.redis(url);
    }
    let cache = builder.build()?;

    let listen = |name, default: &str| TcpListener::bind(env::var(name).unwrap_or(default.into()));
    let http = listen("HTTP_ADDR", "127.0.0.1:3000").await?;
    let grpc = listen("GRPC_ADDR", "127.0.0.1:50051").await?;
    println!("HTTP on {}, gRPC on {}", http.local_addr()?, grpc.local_addr()?);
    levee_grpc_example::serve(cache, http, grpc).await
}
