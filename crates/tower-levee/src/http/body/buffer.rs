//! Reading a body into memory, within a size and a time, without losing any of it.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use http_body::Body;

use super::{CacheBody, FullBody};
use crate::http::rules::field::number;

/// How long a request body of unknown length may stay open before it is taken for a stream.
const REQUEST_GRACE: Duration = Duration::from_millis(250);

pub(crate) enum Buffered<B: Body> {
    Full(FullBody),
    /// It is still open: what has been read, and the rest.
    Open(Bytes, Pin<Box<B>>),
    TooLarge(CacheBody<B>),
    /// It gave an error, or had another length than it declared.
    Broken(CacheBody<B>),
}

/// Reads up to `limit` bytes. A body of unknown length has `grace` to end.
pub(crate) async fn buffer<B: Body<Data = Bytes>>(
    body: B,
    headers: &HeaderMap,
    limit: usize,
    grace: Option<Duration>,
) -> Buffered<B> {
    let declared = headers.get(CONTENT_LENGTH).and_then(|length| number(length.as_bytes()));
    let hint = body.size_hint();
    if hint.lower().max(declared.unwrap_or(0)) > limit as u64 {
        return Buffered::TooLarge(CacheBody::untouched(body));
    }
    let lengths = [declared, hint.exact()];
    let mut body = Box::pin(body);
    let mut read = Chunks::default();
    let reading = read_to_end(body.as_mut(), &mut read, limit);
    let end = match grace {
        Some(grace) if lengths == [None, None] => tokio::time::timeout(grace, reading).await.ok(),
        _ => Some(reading.await),
    };
    let data = read.into_bytes();
    let has_wrong_length = lengths.iter().flatten().any(|&length| length != data.len() as u64);
    match end {
        None => Buffered::Open(data, body),
        Some(Err(error)) => Buffered::Broken(CacheBody::broken(data, Some(error))),
        Some(_) if data.len() > limit => Buffered::TooLarge(CacheBody::resumed(data, body, None)),
        Some(_) if has_wrong_length => Buffered::Broken(CacheBody::broken(data, None)),
        Some(Ok(trailers)) => Buffered::Full(FullBody { data, trailers }),
    }
}

/// The body of a request, with its bytes if it is small and ends promptly enough to be in a key.
pub(crate) async fn read_request<B: Body<Data = Bytes>>(
    body: B,
    headers: &HeaderMap,
    limit: usize,
) -> (CacheBody<B>, Option<Bytes>) {
    match buffer(body, headers, limit, Some(REQUEST_GRACE)).await {
        Buffered::Full(full) => {
            let bytes = full.trailers.is_none().then(|| full.data.clone());
            (CacheBody::full(full), bytes)
        }
        Buffered::Open(read, rest) => (CacheBody::resumed(read, rest, None), None),
        Buffered::TooLarge(body) | Buffered::Broken(body) => (body, None),
    }
}

/// Stops early once `read` is past `limit`.
async fn read_to_end<B: Body<Data = Bytes>>(
    mut body: Pin<&mut B>,
    read: &mut Chunks,
    limit: usize,
) -> Result<Option<Box<HeaderMap>>, B::Error> {
    while read.len() <= limit {
        let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await else { break };
        match frame?.into_data() {
            Ok(data) => read.push(data),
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

/// Joins the chunks of a body. Most bodies have only one, which is not copied.
#[derive(Default)]
struct Chunks {
    only: Bytes,
    joined: BytesMut,
}

impl Chunks {
    fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.only } else { self.joined.freeze() }
    }
}
