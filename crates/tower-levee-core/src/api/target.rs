//! Reading the argument of an invalidation.

use super::InvalidateError;
use crate::model::{Tag, WrittenUrl, bare_path};

/// What to purge, and whether the argument was one that can match what its caller meant. The tags
/// are purged either way, in case an entry has exactly that text.
pub(super) struct Target {
    pub tags: Vec<Tag>,
    pub validity: Result<(), InvalidateError>,
}

impl Target {
    pub fn tags(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let (mut tags, mut problem) = (Vec::new(), None);
        for name in names {
            let name = name.as_ref();
            if !Tag::has_words(name) {
                problem = Some("the tag is empty");
            } else if !Tag::fits(name) {
                problem = Some("the tag is longer than 256 bytes, so no entry has it");
            }
            tags.extend(Tag::all_named(name));
        }
        Self::new(tags, problem)
    }

    /// `text` is a path or a whole URL.
    pub fn path(text: &str) -> Self {
        let (text, url) = (bare_path(text), WrittenUrl::split(text));
        let path = if url.has_scheme { url.path.unwrap_or("/") } else { text };
        if !path.starts_with('/') {
            let problem = "the path must begin with `/`, or be a whole URL";
            return Self::new(vec![Tag::path(path)], Some(problem));
        }
        let is_pattern =
            path.contains(['*', '{', '}']) || path.contains("/:") || path.contains("/<");
        let problem = is_pattern.then_some(
            "the path is a pattern, and only single paths are matched; give such pages a tag, or \
             percent-encode a `*`, `{`, `}`, `:` or `<` that is meant as it stands",
        );
        let mut tags = Tag::all_of_path(path);
        // `//shop.example/about` is a path with a repeated slash, or a URL without its scheme.
        if let Some(url) = text.strip_prefix("//").map(WrittenUrl::split)
            && url.host.contains(['.', ':'])
        {
            tags.extend(Tag::all_of_path(url.path.unwrap_or("/")));
        }
        Self::new(tags, problem)
    }

    fn new(tags: Vec<Tag>, problem: Option<&'static str>) -> Self {
        Self { tags, validity: problem.map(InvalidateError::bad_argument).map_or(Ok(()), Err) }
    }
}
