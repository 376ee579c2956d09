//! Finding the variant of a URL that suits a request.

use http::HeaderMap;
use tower_levee_core::front_end::{AnyValue, Key, KeyBuf};

use super::StoredResponse;
use crate::http::Reason;

const MAX_KEYS: usize = 3;

/// The keys that one request tries, in memory or in the engine.
///
/// The first variant to be loaded is under the URL's key, and its `Vary` sends the requests that
/// it does not suit to longer keys. An origin whose `Vary` differs from one response to the next
/// can make that a chain, which is followed for [`MAX_KEYS`] keys.
pub(crate) struct VariantWalk<'a> {
    request: &'a HeaderMap,
    keys_tried: usize,
}

impl<'a> VariantWalk<'a> {
    #[inline]
    pub fn new(request: &'a HeaderMap) -> Self {
        Self { request, keys_tried: 0 }
    }

    /// Moves `key` on from the entry under it, which does not suit the request.
    pub fn advance(&mut self, key: &mut KeyBuf, mismatch: &StoredResponse) -> Result<(), Reason> {
        self.keys_tried += 1;
        mismatch.variant().ok_or(Reason::Authorization)?.extend_key(key, self.request);
        if self.keys_tried < MAX_KEYS { Ok(()) } else { Err(Reason::TooManyVariants) }
    }

    /// Advances, and gives the next key if a new variant may be loaded under it.
    pub fn advance_to_load(&mut self, key: &Key, mismatch: &AnyValue) -> Result<Key, Reason> {
        let is_other_variant =
            |stored: &&StoredResponse| stored.variant().is_some_and(|it| !it.suits(self.request));
        // If this is the request's own variant, only its `Authorization` is in the way.
        let mismatch =
            mismatch.downcast_ref().filter(is_other_variant).ok_or(Reason::Authorization)?;
        let mut next = KeyBuf::from(key.as_bytes());
        self.advance(&mut next, mismatch)?;
        let next = Key::new(next.as_bytes(), key.subject());
        mismatch.admits_variant(next.fingerprint()).then_some(next).ok_or(Reason::TooManyVariants)
    }
}
