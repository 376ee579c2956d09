//! A pool of connections to PostgreSQL. It knows nothing of the cache.

use anyhow::Context;
use axum::http::StatusCode;
use deadpool_postgres::{
    Manager, Pool,
    tokio_postgres::{NoTls, Row, types::ToSql},
};

/// A handle to the pool.
#[derive(Clone)]
pub struct Database(Pool);

impl Database {
    /// Checks the URL. Connections open when they are first needed.
    pub fn new(url: &str, connections: usize) -> anyhow::Result<Self> {
        let manager = Manager::new(url.parse().context("bad database URL")?, NoTls);
        Ok(Self(Pool::builder(manager).max_size(connections).build()?))
    }

    /// Runs a statement that returns one row. No row is a 404, and a failure is a 500.
    pub async fn row(&self, sql: &str, params: &[&(dyn ToSql + Sync)]) -> Result<Row, StatusCode> {
        let query = async {
            let client = self.0.get().await?;
            let statement = client.prepare_cached(sql).await?;
            anyhow::Ok(client.query_opt(&statement, params).await?)
        };
        match query.await {
            Ok(row) => row.ok_or(StatusCode::NOT_FOUND),
            Err(error) => {
                tracing::error!("query failed: {error:#}");
                Err(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    }
}
