//! The tags that a response gives itself, and what a write invalidates (RFC 9111, section 4.4, and
//! RFC 9875).

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, HeaderName};
use sfv::{List, ListEntry, Parser};
use tower_levee_core::front_end::Tag;
use url::Url;

use super::field::joined;

pub(crate) static CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");
const SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");
const CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");
const CACHE_GROUP_INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// From `Cache-Tag`, `Surrogate-Key` and `Cache-Groups`. `None` if one of them cannot be read:
/// stored without its tags, the response would outlive their purge.
pub(crate) fn of_response(headers: &HeaderMap) -> Option<Vec<String>> {
    let mut tags = groups(headers, &CACHE_GROUPS)?;
    for (name, separator) in [(&CACHE_TAG, ','), (&SURROGATE_KEY, ' ')] {
        for line in headers.get_all(name) {
            tags.extend(str::from_utf8(line.as_bytes()).ok()?.split(separator).map(str::to_owned));
        }
    }
    Some(tags)
}

/// Whether these headers or trailers give a response any tags.
pub(crate) fn are_in(fields: &HeaderMap) -> bool {
    of_response(fields).is_none_or(|tags| !tags.is_empty())
}

/// What the response to a successful write to `url` invalidates, besides that URL's path.
pub(crate) fn of_write(url: Option<&Url>, headers: &HeaderMap) -> Vec<Tag> {
    let locate = |name: HeaderName| {
        let reference = str::from_utf8(headers.get(name)?.as_bytes()).ok()?;
        let target = url?.join(reference).ok()?;
        // Only the hosts are compared, because a balancer often changes the scheme and the port.
        (target.host() == url?.host()).then(|| Tag::all_of_path(target.path()))
    };
    let groups = groups(headers, &CACHE_GROUP_INVALIDATION).unwrap_or_default();
    let paths = [LOCATION, CONTENT_LOCATION].into_iter().filter_map(locate);
    paths.chain(groups.iter().map(|group| Tag::all_named(group))).flatten().collect()
}

fn groups(headers: &HeaderMap, name: &HeaderName) -> Option<Vec<String>> {
    let Some(value) = joined(headers, name) else { return Some(Vec::new()) };
    let name = |entry: ListEntry| {
        let ListEntry::Item(item) = entry else { return None };
        let string = item.bare_item.as_string().map(|string| string.as_str());
        string.or(item.bare_item.as_token().map(|token| token.as_str())).map(str::to_owned)
    };
    Parser::new(&value).parse::<List>().ok()?.into_iter().map(name).collect()
}
