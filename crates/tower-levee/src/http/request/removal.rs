//! Taking out of a load what is not in its key, so that no response can show it to other callers.

use axum::extract::OriginalUri;
use http::header::COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};

use super::RequestFlags;
use super::inputs::{Inputs, Treatment};
use crate::http::rules::field;
use crate::http::rules::names::kind_of;

pub(crate) fn remove_unkeyed(request: &mut Parts, inputs: &Inputs, flags: RequestFlags) {
    if !inputs.removes_any() {
        return;
    }
    remove_headers(&mut request.headers, inputs, flags);
    remove_cookies(&mut request.headers, inputs, flags);
    if flags.loses_parameters {
        let original = request.extensions.get_mut::<OriginalUri>();
        let sent = original.as_ref().map_or(&request.uri, |original| &original.0).clone();
        for uri in original.map(|original| &mut original.0).into_iter().chain([&mut request.uri]) {
            *uri = without_lost_parameters(uri, &sent, inputs);
        }
    }
}

fn remove_headers(headers: &mut HeaderMap, inputs: &Inputs, flags: RequestFlags) {
    let is_removed = |name: &_| inputs.header(name, kind_of(name), flags) == Treatment::Remove;
    let removed: Vec<_> = headers.keys().filter(|&name| is_removed(name)).cloned().collect();
    for name in removed {
        headers.remove(name);
    }
}

fn remove_cookies(headers: &mut HeaderMap, inputs: &Inputs, flags: RequestFlags) {
    let (removed, kept): (Vec<_>, Vec<_>) = (headers.get_all(COOKIE).iter())
        .flat_map(field::cookies)
        .partition(|cookie| inputs.cookie(cookie, flags) == Treatment::Remove);
    if removed.is_empty() {
        return;
    }
    let mut line = HeaderValue::from_bytes(&kept.join(&b"; "[..])).expect("pieces of values");
    line.set_sensitive(headers.get_all(COOKIE).iter().any(HeaderValue::is_sensitive));
    if line.is_empty() {
        headers.remove(COOKIE);
    } else {
        headers.insert(COOKIE, line);
    }
}

/// The `name=value` pairs that the client `sent` and that no load sees.
pub(crate) fn lost_parameters<'a>(sent: &'a Uri, inputs: &Inputs) -> impl Iterator<Item = &'a str> {
    pairs(sent).filter(|pair| !inputs.keys_parameter(pair))
}

/// `uri` is the one that the client `sent`, or what a router or a rewrite has made of that. A
/// parameter that a rewrite has added is not the client's, and stays.
pub(crate) fn without_lost_parameters(uri: &Uri, sent: &Uri, inputs: &Inputs) -> Uri {
    let mut lost: Vec<_> = lost_parameters(sent, inputs).collect();
    lost.sort_unstable();
    let kept: Vec<_> = pairs(uri).filter(|pair| lost.binary_search(pair).is_err()).collect();
    let separator = if kept.is_empty() { "" } else { "?" };
    let target = format!("{}{separator}{}", uri.path(), kept.join("&"));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = parts.path_and_query.and(target.parse().ok());
    Uri::from_parts(parts).expect("a URI stays one without some of its parameters")
}

fn pairs(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().into_iter().flat_map(|query| query.split('&'))
}
