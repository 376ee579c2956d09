//! The least that a hit could cost.

use std::future::ready;
use std::hint::black_box;
use std::sync::Arc;

use anyhow::Result;
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::instance::{Caller, Fetch, Instance, collect};
use crate::workload::{self, Origin};

/// Builds the request, then clones a response that needs no lookup.
#[derive(Clone)]
struct ReadyResponses(Arc<[Response<Full<Bytes>>]>);

impl Fetch for ReadyResponses {
    async fn fetch(&mut self, key: usize) -> Result<Bytes> {
        drop(black_box(workload::request(key)));
        collect(self.0[key].clone()).await
    }
}

pub(super) fn ready_response(origin: &Origin) -> Instance {
    let responses: Arc<[_]> = (0..origin.keys).map(|key| origin.response(key)).collect();
    let client = ReadyResponses(responses.clone());
    let static_handler = get(move || ready(responses[0].clone()));
    Instance::new(origin, client, static_handler)
}

/// Reads the body alone, with no request or response around it.
#[derive(Clone)]
struct BareGet {
    connection: MultiplexedConnection,
    origin: Origin,
}

impl Fetch for BareGet {
    async fn fetch(&mut self, key: usize) -> Result<Bytes> {
        let name = &*workload::path(key);
        if let Some(body) = self.connection.get::<_, Option<Vec<u8>>>(name).await? {
            return Ok(body.into());
        }
        let body = Caller::new(self.origin.clone()).fetch(key).await?;
        () = self.connection.set(name, &body[..]).await?;
        Ok(body)
    }
}

pub(super) async fn bare_get(origin: &Origin, url: &str) -> Result<Instance> {
    let client = BareGet {
        connection: redis::Client::open(url)?.get_multiplexed_async_connection().await?,
        origin: origin.clone(),
    };
    Ok(Instance::new(origin, client, MethodRouter::new()))
}
