//! What a `LoadError` gives as its source, for each type of error that a load can have.

use std::future::{pending, ready};
use std::io;
use std::time::Duration;

use levee_testkit::{OriginError, within};
use levee_tests::fleet::MINUTE;
use tower_levee::{BoxError, CacheBuilder, LoadError};

use crate::local;

async fn fail_with<E: Send + Sync + 'static>(error: E) -> Result<u64, LoadError<E>> {
    let cache = local().build().unwrap();
    cache.get_or_load("key", MINUTE, || ready(Err::<u64, E>(error))).await.map(|value| *value)
}

/// What a request for `key` gets while the load of the key "hung" never ends.
async fn behind_a_hung_load(builder: CacheBuilder, key: &str) -> Result<u64, LoadError<io::Error>> {
    let cache = builder.build().unwrap();
    let ask = |key| cache.get_or_load(key, MINUTE, pending::<io::Result<u64>>);
    tokio::select! {
        biased;
        _ = ask("hung") => panic!("the leader's own load goes on"),
        refused = within("the request is refused", ask(key)) => refused.map(|value| *value),
    }
}

/// The error of a function that returns a `BoxError`, as most tower services do.
async fn boxed(function: impl AsyncFnOnce() -> Result<u64, BoxError>) -> BoxError {
    function().await.unwrap_err()
}

#[tokio::test]
async fn an_io_error_is_the_source() {
    let cause = io::Error::new(io::ErrorKind::NotFound, "no such row");
    let error = boxed(async || Ok(fail_with(cause).await?)).await;

    assert_eq!(error.to_string(), "no such row");
    let source = error.source().unwrap().downcast_ref::<io::Error>();
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound));
}

#[tokio::test]
async fn the_error_inside_a_box_is_the_source() {
    let error = boxed(async || Ok(fail_with(BoxError::from(OriginError)).await?)).await;

    assert!(error.is::<LoadError<BoxError>>());
    assert_eq!(error.source().unwrap().downcast_ref(), Some(&OriginError));
}

#[tokio::test]
async fn a_custom_error_gives_the_source_its_text_and_inner_its_type() {
    let error = boxed(async || Ok(fail_with(OriginError).await?)).await;

    let source = error.source().unwrap();
    assert_eq!(source.to_string(), "the origin failed");
    assert_eq!(format!("{source:?}"), "OriginError");
    let error = error.downcast_ref::<LoadError<OriginError>>().unwrap();
    assert_eq!(**error.inner().unwrap(), OriginError);
}

#[tokio::test]
async fn a_string_gives_the_source_its_text() {
    let error = boxed(async || Ok(fail_with(String::from("no such row")).await?)).await;

    let source = error.source().unwrap();
    assert_eq!(source.to_string(), "no such row");
    assert!(source.source().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_overload_has_no_source() {
    let builder = local().max_loads(1).origin_wait(Duration::ZERO);
    let error = boxed(async || Ok(behind_a_hung_load(builder, "other").await?)).await;

    assert!(error.downcast_ref::<LoadError<io::Error>>().unwrap().is_overloaded());
    assert!(error.source().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_has_no_source() {
    let builder = local().load_timeout(Duration::from_secs(1));
    let error = boxed(async || Ok(behind_a_hung_load(builder, "hung").await?)).await;

    assert!(error.downcast_ref::<LoadError<io::Error>>().unwrap().is_timeout());
    assert!(error.source().is_none());
}
