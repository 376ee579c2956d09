//! What differs between plain HTTP and a protocol that is carried by it.

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower_levee_core::front_end::Refusal;

/// A protocol's own judgement of a response, before the rules of HTTP caching have theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "grpc"), allow(dead_code))]
pub(crate) enum Quality {
    Good,
    /// A proper answer, but not one to keep.
    Unfit,
    Failed,
}

pub(crate) trait Protocol: Send + Sync {
    /// Judges a response by its head.
    fn head(&self, _status: StatusCode, _headers: &HeaderMap) -> Quality {
        Quality::Good
    }

    /// Judges a response with a good head by the rest.
    fn end(&self, _body: &[u8], _trailers: Option<&HeaderMap>) -> Quality {
        Quality::Good
    }

    /// Takes out of a request what must not bind the others whom its load serves.
    fn depersonalize(&self, _request: &mut HeaderMap) {}

    fn refuse(&self, refusal: &Refusal) -> Response<()>;
}

pub(super) struct Http;

impl Protocol for Http {
    fn refuse(&self, refusal: &Refusal) -> Response<()> {
        let mut response = Response::new(());
        *response.status_mut() = match refusal {
            Refusal::Failed(_) => StatusCode::BAD_GATEWAY,
            Refusal::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Refusal::Overloaded => {
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        response
    }
}
