//! `levee` purges, inspects and switches a tower-levee cache from a shell.
//!
//! It is an [observer](tower_levee_core::CacheBuilder::observer) of the fleet, and knows nothing of
//! Redis itself. Each command gives a [`Report`], which is printed as text or as JSON.

mod args;
mod commands;
mod output;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use tower_levee_core::{Cache, FleetError};

use self::args::{Args, Connection};
use self::output::Report;

/// How long the tool stays to free the memory of what it has purged. What is left then expires.
const SWEEP_TIME: Duration = Duration::from_secs(30);

const USAGE_ERROR: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Args { connection, json, command } = Args::from_command_line();
    let cache = match observe(&connection) {
        Ok(cache) => cache,
        Err(error) => {
            report_of(&error).print(json);
            return USAGE_ERROR.into();
        }
    };
    let report = commands::run(&cache, command).await.unwrap_or_else(|error| report_of(&error));
    report.print(json);
    if report.is_failure {
        return ExitCode::FAILURE;
    }
    // Its only error is a purge that is still queued, and all have been confirmed.
    let _ = cache.shutdown(SWEEP_TIME).await;
    ExitCode::SUCCESS
}

fn observe(connection: &Connection) -> anyhow::Result<Cache> {
    let url = connection.redis.clone().or_else(|| std::env::var("REDIS_URL").ok());
    let url =
        url.context("there is no Redis: give --redis, or set LEVEE_REDIS_URL or REDIS_URL")?;
    let namespace = connection.namespace.as_ref();
    let namespace =
        namespace.context("there is no namespace: give --namespace, or set LEVEE_NAMESPACE")?;
    let builder = Cache::builder(namespace.trim()).observer().redis(url);
    #[cfg(feature = "tls")]
    let builder = connection.tls.apply(builder)?;
    Ok(builder.redis_timeout(connection.timeout).build()?)
}

fn report_of(error: &anyhow::Error) -> Report {
    let remedy = error.downcast_ref().and_then(FleetError::remedy);
    let error = format!("{error:#}");
    let mut report = Report::new(json!({ "error": error, "remedy": remedy }));
    report.fail(error);
    report.notes.extend(remedy.map(|remedy| format!("remedy: {remedy}")));
    report
}
