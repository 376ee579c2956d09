//! Reading a body into memory, within a size and a time, without losing any of it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::Body;
use tokio::time::timeout;
use tower_levee_core::front_end::Room;

use super::{CacheBody, FullBody};
use crate::http::Reason;
use crate::http::rules::field::number;

/// How long a request body of unknown length may stay open before it is taken for a stream.
const REQUEST_GRACE: Duration = Duration::from_millis(250);

/// A body that is always ready must still yield, or no timeout could fire.
const FRAMES_PER_POLL: usize = 128;

/// Why reading stopped.
pub(super) enum Stop {
    /// With these trailers.
    Ended(Option<Box<HeaderMap>>),
    Enough,
}

pub(crate) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    number(headers.get(CONTENT_LENGTH)?.as_bytes())
}

/// Reads up to `limit` bytes, within `room` if there is one. A body of unknown length has `grace` to
/// end. If the body is not read to its end, the error gives it back from its start, with
/// `Streaming`, `TooLarge` or `Failed`.
pub(crate) async fn buffer<B: Body<Data = Bytes>>(
    body: B,
    declared: Option<u64>,
    limit: usize,
    grace: Duration,
    mut room: Option<&mut Room>,
) -> Result<FullBody, (CacheBody<B>, Reason)> {
    let hint = body.size_hint();
    if hint.lower().max(declared.unwrap_or(0)) > limit as u64 {
        return Err((CacheBody::untouched(body), Reason::TooLarge));
    }
    let (mut body, mut data) = (Box::pin(body), Bytes::new());
    let stop = if let Some(length) = declared.or(hint.exact()) {
        // A body that is one chunk is in memory already, so waiting for room would save nothing.
        let mut stop = read(body.as_mut(), &mut data, |read| read == 0).await;
        if let Ok(Stop::Enough) = stop {
            if let Some(room) = room.filter(|_| (data.len() as u64) < length) {
                room.grow_to(length as usize).await;
            }
            stop = read(body.as_mut(), &mut data, |read| read <= limit).await;
        }
        stop
    } else {
        let fits =
            |read| read <= limit && room.as_mut().is_none_or(|room| room.try_grow_for_now(read));
        timeout(grace, read(body.as_mut(), &mut data, fits)).await.unwrap_or(Ok(Stop::Enough))
    };
    let has_wrong_length =
        [declared, hint.exact()].iter().flatten().any(|&it| it != data.len() as u64);
    match stop {
        Err(error) => Err((CacheBody::broken(data, Some(error)), Reason::Failed)),
        Ok(Stop::Ended(trailers)) if data.len() > limit => {
            Err((CacheBody::full(FullBody { data, trailers }), Reason::TooLarge))
        }
        Ok(Stop::Ended(_)) if has_wrong_length => {
            Err((CacheBody::broken(data, None), Reason::Failed))
        }
        Ok(Stop::Ended(trailers)) => Ok(FullBody { data, trailers }),
        Ok(Stop::Enough) => {
            let reason = if data.len() > limit { Reason::TooLarge } else { Reason::Streaming };
            Err((CacheBody::resumed(data, body), reason))
        }
    }
}

/// The body of a request, with its bytes if it is small and ends promptly enough to be in a key.
pub(crate) async fn read_request<B: Body<Data = Bytes>>(
    body: B,
    headers: &HeaderMap,
    limit: usize,
) -> (CacheBody<B>, Option<Bytes>) {
    match buffer(body, declared_length(headers), limit, REQUEST_GRACE, None).await {
        Ok(full) if full.trailers.is_none() => (CacheBody::full(full.clone()), Some(full.data)),
        Ok(full) => (CacheBody::full(full), None),
        Err((body, _)) => (body, None),
    }
}

async fn read<B: Body<Data = Bytes>>(
    mut body: Pin<&mut B>,
    data: &mut Bytes,
    mut wants_more: impl FnMut(usize) -> bool,
) -> Result<Stop, B::Error> {
    poll_fn(|cx| poll_read(body.as_mut(), cx, data, &mut wants_more)).await
}

/// Appends to `data` for as long as `wants_more` says so of its length.
pub(super) fn poll_read<B: Body<Data = Bytes>>(
    mut body: Pin<&mut B>,
    cx: &mut Context<'_>,
    data: &mut Bytes,
    mut wants_more: impl FnMut(usize) -> bool,
) -> Poll<Result<Stop, B::Error>> {
    for _ in 0..FRAMES_PER_POLL {
        if !wants_more(data.len()) {
            return Poll::Ready(Ok(Stop::Enough));
        }
        match ready!(body.as_mut().poll_frame(cx)).transpose()?.map(|frame| frame.into_data()) {
            // Most bodies are one chunk, which is not copied.
            Some(Ok(chunk)) if data.is_empty() => *data = chunk,
            Some(Ok(chunk)) => {
                // Nothing else refers to the joined bytes, so they are not copied again.
                let mut joined = BytesMut::from(std::mem::take(data));
                joined.extend_from_slice(&chunk);
                *data = joined.freeze();
            }
            Some(Err(frame)) => {
                return Poll::Ready(Ok(Stop::Ended(frame.into_trailers().ok().map(Box::new))));
            }
            None => return Poll::Ready(Ok(Stop::Ended(None))),
        }
        if body.is_end_stream() {
            return Poll::Ready(Ok(Stop::Ended(None)));
        }
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}
