//! A write through the layer invalidates its path.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::request::Parts;
use http::{HeaderMap, Request, StatusCode};
use tower_levee_core::front_end::{FrontEnd, Tag};
use url::Url;

use super::key::original_uri;
use super::url_of;
use crate::http::rules::tags;

/// A request extension that all layers share. One that caches the request by its body sets it.
#[derive(Clone, Default)]
pub(super) struct ReadMark(Arc<AtomicBool>);

/// Tells the other layers, further out and further in, that this request changes nothing.
pub(crate) fn mark_as_read(request: &mut Parts) {
    request.extensions.get_or_insert_default::<ReadMark>().0.store(true, Relaxed);
}

pub(crate) fn is_marked_as_read<B>(request: &Request<B>) -> bool {
    request.extensions().get::<ReadMark>().is_some_and(|mark| mark.0.load(Relaxed))
}

/// A write that has gone to the inner service. If it fails, panics or times out, it may still
/// have taken effect, so dropping this invalidates its path.
pub(crate) struct PendingWrite<'a> {
    front: &'a FrontEnd,
    url: Option<Url>,
    path: String,
    read_mark: ReadMark,
    is_answered: bool,
}

impl<'a> PendingWrite<'a> {
    pub fn new<B>(front: &'a FrontEnd, request: &mut Request<B>) -> Self {
        let read_mark = request.extensions_mut().get_or_insert_default::<ReadMark>().clone();
        let uri = original_uri(request);
        let url = url_of(uri, request.headers());
        Self { front, url, path: uri.path().to_owned(), read_mark, is_answered: false }
    }

    /// Invalidates the path and whatever the response names, if the write succeeded.
    pub async fn finish(mut self, status: StatusCode, headers: &HeaderMap) {
        self.is_answered = true;
        let succeeded = status.is_success() || status.is_redirection();
        if !succeeded || self.read_mark.0.load(Relaxed) {
            return;
        }
        let mut tags = tags::of_write(self.url.as_ref(), headers);
        tags.extend(Tag::all_of_path(&self.path));
        // The write has succeeded either way, and an invalidation that fails is queued.
        if let Err(error) = self.front.invalidate(tags).await {
            tracing::debug!(%error, path = self.path, "a write's invalidation has not reached the fleet");
        }
    }
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        if !self.is_answered && !self.read_mark.0.load(Relaxed) {
            drop(self.front.invalidate(Tag::all_of_path(&self.path)));
        }
    }
}
