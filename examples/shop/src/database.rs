//! A pool of connections to PostgreSQL. It knows nothing of the cache.

use anyhow::Context;
use axum::http::StatusCode;
use deadpool_postgres::{
    Manager, Pool,
    tokio_postgres::{NoTls, Row, types::ToSql},
};

use crate::gauge::Gauge;

/// An error is the status to answer with.
pub type Result<T> = std::result::Result<T, StatusCode>;

type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A handle to the pool.
#[derive(Clone)]
pub struct Database {
    pool: Pool,
    gauge: Gauge,
}

impl Database {
    /// Checks the URL. Connections open when they are first needed.
    pub fn new(url: &str, connections: usize, gauge: Gauge) -> anyhow::Result<Self> {
        let manager = Manager::new(url.parse().context("bad database URL")?, NoTls);
        Ok(Self { pool: Pool::builder(manager).max_size(connections).build()?, gauge })
    }

    /// Runs a query. A failure is a 500.
    pub async fn read(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let _running = self.gauge.start_query();
        self.run(sql, params).await
    }

    /// Runs a statement that returns the row that it changes. No row is a 404, and a failure is a 500.
    pub async fn write(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.run(sql, params).await?.pop().ok_or(StatusCode::NOT_FOUND)
    }

    async fn run(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let query = async {
            let client = self.pool.get().await?;
            let statement = client.prepare_cached(sql).await?;
            anyhow::Ok(client.query(&statement, params).await?)
        };
        query.await.map_err(|error| {
            tracing::error!("query failed: {error:#}");
            StatusCode::INTERNAL_SERVER_ERROR
        })
    }
}
