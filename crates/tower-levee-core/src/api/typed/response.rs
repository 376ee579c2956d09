//! Lets `?` on a [`LoadError`] end an axum handler.

use std::any::Any;

use axum_core::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{HeaderValue, RETRY_AFTER};

use super::error::LoadError;

impl<E: 'static> LoadError<E> {
    /// The status that a handler should answer with: 503 at the origin limit, 504 after the load
    /// timeout, the load's own if it failed with a `StatusCode` or a status and a text, and otherwise 500.
    pub fn status(&self) -> StatusCode {
        match self.own_response() {
            Some((status, _)) => status,
            None if self.is_overloaded() => StatusCode::SERVICE_UNAVAILABLE,
            None if self.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// The status and the text of an error that was written for the client.
    fn own_response(&self) -> Option<(StatusCode, Option<&str>)> {
        let error: &dyn Any = &**self.inner()?;
        let bare = || error.downcast_ref().map(|&status| (status, None));
        let literal =
            || error.downcast_ref::<(_, &str)>().map(|&(status, text)| (status, Some(text)));
        let owned =
            || error.downcast_ref::<(_, String)>().map(|(status, text)| (*status, Some(&**text)));
        bare().or_else(literal).or_else(owned)
    }
}

impl<E: 'static> From<LoadError<E>> for StatusCode {
    fn from(error: LoadError<E>) -> Self {
        error.status()
    }
}

/// The response has the error's [`status`](LoadError::status), and the error in its extensions, for a
/// layer to log. The text of any other error than a status is not for clients, and is left out.
impl<E: Send + Sync + 'static> IntoResponse for LoadError<E> {
    fn into_response(self) -> Response {
        let mut response = match self.own_response() {
            Some((status, Some(text))) => (status, text.to_owned()).into_response(),
            _ => self.status().into_response(),
        };
        if self.is_overloaded() {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response.extensions_mut().insert(self);
        response
    }
}
