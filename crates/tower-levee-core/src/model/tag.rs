//! Everything that can be invalidated is a tag: a user's tag, a path, a key, the namespace.

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

/// The most tags that an entry can have. One with more is served but not stored.
pub const MAX_TAGS: usize = 128;

/// The longest tag, in bytes. An entry with a longer one is served but not stored.
pub const MAX_TAG_LEN: usize = 256;

/// The digest of a tag. Users' text reaches neither Redis keys nor the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub(crate) [u8; 16]);

impl Tag {
    /// Every entry has this tag.
    pub const NAMESPACE: Self = Self([0; 16]);

    /// A user's tag. Spaces around it do not count.
    pub fn named(name: &str) -> Self {
        Self::digest(b't', name.trim().as_bytes())
    }

    /// The tag of every entry under a path, however that is percent-encoded. A query or fragment
    /// is ignored.
    pub fn path(path: &str) -> Self {
        let path = path.split(['?', '#']).next().unwrap_or_default().trim();
        Self::digest(b'p', &std::borrow::Cow::from(percent_decode_str(path)))
    }

    /// The tag of a user's key among the typed values called `name`.
    pub(crate) fn key(name: &str, key: &str) -> Self {
        Self::digest(
            b'k',
            &[&(name.len() as u64).to_le_bytes(), name.as_bytes(), key.as_bytes()].concat(),
        )
    }

    /// The distinct tags among `names` and `known`, or `None` if they pass a limit.
    pub fn collect<'a>(
        names: impl IntoIterator<Item = &'a str>,
        known: &[Self],
    ) -> Option<Vec<Self>> {
        let mut tags = known.to_vec();
        for name in names.into_iter().map(str::trim).filter(|name| !name.is_empty()) {
            let tag = (name.len() <= MAX_TAG_LEN).then(|| Self::named(name))?;
            if !tags.contains(&tag) {
                tags.push(tag);
            }
            if tags.len() > MAX_TAGS {
                return None;
            }
        }
        Some(tags)
    }

    /// A short form, for tables in which a collision costs only a miss.
    #[inline]
    pub fn fingerprint(self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }

    fn digest(kind: u8, text: &[u8]) -> Self {
        let digest = Sha256::new().chain_update([kind]).chain_update(text).finalize();
        Self(std::array::from_fn(|i| digest[i]))
    }
}

/// The random value that Redis holds for a tag until the tag is purged.
pub type Token = [u8; 8];

pub(crate) type Tags = SmallVec<[Tag; 2]>;

/// The tokens of an entry's tags, in the same order.
pub type Tokens = SmallVec<[Token; 2]>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_path_are_one_tag() {
        assert_eq!(Tag::path("/caf%C3%a9?x=1"), Tag::path("/café"));
        assert_ne!(Tag::path("/a%3Fb"), Tag::path("/a"));
    }

    #[test]
    fn kinds_of_tag_never_meet() {
        assert_ne!(Tag::path("/a"), Tag::named("/a"));
        assert_ne!(Tag::key("", "/a"), Tag::named("/a"));
    }

    #[test]
    fn limits_count_distinct_tags() {
        let names: Vec<_> = (0..=MAX_TAGS).map(|n| n.to_string()).collect();
        let within = names[..MAX_TAGS].iter().map(String::as_str);
        assert_eq!(Tag::collect(within.chain([" 0 ", ""]), &[]).unwrap().len(), MAX_TAGS);
        assert_eq!(Tag::collect(names.iter().map(String::as_str), &[]), None);
        assert_eq!(Tag::collect([&*"x".repeat(MAX_TAG_LEN + 1)], &[]), None);
    }
}
