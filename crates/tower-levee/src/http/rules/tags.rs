//! The tags that a response gives itself, and what a write invalidates (RFC 9111, section 4.4, and
//! RFC 9875).

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, HeaderName};
use sfv::{List, ListEntry, Parser};
use tower_levee_core::front_end::Tag;
use url::Url;

use super::field::joined;

pub(crate) static CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");
const CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");
const CACHE_GROUP_INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// From `Cache-Tag` and `Cache-Groups`. `None` if one of them cannot be read: stored without its
/// tags, the response would outlive their purge.
pub(crate) fn of_response(headers: &HeaderMap) -> Option<Vec<String>> {
    let mut tags = groups(headers, &CACHE_GROUPS)?;
    for line in headers.get_all(&CACHE_TAG) {
        tags.extend(str::from_utf8(line.as_bytes()).ok()?.split(',').map(str::to_owned));
    }
    Some(tags)
}

/// What the response to a successful write to `path` on `host` invalidates, besides that path.
pub(crate) fn of_write(host: &str, path: &str, headers: &HeaderMap) -> Vec<Tag> {
    let locate = |name: HeaderName| {
        let reference = str::from_utf8(headers.get(name)?.as_bytes()).ok()?;
        let base = Url::parse(&format!("http://{host}{path}")).ok()?;
        let target = base.join(reference).ok()?;
        // Only the hosts are compared, because a balancer often changes the scheme and the port.
        (target.host() == base.host()).then(|| Tag::path(target.path()))
    };
    let groups = groups(headers, &CACHE_GROUP_INVALIDATION).unwrap_or_default();
    let paths = [LOCATION, CONTENT_LOCATION].into_iter().filter_map(locate);
    paths.chain(groups.iter().map(|group| Tag::named(group))).collect()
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
