//! Finding the variant of a URL that suits a request.

use http::HeaderMap;
use tower_levee_core::front_end::{AnyValue, Key, KeyBuf, Tag};

use super::StoredResponse;
use crate::http::Reason;

const MAX_KEYS: usize = 3;

/// The keys that one request tries, in memory or in the engine.
///
/// The first variant to be loaded is under the URL's key, and its `Vary` sends the requests that
/// it does not suit to longer keys. An origin whose `Vary` differs from one response to the next
/// can make that a chain, which is followed for [`MAX_KEYS`] keys.
pub(crate) struct VariantWalk<'a> {
    key: &'a mut KeyBuf,
    request: &'a HeaderMap,
    keys_tried: usize,
}

impl<'a> VariantWalk<'a> {
    #[inline]
    pub fn new(url_key: &'a mut KeyBuf, request: &'a HeaderMap) -> Self {
        Self { key: url_key, request, keys_tried: 0 }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }

    /// Moves on from the entry under the current key, which does not suit the request.
    #[inline]
    pub fn advance(&mut self, mismatch: &StoredResponse) -> Result<(), Reason> {
        self.keys_tried += 1;
        mismatch.parts().variant.extend_key(self.key, self.request);
        if self.keys_tried < MAX_KEYS { Ok(()) } else { Err(Reason::TooManyVariants) }
    }

    /// Advances, and gives the next key if a new variant may be loaded under it.
    pub fn advance_to_load(&mut self, mismatch: &AnyValue, path: Tag) -> Result<Key, Reason> {
        let mismatch = match mismatch.downcast_ref::<StoredResponse>() {
            Some(stored) if !stored.parts().variant.suits(self.request) => stored,
            // This is the request's own variant, so only its `Authorization` is in the way.
            _ => return Err(Reason::Authorization),
        };
        self.advance(mismatch)?;
        let key = Key::new(self.key(), path);
        mismatch.admits_variant(key.fingerprint()).then_some(key).ok_or(Reason::TooManyVariants)
    }
}
