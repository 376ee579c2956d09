//! Cutting a whole response down to what a HEAD, a conditional or a range request asks for.

use http::header::{
    CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE, TRAILER,
};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};

use crate::http::body::FullBody;
use crate::http::rules::conditional::Validators;
use crate::http::rules::range::{Selection, select};
use crate::http::rules::revalidation::nonce_headers;

pub(crate) fn narrow(
    response: &mut Response<FullBody>,
    validators: &Validators,
    method: &Method,
    request: &HeaderMap,
) {
    let status = response.status();
    let len = response.body().data.len();
    if status.is_success() && validators.not_modified(request) {
        return remove_body(response, StatusCode::NOT_MODIFIED);
    }
    if method == Method::HEAD {
        *response.body_mut() = FullBody::default();
        if status != StatusCode::NO_CONTENT {
            response.headers_mut().insert(CONTENT_LENGTH, len.into());
        }
        return;
    }
    let Some(range) = request.get(RANGE) else { return };
    if status != StatusCode::OK || !validators.allows_range(request) {
        return;
    }
    let selected = match select(range.as_bytes(), len) {
        Selection::Whole => return,
        Selection::Unsatisfiable => {
            remove_body(response, StatusCode::RANGE_NOT_SATISFIABLE);
            "*".to_owned()
        }
        Selection::Part(range) => {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            *response.body_mut() =
                FullBody { data: response.body().data.slice(range.clone()), trailers: None };
            response.headers_mut().insert(CONTENT_LENGTH, range.len().into());
            response.headers_mut().remove(TRAILER);
            format!("{}-{}", range.start, range.end - 1)
        }
    };
    let content_range = HeaderValue::try_from(format!("bytes {selected}/{len}"));
    response.headers_mut().insert(CONTENT_RANGE, content_range.expect("digits and punctuation"));
}

/// Drops the body and the headers that describe it.
pub(crate) fn remove_body<B: Default>(response: &mut Response<B>, status: StatusCode) {
    *response.status_mut() = status;
    *response.body_mut() = B::default();
    let described = [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, TRAILER];
    for name in described.into_iter().chain(nonce_headers(response.headers())) {
        response.headers_mut().remove(name);
    }
}
