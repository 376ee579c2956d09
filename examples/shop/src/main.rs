//! A catalogue over PostgreSQL, cached by tower-levee. Start it with `examples/shop/run`.
//!
//! [`layers`] puts the cache in its place, [`parts`] caches and tags rows, and [`catalogue`] makes
//! pages of them and invalidates.

mod catalogue;
mod database;
mod gauge;
mod layers;
mod parts;

use std::{net::SocketAddr, time::Duration};

use anyhow::Context;
use clap::{Parser, builder::NonEmptyStringValueParser};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tower_levee::Cache;
use tracing::level_filters::LevelFilter;

use crate::{catalogue::Shop, database::Database, gauge::Gauge, parts::Parts};

/// One instance of the shop.
#[derive(Parser)]
struct Settings {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// A database that holds schema.sql
    #[arg(long, env, hide_env_values = true)]
    database_url: String,
    /// The fleet's Redis; without it, the cache uses memory only
    #[arg(long, env, hide_env_values = true)]
    redis_url: Option<String>,
    /// The bearer token that callers must send
    #[arg(long, env, hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    api_key: String,
    /// The most loads that this instance runs at once
    #[arg(long, default_value_t = 8)]
    max_loads: usize,
    /// Send every read to PostgreSQL, for comparison
    #[arg(long)]
    no_cache: bool,
    /// The least severe level to log, or "off"
    #[arg(long, default_value = "info")]
    log: LevelFilter,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    tracing_subscriber::fmt().with_max_level(settings.log).with_writer(std::io::stderr).init();

    let mut cache = Cache::builder("shop").max_loads(settings.max_loads);
    if let Some(url) = settings.redis_url {
        cache = cache.redis(url);
    }
    let cache = cache.build()?;

    let gauge = Gauge::default();
    // Two spare connections, so that writes get through while every load slot is taken.
    let database = Database::new(&settings.database_url, settings.max_loads + 2, gauge.clone())?;
    let parts = Parts::new(database.clone(), (!settings.no_cache).then_some(&cache));
    let shop = Shop { database, parts, cache: cache.clone() };

    let mut pages = gauge.watch(catalogue::pages(shop.clone()));
    if !settings.no_cache {
        pages = layers::cached(pages, &cache);
    }
    let routes = pages.merge(catalogue::edits(shop)).merge(gauge.report());
    let app = layers::exposed(routes, &settings.api_key);

    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    println!("{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service())
        .with_graceful_shutdown(async move {
            terminate.recv().await;
        })
        .await?;

    // Lets running loads finish and queued invalidations reach Redis.
    cache.shutdown(Duration::from_secs(5)).await?;
    Ok(())
}
