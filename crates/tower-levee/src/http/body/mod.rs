//! The body of what passes through the layer.

mod broadcast;
mod buffer;
mod errors;
mod pump;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use self::broadcast::Cause;
pub(crate) use self::broadcast::Reader;
pub(crate) use self::buffer::{buffer, declared_length, read_request};
pub(crate) use self::errors::can_follow;
pub(crate) use self::pump::share;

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
        Resumed { body: Pin<Box<B>> },
        Following { reader: Box<Reader>, make_error: fn(Cause) -> Option<B::Error> },
        Broken { error: Option<Box<B::Error>> },
    }
}

/// A body that is all in memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct FullBody {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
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
        Self { data: read, rest: Rest::Resumed { body } }
    }

    /// A body that is still arriving, and that other requests may be reading too.
    pub(super) fn following(reader: Reader) -> Self
    where
        B: 'static,
    {
        let rest = Rest::Following { reader: Box::new(reader), make_error: errors::make };
        Self { data: Bytes::new(), rest }
    }

    /// The body of a HEAD, which must not make a server claim a length of zero.
    pub(super) fn omitted() -> Self {
        Self::broken(Bytes::new(), None)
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
            RestProj::Resumed { body } => body.as_mut().poll_frame(cx),
            RestProj::Following { reader, make_error } => match ready!(reader.poll_frame(cx)) {
                // If the type has no error to give, the body must still not seem whole.
                Some(Err(cause)) => {
                    make_error(cause).map_or(Poll::Pending, |error| Poll::Ready(Some(Err(error))))
                }
                frame => Poll::Ready(frame.and_then(Result::ok).map(Ok)),
            },
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && match &self.rest {
                Rest::Trailers { trailers } => trailers.is_none(),
                Rest::Untouched { body } => body.is_end_stream(),
                Rest::Resumed { body, .. } => body.is_end_stream(),
                Rest::Following { .. } | Rest::Broken { .. } => false,
            }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Trailers { trailers: None } => SizeHint::with_exact(0),
            Rest::Untouched { body } => return body.size_hint(),
            Rest::Resumed { body, .. } => body.size_hint(),
            // With a known length, HTTP/1 could send no trailers, and a cut body would look whole.
            Rest::Trailers { .. } | Rest::Following { .. } | Rest::Broken { .. } => SizeHint::new(),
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

impl<B: Body> fmt::Debug for CacheBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBody").finish_non_exhaustive()
    }
}
