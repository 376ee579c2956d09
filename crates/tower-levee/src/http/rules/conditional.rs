//! Answering `If-None-Match`, `If-Modified-Since` and `If-Range` (RFC 9110, section 13).

use std::time::SystemTime;

use http::header::{DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue};

use super::field::date;

/// What a response offers to conditional requests.
#[derive(Debug)]
pub(crate) struct Validators {
    etag: Option<HeaderValue>,
    last_modified: Option<SystemTime>,
    date: Option<SystemTime>,
}

impl Validators {
    pub fn of(response: &HeaderMap) -> Self {
        Self {
            etag: response.get(ETAG).cloned(),
            last_modified: response.get(LAST_MODIFIED).and_then(date),
            date: response.get(DATE).and_then(date),
        }
    }

    /// Whether the caller has this response already.
    pub fn not_modified(&self, request: &HeaderMap) -> bool {
        if request.contains_key(IF_NONE_MATCH) {
            let ours = self.etag().map(opaque);
            let mut theirs =
                request.get_all(IF_NONE_MATCH).iter().flat_map(|line| entity_tags(line.as_bytes()));
            return theirs.any(|tag| tag == b"*" || Some(opaque(tag)) == ours);
        }
        let since = request.get(IF_MODIFIED_SINCE).and_then(date);
        let modified = self.last_modified.or(self.date);
        matches!((modified, since), (Some(modified), Some(since)) if modified <= since)
    }

    /// Whether `If-Range`, if the request has one, names exactly this response.
    pub fn allows_range(&self, request: &HeaderMap) -> bool {
        let Some(condition) = request.get(IF_RANGE) else { return true };
        let tag = condition.as_bytes().trim_ascii();
        if tag.starts_with(b"\"") {
            return self.etag() == Some(tag);
        }
        let Some(modified) = self.last_modified else { return false };
        // A resource can change twice in a second, so a date counts only once that second is over.
        let is_strong = self.date.is_none_or(|date| modified < date);
        is_strong && date(condition) == Some(modified)
    }

    fn etag(&self) -> Option<&[u8]> {
        self.etag.as_ref().map(|etag| etag.as_bytes().trim_ascii())
    }
}

/// Splits a list of entity tags, which may hold commas and have no escapes.
fn entity_tags(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let splits = move |&byte: &u8| {
        quoted ^= byte == b'"';
        !quoted && byte == b','
    };
    line.split(splits).map(<[u8]>::trim_ascii).filter(|tag| !tag.is_empty())
}

/// A tag without its `W/` prefix.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}
