//! A response as the cache holds it.

mod codes;
mod fields;
mod first_format;
pub(super) mod format;
mod numbers;
mod templates;
#[cfg(test)]
mod tests;
pub(super) mod unpacked;
pub(super) mod walk;

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use tower_levee_core::front_end::{AnyValue, allocation};

use self::format::{Packed, StoredParts};
use super::body::Reader;
use super::request::RequestView;
use super::rules::bans;
use super::rules::vary::Variant;

/// The most variants that one instance loads beside an entry, during that entry's life.
const MAX_VARIANTS: usize = 32;

/// A response, packed as it is in Redis even where there is no Redis. So both tiers give the same
/// answer, and an entry keeps alive one buffer of its own and none of the origin's.
pub(crate) struct StoredResponse {
    /// It has been checked, so it can be unpacked.
    payload: Box<[u8]>,
    extras: Option<Box<Extras>>,
}

/// What most responses have no need of.
struct Extras {
    variant: Variant,
    /// The fingerprints of the keys that this entry has sent other requests on to.
    other_variants: Mutex<Vec<u64>>,
    /// The start of a body that is still arriving. Such a response is not in either tier.
    open_body: Option<Box<Reader>>,
}

/// Lets `Bytes` keep a response alive.
struct Owner(Arc<StoredResponse>);

impl StoredResponse {
    /// `None` if it has too many headers.
    pub fn new(parts: &StoredParts, open_body: Option<Reader>) -> Option<Arc<Self>> {
        Self::checked(format::encode(parts), open_body)
    }

    /// Makes a value for the engine of a payload from Redis, and gives its size.
    pub fn from_redis(payload: &[u8]) -> Option<(AnyValue, usize)> {
        let stored = match first_format::decode(payload) {
            // The first release stored responses that their origin had banned from other proxies.
            Some(parts) if bans::forbid_storing(&parts.headers) => return None,
            Some(parts) => Self::new(&parts, None)?,
            // Copying the payload frees the larger buffer that Redis's reply is a slice of.
            None => Self::checked(payload.into(), None)?,
        };
        let size = stored.size();
        Some((stored, size))
    }

    fn checked(payload: Box<[u8]>, open_body: Option<Reader>) -> Option<Arc<Self>> {
        let packed = Packed::of(&payload).filter(Packed::is_valid)?;
        let extras = (!packed.selectors.is_empty() || open_body.is_some()).then(|| {
            let coding = packed.headers.copies_of(&CONTENT_ENCODING, packed.body.len());
            Box::new(Extras {
                variant: Variant::new(packed.selectors(), &coding),
                other_variants: Mutex::default(),
                open_body: open_body.map(Box::new),
            })
        });
        Some(Arc::new(Self { payload, extras }))
    }

    /// What it holds outside itself, in bytes.
    pub fn size(&self) -> usize {
        let extras = |extras: &Extras| allocation(size_of::<Extras>()) + extras.variant.size();
        self.payload.len() + self.extras.as_deref().map_or(0, extras)
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Everything in it, unpacked. A hit needs only an [`Unpacked`](unpacked::Unpacked).
    pub fn parts(self: Arc<Self>) -> StoredParts {
        let payload = self.into_bytes();
        packed(&payload).parts(&payload)
    }

    /// The payload under a new reference count, which no other thread writes to.
    #[inline]
    fn into_bytes(self: Arc<Self>) -> Bytes {
        match self.open_body() {
            // A header that kept the reader alive would hold the body up.
            Some(_) => Bytes::copy_from_slice(&self.payload),
            None => Bytes::from_owner(Owner(self)),
        }
    }

    #[inline]
    pub fn open_body(&self) -> Option<&Reader> {
        self.extras.as_ref()?.open_body.as_deref()
    }

    /// `None` if it varies on nothing.
    #[inline]
    pub fn variant(&self) -> Option<&Variant> {
        self.extras.as_ref().map(|extras| &extras.variant)
    }

    #[inline]
    pub fn suits(&self, request: &RequestView<'_>) -> bool {
        let is_allowed = !request.flags.has_authorization || self.allows_authorization();
        is_allowed && self.variant().is_none_or(|variant| variant.suits(request.headers))
    }

    fn allows_authorization(&self) -> bool {
        packed(&self.payload).allows_authorization()
    }

    /// Whether the variant whose key has this fingerprint may be cached beside this one.
    pub fn admits_variant(&self, fingerprint: u64) -> bool {
        let Some(extras) = &self.extras else { return false };
        let mut others = extras.other_variants.lock().unwrap_or_else(PoisonError::into_inner);
        if others.len() + 1 < MAX_VARIANTS && !others.contains(&fingerprint) {
            others.push(fingerprint);
        }
        others.contains(&fingerprint)
    }
}

#[inline]
fn packed(payload: &[u8]) -> Packed<'_> {
    Packed::of(payload).expect("a stored response has been checked")
}

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.payload
    }
}
