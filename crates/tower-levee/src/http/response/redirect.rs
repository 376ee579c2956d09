//! Giving a redirect the query parameters that its load did not see.
//!
//! A handler that redirects usually passes its query on. The load had none of the ignored
//! parameters, and the page at the other end may want them, so each visitor gets their own back.

use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, Response, Uri};
use url::Url;

use crate::http::request::inputs::{Inputs, parameter_name};
use crate::http::request::removal::{lost_parameters, without_lost_parameters};
use crate::http::request::{RequestView, url_of};

#[inline]
pub(crate) fn restore_parameters<B>(
    response: &mut Response<B>,
    request: &RequestView<'_>,
    inputs: &Inputs,
) {
    if let Some(sent) = request.lossy_uri
        && response.status().is_redirection()
        && let Some(location) = response.headers_mut().get_mut(LOCATION)
        && let Some(restored) = with_parameters(location, sent, request.headers, inputs)
    {
        *location = restored;
    }
}

#[cold]
fn with_parameters(
    location: &HeaderValue,
    sent: &Uri,
    headers: &HeaderMap,
    inputs: &Inputs,
) -> Option<HeaderValue> {
    let location = str::from_utf8(location.as_bytes()).ok()?;
    let source = url_of(&without_lost_parameters(sent, sent, inputs), headers)?;
    let target = source.join(location).ok()?;
    if !continues_visit(&source, &target) {
        return None;
    }
    // What the handler has set itself holds.
    let is_set = |pair: &str| target.query_pairs().any(|(name, _)| name == parameter_name(pair));
    let lost: Vec<_> =
        lost_parameters(sent, inputs).filter(|pair| !pair.is_empty() && !is_set(pair)).collect();
    if lost.is_empty() {
        return None;
    }
    let (start, fragment) = location.split_at(location.find('#').unwrap_or(location.len()));
    let separator = match start.split_once('?') {
        None => "?",
        Some((_, "")) => "",
        Some(_) => "&",
    };
    format!("{start}{separator}{}{fragment}", lost.join("&")).try_into().ok()
}

/// Whether a redirect stays on the site, or shows that the handler passes the request's path or
/// query on. Any other leads to a third party, who must not get the visitor's parameters.
fn continues_visit(source: &Url, target: &Url) -> bool {
    let has_same_query = target.query().unwrap_or_default() == source.query().unwrap_or_default();
    let is_passed_on = target.query().is_some() || target.path() == source.path();
    target.host() == source.host() || (has_same_query && is_passed_on)
}
