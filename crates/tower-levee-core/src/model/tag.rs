//! Everything that can be invalidated is a tag: a user's tag, a path, a key, the namespace.
//!
//! Storing and purging turn a text into the same tags: that of its exact form, and those of its
//! normal forms. So a purge errs towards more. The exact form is all that the first release knows,
//! and through it purges reach that release's entries, and its purges reach these.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

/// The most tags that an entry can be given. One with more is served but not stored.
pub const MAX_TAGS: usize = 1024;

/// The most that it can have once their words and all that it inherits are counted too.
pub(crate) const MAX_TAGS_IN_ALL: usize = 4 * MAX_TAGS;

/// The longest word in a tag, in bytes. An entry with a longer one is served but not stored.
pub const MAX_TAG_LEN: usize = 256;

/// The digest of a tag. Users' text reaches neither Redis keys nor the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub(crate) [u8; 16]);

impl Tag {
    /// Every entry has this tag.
    pub const NAMESPACE: Self = Self([0; 16]);

    /// The tag of exactly this name. Spaces around it do not count.
    pub fn named(name: &str) -> Self {
        Self::digest(b't', name.trim().as_bytes())
    }

    /// The tags that a user's text stands for: all of it, each part between commas, and each word,
    /// also without its double quotes. `Cache-Groups` needs those, and JSON and `{:?}` add them.
    pub fn all_named(text: &str) -> Vec<Self> {
        Self::map_forms(text, Self::named)
    }

    /// Calls `convert` with the text of each of those tags.
    pub(crate) fn map_forms<T>(text: &str, convert: impl Fn(&str) -> T) -> Vec<T> {
        if is_one_word(text) {
            return vec![convert(text)];
        }
        let unquoted = text.replace('"', "");
        let forms = [text].into_iter().chain(text.split(',')).chain(words(text));
        let forms = forms.chain(words(&unquoted));
        let forms = distinct(forms.map(str::trim).filter(|form| !form.is_empty()));
        forms.into_iter().map(convert).collect()
    }

    /// Whether a text has anything but separators.
    pub(crate) fn has_words(text: &str) -> bool {
        words(text).next().is_some()
    }

    /// Whether an entry with this text among its tags can be stored.
    pub(crate) fn fits(text: &str) -> bool {
        text.len() <= MAX_TAG_LEN || words(text).all(|word| word.len() <= MAX_TAG_LEN)
    }

    /// The tag of exactly this path, however it is percent-encoded. A query or fragment is ignored.
    pub fn path(path: &str) -> Self {
        Self::digest(b'p', &decoded(path))
    }

    /// The tag of a path without its final slash, its repeated slashes and its dot segments.
    pub fn normal_path(path: &str) -> Self {
        let (path, mut segments) = (decoded(path), Vec::new());
        for segment in path.split(|&byte| byte == b'/') {
            match segment {
                b"" | b"." => {}
                b".." => _ = segments.pop(),
                _ => segments.push(segment),
            }
        }
        Self::digest(b'p', &[b"/", &segments.join(&b'/')[..]].concat())
    }

    /// The tags that a purge of `path` ends.
    pub fn all_of_path(path: &str) -> Vec<Self> {
        let mut tags = vec![Self::path(path), Self::normal_path(path)];
        tags.dedup();
        tags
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
        let names = distinct(names.into_iter().map(str::trim).filter(|name| !name.is_empty()));
        if names.len() > MAX_TAGS || !names.iter().all(|name| Self::fits(name)) {
            return None;
        }
        let forms = names.into_iter().flat_map(Self::all_named);
        let tags = distinct(forms.chain(known.iter().copied()));
        (tags.len() <= MAX_TAGS_IN_ALL).then(|| tags.into_vec())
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

/// Each of `items` once, in order.
fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> SmallVec<[T; 4]> {
    let mut items: SmallVec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

/// Whether a text is plainly its only form, as nearly every tag is.
fn is_one_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b",\"".contains(&byte))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').flat_map(str::split_whitespace)
}

/// A path as it is spelled, without any query or fragment.
pub(crate) fn bare_path(path: &str) -> &str {
    let end = path.bytes().position(|byte| matches!(byte, b'?' | b'#'));
    path[..end.unwrap_or(path.len())].trim()
}

fn decoded(path: &str) -> Cow<'_, [u8]> {
    percent_decode_str(bare_path(path)).into()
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
    fn a_text_keeps_the_tag_that_the_first_release_gave_it() {
        for name in ["a b", "city:Paris,TX"] {
            assert!(Tag::all_named(name).contains(&Tag::digest(b't', name.as_bytes())));
        }
        let exact_and_normal = ["/about/", "/about"].map(|path| Tag::digest(b'p', path.as_bytes()));
        assert_eq!(Tag::all_of_path("/about/"), exact_and_normal);
        assert_eq!(Tag::all_of_path("/"), [Tag::digest(b'p', b"/")]);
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
        assert_eq!(Tag::collect([&*names.join(" ")], &[]).unwrap().len(), names.len() + 1);
        let words = [" ", "a ", "b ", "c "].map(|end| names.join(end));
        assert_eq!(Tag::collect(words.iter().map(String::as_str), &[]), None);
    }
}
