//! Telling a request that the body which it follows has broken off.
//!
//! The error must be of the inner service's type. Only the leader can have the origin's own, so the
//! others need a type that the layer can make.

use std::any::TypeId;
use std::convert::Infallible;
use std::io;

use tower_levee_core::BoxError;

use super::broadcast::Cause;
use crate::http::request::body::cast;

const MESSAGE: &str = "the response that this request was following broke off";

/// Whether a body with this error type can follow another request's.
pub(crate) fn can_follow<E: 'static>() -> bool {
    TypeId::of::<E>() == TypeId::of::<Infallible>() || make::<E>(None).is_some()
}

pub(super) fn make<E: 'static>(cause: Cause) -> Option<E> {
    let own = cause.and_then(|cause| Some(*cause.downcast().ok()?));
    let error = own
        .or_else(|| cast(axum::Error::new(MESSAGE)).ok())
        .or_else(|| cast(BoxError::from(MESSAGE)).ok())
        .or_else(|| cast(io::Error::other(MESSAGE)).ok());
    #[cfg(feature = "grpc")]
    let error = error.or_else(|| cast(tonic::Status::unavailable(MESSAGE)).ok());
    error
}
