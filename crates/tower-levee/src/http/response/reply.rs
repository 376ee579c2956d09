//! The end of a load: the origin's response goes to its caller, and a verdict to the engine.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AGE, ETAG, LAST_MODIFIED};
use http::response::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;
use tokio::sync::oneshot;
use tower_levee_core::front_end::Verdict;

use super::Marker;
use super::draft::{Draft, NotStored, not_stored};
use super::narrow::{narrow, remove_body};
use crate::http::body::{CacheBody, FullBody, buffer};
use crate::http::request::MissContext;
use crate::http::rules::conditional::Validators;
use crate::http::{CacheStatus, Reason};

/// Reads the body, if the head allows an entry. One of unknown length has `grace` to end.
pub(crate) async fn read_body<R: Body<Data = Bytes>>(
    miss: &MissContext,
    head: Parts,
    body: R,
    draft: Result<Draft, NotStored>,
    grace: Option<Duration>,
) -> (Response<CacheBody<R>>, Verdict) {
    let draft = match draft {
        Ok(draft) => draft,
        Err(why) => return stream(miss, head, CacheBody::untouched(body), why),
    };
    let limit = miss.layer.max_entry_size();
    let (mut body, reason) = match buffer(body, &head.headers, limit, grace).await {
        Ok(body) => return complete(miss, head, body, Ok(draft), CacheStatus::Stored),
        Err(unfinished) => unfinished,
    };
    let verdict = match reason {
        Reason::Streaming if draft.is_failure() => Verdict::Failed(None),
        Reason::Streaming => store_when_ended(draft, &mut body, limit),
        _ => {
            not_stored(reason, head.status, reason == Reason::Failed || draft.is_failure()).verdict
        }
    };
    stream(miss, head, body, NotStored { reason, verdict })
}

/// Ends a load whose body is all there. `if_stored` is its status if it becomes an entry.
pub(crate) fn complete<R: Body>(
    miss: &MissContext,
    mut head: Parts,
    body: FullBody,
    draft: Result<Draft, NotStored>,
    if_stored: CacheStatus,
) -> (Response<CacheBody<R>>, Verdict) {
    let entry = draft.and_then(|mut draft| {
        head.headers.extend(draft.add_etag(&body).map(|etag| (ETAG, etag)));
        draft.finish(&body)
    });
    let (status, verdict) = match entry {
        Ok(entry) => (if_stored, Verdict::Store(entry)),
        Err(why) => (count_not_stored(miss, why.reason), why.verdict),
    };
    let mut response = Response::from_parts(head, body);
    Marker::new(&miss.config, status).apply(&mut response);
    if miss.config.adds_status_header && status == if_stored {
        response.headers_mut().entry(AGE).or_insert(HeaderValue::from_static("0"));
    }
    if miss.flags.needs_narrowing {
        let validators = Validators::of(response.headers());
        narrow(&mut response, &validators, &miss.method, &miss.headers);
    }
    (response.map(CacheBody::full), verdict)
}

/// Ends a load whose body goes to its caller as it arrives.
fn stream<R: Body>(
    miss: &MissContext,
    head: Parts,
    body: CacheBody<R>,
    why: NotStored,
) -> (Response<CacheBody<R>>, Verdict) {
    // The load may have been sent without its caller's conditions, so they are answered here.
    let is_not_modified = miss.flags.needs_narrowing
        && matches!(why.verdict, Verdict::Uncacheable)
        && head.status == StatusCode::OK
        && (head.headers.contains_key(ETAG) || head.headers.contains_key(LAST_MODIFIED))
        && Validators::of(&head.headers).not_modified(&miss.headers);
    let mut response = Response::from_parts(head, body);
    Marker::new(&miss.config, count_not_stored(miss, why.reason)).apply(&mut response);
    if is_not_modified {
        remove_body(&mut response, StatusCode::NOT_MODIFIED);
    }
    (response, why.verdict)
}

/// Arranges for a body that is still open to be stored if it ends well.
fn store_when_ended<R: Body>(mut draft: Draft, body: &mut CacheBody<R>, limit: usize) -> Verdict {
    let (sender, receiver) = oneshot::channel();
    let on_end = move |body: FullBody| {
        draft.add_etag(&body);
        if let Ok(entry) = draft.finish(&body) {
            let _ = sender.send(entry);
        }
    };
    body.tee(limit, Box::new(on_end));
    Verdict::Streaming(receiver)
}

fn count_not_stored(miss: &MissContext, reason: Reason) -> CacheStatus {
    tracing::debug!(reason = reason.name(), "the response is not stored");
    miss.layer.meter().count_reason(reason as usize);
    CacheStatus::NotStored(reason)
}
