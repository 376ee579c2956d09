//! Who gets a `LoadError`, `?` on one, and the warning for a policy that can never store.

use std::io;

use anyhow::Context;
use axum::Router;
use axum::extract::Path;
use axum::response::IntoResponse;
use http::StatusCode;
use levee_testkit::{Logs, Mode, Origin, OriginError};
use levee_tests::fleet::{MINUTE, settle};
use levee_tests::web::{Answer, get};
use tower_levee::{Cache, CachePolicy, LoadError, TypedCache};

use crate::support::{HOUR, SECOND, barrier, fleet, joined, local, ok, part, pass};

async fn failure<E: Send + Sync + 'static>(error: E) -> LoadError<E> {
    let cache = local().build().unwrap();
    cache.get_or_load("key", MINUTE, async || Err::<u8, _>(error)).await.unwrap_err()
}

/// The answer of a handler whose load fails with `error`, and whose own error type is `R`.
async fn answer<R, E>(error: E) -> Answer
where
    R: From<LoadError<E>> + IntoResponse + 'static,
    E: Clone + Send + Sync + 'static,
{
    let handler = async move || -> Result<(), R> { Ok(Err(failure(error).await)?) };
    get(&Router::new().fallback(handler), "/", &[]).await
}

#[tokio::test]
async fn a_handler_answers_with_the_status_that_its_load_failed_with() {
    let gone = StatusCode::GONE;
    assert_eq!(answer::<StatusCode, _>(gone).await.status, gone);
    assert_eq!(answer::<LoadError<StatusCode>, _>(gone).await.status, gone);
    for answer in [
        answer::<LoadError<(StatusCode, &str)>, _>((gone, "sold out")).await,
        answer::<LoadError<(StatusCode, String)>, _>((gone, "sold out".to_owned())).await,
    ] {
        assert_eq!((answer.status, answer.text()), (gone, "sold out"));
    }
}

#[tokio::test]
async fn any_other_error_is_a_500_whose_text_only_layers_see() {
    let secret = "password rejected";
    for answer in
        [answer::<LoadError<&str>, _>(secret).await, answer::<StatusCode, _>(secret).await]
    {
        assert_eq!((answer.status.as_u16(), answer.text()), (500, ""));
    }
    let response = failure(secret).await.into_response();
    assert_eq!(response.extensions().get::<LoadError<&str>>().unwrap().to_string(), secret);
}

#[tokio::test(start_paused = true)]
async fn the_origin_limit_is_a_503_and_the_load_timeout_a_504() {
    let cache = local().max_loads(1).load_timeout(5 * SECOND).build().unwrap();
    let origin = Origin::new();
    origin.set_mode(Mode::Hang);
    let handler = async move |Path(key): Path<String>| -> axum::response::Result<String> {
        Ok(part(&cache, &key, MINUTE, &origin).await?.to_string())
    };
    let app = Router::new().route("/{key}", axum::routing::get(handler));
    let [_leader, hung, refused] =
        ["/a", "/a", "/b"].map(|path| tokio::spawn(get(&app, path, &[])));
    let (hung, refused) = (ok(hung).await, ok(refused).await);
    assert_eq!((refused.status.as_u16(), refused.header("retry-after")), (503, Some("1")));
    assert_eq!((hung.status.as_u16(), hung.header("retry-after")), (504, None));
}

#[tokio::test]
async fn anyhow_keeps_the_chain_of_causes() {
    let cache = local().build().unwrap();
    let load = async || Err::<u8, _>(io::Error::other("disk on fire")).context("no price");
    let read = async { anyhow::Ok(*cache.get_or_load("key", MINUTE, load).await?) };
    let error = read.await.context("no page").unwrap_err();
    assert!(error.root_cause().is::<io::Error>(), "{error:?}");
    let text = format!("{error:#}");
    assert!(text.starts_with("no page: no price") && text.ends_with("disk on fire"), "{text}");
}

#[tokio::test]
async fn anyhow_gives_back_an_error_of_any_type() {
    let error = anyhow::Error::from(failure(OriginError).await);
    assert_eq!(error.to_string(), "the origin failed");
    let error: LoadError<OriginError> = error.downcast().unwrap();
    assert_eq!(**error.inner().unwrap(), OriginError);
}

#[tokio::test]
async fn a_policy_with_tags_and_no_ttl_gives_one_warning_that_names_the_cause() {
    let (logs, cache) = (Logs::capture(), local().build().unwrap());
    let policy = || CachePolicy::new().tag("tea");
    let values = |name| TypedCache::<u8>::new(&cache, name);
    let load = async || Ok::<_, OriginError>(1);
    for _ in 0..3 {
        ok(values("single").get_or_load("key", policy(), load)).await;
        ok(values("inline").get_or_load_inline("key", policy(), load)).await;
        let rows = async |_| Ok::<_, OriginError>([(1, 1), (2, 2)]);
        ok(values("batch").get_or_load_many([1, 2], policy(), rows)).await;
        ok(values("meant").get_or_load("key", policy().no_store(), load)).await;
    }
    assert_eq!((logs.count("WARN"), logs.count("its policy has no TTL")), (3, 3));
}

/// The compiler loses track of `Send` in such a future unless the batch's signature states it.
#[tokio::test]
async fn a_handler_can_make_a_batch_that_captures_a_reference_and_fails_with_a_boxed_error() {
    let (cache, prefix) = (local().build().unwrap(), "row");
    let handler = async move || {
        let load = async move |ids: Vec<u8>| {
            Ok::<_, tower::BoxError>(Vec::from_iter(
                ids.into_iter().map(|id| (id, prefix.to_owned())),
            ))
        };
        let names = TypedCache::<String>::new(&cache, "names");
        let own = names.get_or_load_many([1], MINUTE, load).await?;
        let shared = cache.get_or_load_many([2], MINUTE, load).await?;
        Ok::<_, LoadError<tower::BoxError>>(format!("{} {}", own[&1], shared[&2]))
    };
    assert_eq!(get(&Router::new().fallback(handler), "/", &[]).await.text(), "row row");
}

#[tokio::test]
async fn a_waiter_without_a_stale_value_loads_when_another_instance_has_failed() {
    let ((rig, caches), broken, origin) = (fleet::<2>().await, Origin::new(), Origin::new());
    let batch = |cache: &Cache| {
        let (cache, broken) = (cache.clone(), broken.clone());
        let policy = CachePolicy::from(MINUTE).absent_ttl(MINUTE).stale_if_error(HOUR);
        let load = async move |_| broken.call().await.map(|_| None::<(&str, u64)>);
        tokio::spawn(async move { cache.get_or_load_many(["key"], policy, load).await })
    };
    joined(batch(&caches[0])).await;
    settle(&caches).await;
    pass(&rig, &caches, 120).await;

    broken.set_mode(Mode::Fail);
    let failing = broken.hold_next(1);
    let _first = batch(&caches[0]);
    failing.reached().await;
    // That the key was absent can stand in for a batch, but not for a read that needs a value.
    let leader = batch(&caches[1]);
    barrier(&caches[1]).await;
    let waiter = tokio::spawn(part(&caches[1], "key", MINUTE, &origin));
    barrier(&caches[1]).await;
    failing.release();
    assert!(joined(leader).await.is_empty());
    assert_eq!((*joined(waiter).await, broken.calls()), (1, 2));
}
