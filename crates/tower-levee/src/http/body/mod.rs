//! The body of what passes through the layer.

mod buffer;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pub(crate) use self::buffer::{buffer, read_request};

pin_project! {
    /// A body from the cache, or a body of type `B`, whose start the layer may have buffered.
    pub struct CacheBody<B: Body> {
        data: Bytes,
        #[pin]
        rest: Rest<B>,
    }
}

pin_project! {
    #[project = RestProj]
    enum Rest<B: Body> {
        Trailers { trailers: Option<Box<HeaderMap>> },
        Untouched { #[pin] body: B },
        Resumed { body: Pin<Box<B>>, tee: Option<Box<Tee>> },
        Broken { error: Option<Box<B::Error>> },
    }
}

/// A body that is all in memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct FullBody {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
}

/// Copies a body as it goes by, and hands it over if it ends within `limit`.
struct Tee {
    data: BytesMut,
    limit: usize,
    on_end: Box<dyn FnOnce(FullBody) + Send + Sync>,
}

impl<B: Body> CacheBody<B> {
    #[inline]
    pub(crate) fn full(FullBody { data, trailers }: FullBody) -> Self {
        Self { data, rest: Rest::Trailers { trailers } }
    }

    #[inline]
    pub(super) fn untouched(body: B) -> Self {
        Self { data: Bytes::new(), rest: Rest::Untouched { body } }
    }

    fn resumed(read: Bytes, body: Pin<Box<B>>) -> Self {
        Self { data: read, rest: Rest::Resumed { body, tee: None } }
    }

    /// Gives `on_end` a copy of a partly read body, if it ends within `limit`.
    pub(super) fn tee(&mut self, limit: usize, on_end: Box<dyn FnOnce(FullBody) + Send + Sync>) {
        if let Rest::Resumed { tee, .. } = &mut self.rest {
            *tee = Some(Box::new(Tee { data: self.data[..].into(), limit, on_end }));
        }
    }

    /// Without an error the body just ends, and the server notices that its length is wrong.
    fn broken(read: Bytes, error: Option<B::Error>) -> Self {
        Self { data: read, rest: Rest::Broken { error: error.map(Box::new) } }
    }
}

impl<B: Body> Default for CacheBody<B> {
    fn default() -> Self {
        Self::full(FullBody::default())
    }
}

impl<B: Body<Data = Bytes>> Body for CacheBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        if !this.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.data)))));
        }
        match this.rest.project() {
            RestProj::Trailers { trailers } => {
                Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))))
            }
            RestProj::Untouched { body } => body.poll_frame(cx),
            RestProj::Broken { error } => Poll::Ready(error.take().map(|error| Err(*error))),
            RestProj::Resumed { body, tee } => {
                let frame = ready!(body.as_mut().poll_frame(cx));
                *tee = match (tee.take(), &frame) {
                    (Some(tee), Some(Ok(frame))) => tee.copy(Some(frame), body.is_end_stream()),
                    (Some(tee), None) => tee.copy(None, true),
                    _ => None,
                };
                Poll::Ready(frame)
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && match &self.rest {
                Rest::Trailers { trailers } => trailers.is_none(),
                Rest::Untouched { body } => body.is_end_stream(),
                Rest::Resumed { body, .. } => body.is_end_stream(),
                Rest::Broken { .. } => false,
            }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Trailers { trailers: None } => SizeHint::with_exact(0),
            Rest::Untouched { body } => return body.size_hint(),
            Rest::Resumed { body, .. } => body.size_hint(),
            // With a known length, HTTP/1 could send no trailers, and a cut body would look whole.
            Rest::Trailers { .. } | Rest::Broken { .. } => SizeHint::new(),
        };
        let held = self.data.len() as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(held));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(held));
        }
        hint
    }
}

impl Tee {
    /// Returns itself for as long as there is more to copy. A server stops polling a body that
    /// says it has ended, so the end must be noticed with the last frame.
    fn copy(mut self: Box<Self>, frame: Option<&Frame<Bytes>>, is_last: bool) -> Option<Box<Self>> {
        let data = frame.and_then(Frame::data_ref).map_or(&[][..], |data| data);
        if self.data.len() + data.len() > self.limit {
            return None;
        }
        self.data.extend_from_slice(data);
        let trailers = frame.and_then(Frame::trailers_ref).cloned().map(Box::new);
        if !is_last && trailers.is_none() {
            return Some(self);
        }
        (self.on_end)(FullBody { data: self.data.freeze(), trailers });
        None
    }
}

impl<B: Body> fmt::Debug for CacheBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBody").finish_non_exhaustive()
    }
}
