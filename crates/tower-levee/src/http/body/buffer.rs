//! Reading a body into memory, within a size and a time, without losing any of it.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::Body;

use super::{CacheBody, FullBody};
use crate::http::Reason;
use crate::http::rules::field::number;

/// How long a request body of unknown length may stay open before it is taken for a stream.
const REQUEST_GRACE: Duration = Duration::from_millis(250);

/// Reads up to `limit` bytes. A body of unknown length has `grace` to end. If the body is not read
/// to its end, the error gives it back from its start, with `Streaming`, `TooLarge` or `Failed`.
pub(crate) async fn buffer<B: Body<Data = Bytes>>(
    body: B,
    headers: &HeaderMap,
    limit: usize,
    grace: Option<Duration>,
) -> Result<FullBody, (CacheBody<B>, Reason)> {
    let declared = headers.get(CONTENT_LENGTH).and_then(|length| number(length.as_bytes()));
    let hint = body.size_hint();
    if hint.lower().max(declared.unwrap_or(0)) > limit as u64 {
        return Err((CacheBody::untouched(body), Reason::TooLarge));
    }
    let lengths = [declared, hint.exact()];
    let mut body = Box::pin(body);
    let mut data = Bytes::new();
    let reading = read_to_end(body.as_mut(), &mut data, limit);
    let end = match grace {
        Some(grace) if lengths == [None, None] => tokio::time::timeout(grace, reading).await.ok(),
        _ => Some(reading.await),
    };
    let has_wrong_length = lengths.iter().flatten().any(|&length| length != data.len() as u64);
    match end {
        None => Err((CacheBody::resumed(data, body), Reason::Streaming)),
        Some(Err(error)) => Err((CacheBody::broken(data, Some(error)), Reason::Failed)),
        Some(_) if data.len() > limit => Err((CacheBody::resumed(data, body), Reason::TooLarge)),
        Some(_) if has_wrong_length => Err((CacheBody::broken(data, None), Reason::Failed)),
        Some(Ok(trailers)) => Ok(FullBody { data, trailers }),
    }
}

/// The body of a request, with its bytes if it is small and ends promptly enough to be in a key.
pub(crate) async fn read_request<B: Body<Data = Bytes>>(
    body: B,
    headers: &HeaderMap,
    limit: usize,
) -> (CacheBody<B>, Option<Bytes>) {
    match buffer(body, headers, limit, Some(REQUEST_GRACE)).await {
        Ok(full) if full.trailers.is_none() => (CacheBody::full(full.clone()), Some(full.data)),
        Ok(full) => (CacheBody::full(full), None),
        Err((body, _)) => (body, None),
    }
}

/// Stops early once `read` is past `limit`.
async fn read_to_end<B: Body<Data = Bytes>>(
    mut body: Pin<&mut B>,
    read: &mut Bytes,
    limit: usize,
) -> Result<Option<Box<HeaderMap>>, B::Error> {
    while read.len() <= limit {
        let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await else { break };
        match frame?.into_data() {
            // Most bodies are one chunk, which is not copied.
            Ok(chunk) if read.is_empty() => *read = chunk,
            Ok(chunk) => {
                // Nothing else refers to the joined bytes, so they are not copied again.
                let mut joined = BytesMut::from(std::mem::take(read));
                joined.extend_from_slice(&chunk);
                *read = joined.freeze();
            }
            Err(frame) => return Ok(frame.into_trailers().ok().map(Box::new)),
        }
        if body.is_end_stream() {
            break;
        }
        // A body that is always ready must still yield, or the timeout could never fire.
        tokio::task::coop::consume_budget().await;
    }
    Ok(None)
}
