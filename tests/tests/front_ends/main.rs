//! The four front ends on one engine, and what an operator sees of them.

mod accessors;
mod errors;
mod grpc;
mod grpc_callers;
mod grpc_deadlines;
mod grpc_stacks;
mod grpc_status;
mod grpc_streams;
mod inspection;
mod promises;
mod rpc;
mod service;
mod settings;
mod switch;
mod telemetry;
mod values;

use levee_testkit::Redis;
use levee_tests::fleet::{instances, patient};
use tower_levee::{Cache, CacheBuilder};

/// The settings of an instance without Redis or jitter.
fn local() -> CacheBuilder {
    Cache::builder("test").jitter(0.0)
}

/// A Redis and two instances on it.
async fn pair() -> (Redis, [Cache; 2]) {
    let redis = Redis::start().await;
    let caches = instances(2, patient(redis.url()).memory_ttl(levee_tests::fleet::MINUTE)).await;
    (redis, caches.try_into().unwrap())
}

/// How often a layer has had this reason for not caching.
fn reason(cache: &Cache, reason: &str) -> u64 {
    cache.stats().total.reasons.get(reason).copied().unwrap_or(0)
}
