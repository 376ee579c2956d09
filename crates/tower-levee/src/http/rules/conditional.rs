//! Answering `If-None-Match`, `If-Modified-Since` and `If-Range` (RFC 9110, section 13).

use std::time::{SystemTime, UNIX_EPOCH};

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
            last_modified: last_modified(response),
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

/// When a response last changed, if it says so and can be believed.
pub(crate) fn last_modified(response: &HeaderMap) -> Option<SystemTime> {
    response.get(LAST_MODIFIED).and_then(date).filter(|&time| !is_placeholder(time))
}

/// Whether this is a date that reproducible builds give to every file, whatever it holds. Most
/// choose one from before the web: 1970, 1980 or 1985. Bazel has the start of 2000 and of 2010.
pub(crate) fn is_placeholder(time: SystemTime) -> bool {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    matches!(seconds, ..631_152_000 | 946_684_800 | 1_262_304_000)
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
pub(crate) fn opaque(tag: &[u8]) -> &[u8] {
    let tag = tag.trim_ascii();
    tag.strip_prefix(b"W/").unwrap_or(tag)
}
