//! What an entry is stored under.
#![allow(missing_debug_implementations, reason = "a key can hold credentials")]

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::tag::Tag;
use super::weight::arc_allocation;

/// A key this long is built without allocating. With any more, the compiler clears the buffer by a
/// call to `memset`, which slows every hit.
const INLINE: usize = 224;

/// Joins fields into the bytes of a key, so that different fields never give the same bytes.
pub struct KeyBuf {
    inline: [u8; INLINE],
    len: usize,
    /// All the bytes, once they no longer fit inline.
    spilled: Vec<u8>,
}

impl KeyBuf {
    /// An empty key.
    #[inline]
    pub fn new() -> Self {
        Self { inline: [0; INLINE], len: 0, spilled: Vec::new() }
    }

    /// Adds a byte that says what the next fields mean.
    #[inline]
    pub fn mark(&mut self, mark: u8) {
        self.append(&[mark]);
    }

    /// Adds a field, behind its length.
    #[inline]
    pub fn field(&mut self, field: &[u8]) {
        const _: () = assert!(INLINE < u8::MAX as usize);
        match self.inline.get_mut(self.len..).and_then(|room| room.get_mut(..=field.len())) {
            Some([len, room @ ..]) => {
                *len = field.len() as u8;
                room.copy_from_slice(field);
                self.len += 1 + field.len();
            }
            _ => self.spill_field(field),
        }
    }

    #[cold]
    fn spill_field(&mut self, field: &[u8]) {
        match u8::try_from(field.len()) {
            Ok(len) if len < u8::MAX => self.mark(len),
            _ => {
                self.mark(u8::MAX);
                self.append(&(field.len() as u64).to_le_bytes());
            }
        }
        self.append(field);
    }

    /// The key so far.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        match self.inline.get_mut(self.len..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.spill(bytes),
        }
        self.len = end;
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        if self.spilled.is_empty() {
            self.spilled.reserve(2 * INLINE + bytes.len());
            self.spilled.extend_from_slice(&self.inline[..self.len]);
        }
        self.spilled.extend_from_slice(bytes);
    }
}

impl Default for KeyBuf {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&[u8]> for KeyBuf {
    /// Starts with the bytes of another key.
    fn from(bytes: &[u8]) -> Self {
        let mut buf = Self::new();
        buf.append(bytes);
        buf
    }
}

/// Takes the marks and fields of a [`KeyBuf`] apart again.
pub struct KeyReader<'a>(&'a [u8]);

impl<'a> KeyReader<'a> {
    /// Starts at the beginning of `key`.
    pub fn new(key: &'a [u8]) -> Self {
        Self(key)
    }

    /// Takes the next byte as a mark.
    pub fn mark(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Takes the next field.
    pub fn field(&mut self) -> Option<&'a [u8]> {
        let len = match self.mark()? {
            u8::MAX => u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?),
            len => len.into(),
        };
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    /// What has not been taken yet.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

/// The SHA-256 of a key's bytes.
pub(crate) type Digest = [u8; 32];

/// The first half of a key's digest, under which Redis keeps its entry and its lease.
pub type KeyName = [u8; 16];

/// A key that memory could not answer, with what Redis needs to know of it.
///
/// It is one allocation, so that a hit follows one pointer: the bytes, the digest, the subject.
#[derive(Clone)]
pub struct Key(Arc<[u8]>);

const TRAILER: usize = size_of::<Digest>() + size_of::<Tag>();

impl Key {
    /// How many [`implicit_tags`](Self::implicit_tags) it has.
    pub(crate) const IMPLICIT_TAGS: usize = 2;

    /// `bytes` come from a [`KeyBuf`]. `subject` is the tag of the path or user's key.
    pub fn new(bytes: &[u8], subject: Tag) -> Self {
        Self::with_digest(bytes, &Sha256::digest(bytes), subject)
    }

    /// The same key under the name that it has in Redis for one release. Its bytes stay as they
    /// are, because memory belongs to one release anyway.
    pub(crate) fn in_release(&self, release: &str) -> Self {
        // No key begins with this mark.
        let mut prefix = KeyBuf::from(&[0][..]);
        prefix.field(release.as_bytes());
        let digest = Sha256::new().chain_update(prefix.as_bytes()).chain_update(self.as_bytes());
        Self::with_digest(self.as_bytes(), &digest.finalize(), self.subject())
    }

    /// The same for an instance that may have no release.
    pub(crate) fn for_release(&self, release: Option<&str>) -> Self {
        release.map_or_else(|| self.clone(), |release| self.in_release(release))
    }

    fn with_digest(bytes: &[u8], digest: &[u8], subject: Tag) -> Self {
        let mut all = KeyBuf::from(bytes);
        all.append(digest);
        all.append(&subject.0);
        Self(all.as_bytes().into())
    }

    /// The bytes that memory compares.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..self.0.len() - TRAILER]
    }

    /// The tag of the key's path or user's key.
    pub fn subject(&self) -> Tag {
        Tag(*self.0.last_chunk().expect("a key ends in its subject"))
    }

    /// A short form, for tables in which a collision is harmless.
    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|i| self.digest()[i]))
    }

    /// What it costs in memory, in bytes.
    pub(super) fn weight(&self) -> usize {
        arc_allocation(self.0.len())
    }

    pub(crate) fn digest(&self) -> &Digest {
        self.0[self.0.len() - TRAILER..].first_chunk().expect("a key's digest follows its bytes")
    }

    pub(crate) fn name(&self) -> KeyName {
        std::array::from_fn(|i| self.digest()[i])
    }

    /// A tag for this key alone. It has no token, and only tells instances to drop their copies.
    pub(crate) fn own_tag(&self) -> Tag {
        Tag(self.name())
    }

    /// The tags that an entry under this key has before its load names any.
    pub(crate) fn implicit_tags(&self) -> [Tag; Self::IMPLICIT_TAGS] {
        [Tag::NAMESPACE, self.subject()]
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(fields: &[&[u8]]) -> Vec<u8> {
        let mut buf = KeyBuf::new();
        fields.iter().for_each(|field| buf.field(field));
        buf.as_bytes().to_vec()
    }

    #[test]
    fn every_split_of_the_same_bytes_is_another_key() {
        let text = [u8::MAX; 3 * INLINE];
        let keys: std::collections::HashSet<_> =
            (0..=text.len()).map(|at| joined(&[&text[..at], &text[at..]])).collect();
        assert_eq!(keys.len(), text.len() + 1);
    }

    #[test]
    fn a_long_key_keeps_all_its_fields() {
        let expected = [&[200][..], &[1; 200], &[100], &[2; 100], &[0]].concat();
        assert_eq!(joined(&[&[1; 200], &[2; 100], &[]]), expected);
    }
}
