//! The named reasons for not caching.

use http::HeaderValue;

macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident = $name:literal, $forward:literal;)*) => {
        /// Why a request goes past the cache, or a response is not stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(not(feature = "grpc"), allow(dead_code))]
        pub(crate) enum Reason {
            $($(#[$doc])* $reason,)*
        }

        impl Reason {
            pub const NAMES: &[&str] = &[$($name),*];

            /// Its value of `Cache-Status`.
            pub fn label(self) -> HeaderValue {
                match self {
                    $(Self::$reason => const { HeaderValue::from_static(concat!("levee; fwd=", $forward, "; detail=", $name)) },)*
                }
            }
        }
    };
}

reasons! {
    Method = "method", "method";
    Authorization = "authorization", "bypass";
    Cookie = "cookie", "bypass";
    /// A GET has a body, or a body that would be part of the key is too large or too slow.
    RequestBody = "request-body", "bypass";
    Upgrade = "upgrade", "bypass";
    /// `If-Match` or `If-Unmodified-Since`.
    Precondition = "precondition", "bypass";
    /// The layer's `cache_if` said no.
    Declined = "declined", "bypass";
    ClientNoStore = "client-no-store", "bypass";
    TooManyVariants = "too-many-variants", "bypass";
    EventStream = "event-stream", "bypass";
    SetCookie = "set-cookie", "miss";
    Private = "private", "miss";
    NoStore = "no-store", "miss";
    VaryStar = "vary-star", "miss";
    Status = "status", "miss";
    /// Neither the response nor the layer gives it a life.
    NoLifetime = "no-lifetime", "miss";
    TooLarge = "too-large", "miss";
    /// Too many, too long or malformed.
    Tags = "tags", "miss";
    /// The body was still open when the caller had to have it. It may yet be stored.
    Streaming = "streaming", "miss";
    /// The origin's answer to a HEAD, a range or a conditional request.
    Partial = "partial", "miss";
    /// A layer further in has the say.
    InnerLayer = "inner-layer", "miss";
    /// An error from the origin, or a body that broke off.
    Failed = "failed", "miss";
}

impl Reason {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
