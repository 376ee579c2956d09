//! Which of a request's extensions might say who its caller is.
//!
//! A layer further out can turn a credential into an extension and remove the header. The key
//! cannot hold a value of an unknown type, so such a request goes past the cache.
//!
//! `Extensions` cannot be iterated, but its `Debug` lists the names of its types. That also works
//! for types that are private, or that belong to crates which this one does not depend on.

use std::any::type_name;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use axum::extract::{ConnectInfo, MatchedPath, NestedPath, OriginalUri};
use http::Extensions;
use tower_levee_core::Cache;

use super::RequestFlags;
use super::outer::OuterLoad;
use super::write::ReadMark;
use crate::http::config::Config;

/// Whether the extensions let a request use the cache. `unknown` hears of each type that does not.
#[inline]
pub(crate) fn allow_caching(
    extensions: &Extensions,
    flags: RequestFlags,
    config: &Config,
    unknown: &UnknownTypes,
) -> bool {
    extensions.is_empty()
        || (flags.has_original_uri && are_all_from_axum(extensions))
        || check_names(extensions, flags, config, unknown)
}

/// Recognises what axum alone adds by its types, which is much quicker than reading names.
#[inline]
fn are_all_from_axum(extensions: &Extensions) -> bool {
    // With the matched path, the router always adds the original URI and the path's parameters.
    let others = extensions.get::<MatchedPath>().and(extensions.len().checked_sub(3));
    let has_address = || extensions.get::<ConnectInfo<SocketAddr>>().is_some();
    match others {
        Some(0) => true,
        Some(1) => has_address() || is_nested(extensions),
        Some(2) => has_address() && is_nested(extensions),
        _ => false,
    }
}

#[inline]
fn is_nested(extensions: &Extensions) -> bool {
    extensions.get::<NestedPath>().is_some()
}

#[inline(never)]
fn check_names(
    extensions: &Extensions,
    flags: RequestFlags,
    config: &Config,
    unknown: &UnknownTypes,
) -> bool {
    // With these options, the user has said what counts.
    let is_declared =
        is_keyed(flags, config) || config.inputs.is_shared || config.inputs.trust_vary;
    let mut may_be_our_nest = true;
    let mut is_allowed = true;
    let listed = for_each_name(extensions, |name| {
        let is_known = match name {
            // Under a nested router of another version of axum the whole path is out of reach, and
            // two routes would share a key. None of those options makes up for that.
            NESTED_PATH => std::mem::take(&mut may_be_our_nest) && is_nested(extensions),
            _ => is_declared || (flags.has_original_uri && is_route(name)) || is_harmless(name),
        };
        if !is_known && !config.ignored_extensions.iter().any(|ignored| ignored == name) {
            is_allowed = false;
            unknown.log_once(name);
        }
    });
    is_allowed && (listed == extensions.len() || is_declared)
}

/// Whether the key holds what the user has taken from the extensions.
pub(crate) fn is_keyed(flags: RequestFlags, config: &Config) -> bool {
    flags.names_caller || !config.key_parts.is_empty()
}

/// The types that a layer further in need not ask about, because `is_keyed` further out.
pub(crate) fn accounted_for(extensions: &Extensions) -> Vec<Cow<'static, str>> {
    let mut names = Vec::new();
    for_each_name(extensions, |name| {
        names.extend((name != NESTED_PATH).then(|| name.to_owned().into()));
    });
    names
}

const NESTED_PATH: &str = "axum::extract::nested_path::NestedPath";

/// Every version of axum has these names. They are known only beside our version's `OriginalUri`.
#[inline]
fn is_route(name: &str) -> bool {
    name == type_name::<OriginalUri>()
        || name == type_name::<MatchedPath>()
        || name == "axum::routing::url_params::UrlParams"
        || name == "axum::extract::matched_path::MatchedNestedPath"
}

#[inline]
#[rustfmt::skip]
fn is_harmless(name: &str) -> bool {
    matches!(
        name,
        // Addresses. Any other `ConnectInfo` may hold a certificate or a user's id.
        "axum::extract::connect_info::ConnectInfo<core::net::socket_addr::SocketAddr>"
        | "axum::extract::connect_info::MockConnectInfo<core::net::socket_addr::SocketAddr>"
        | "axum::extract::connect_info::ConnectInfo<tokio::net::unix::socketaddr::SocketAddr>"
        | "tonic::transport::server::conn::TcpConnectInfo"
        | "core::net::socket_addr::SocketAddr" | "core::net::ip_addr::IpAddr"
        // Request ids and tracing contexts.
        | "tower_http::request_id::RequestId" | "tower_request_id::RequestId"
        | "tracing::span::Span" | "opentelemetry::context::Context"
        | "opentelemetry::trace::span_context::SpanContext" | "alloc::sync::Arc<sentry_core::hub::Hub>"
        // What axum, tonic and hyper note for themselves.
        | "axum_core::extract::default_body_limit::DefaultBodyLimitKind"
        | "tonic::extensions::GrpcMethod" | "tonic::extensions::GrpcMethod<'_>"
        | "hyper::ext::HeaderCaseMap" | "hyper::ext::OriginalHeaderOrder" | "hyper::upgrade::OnUpgrade"
    ) || [type_name::<Arc<OuterLoad>>(), type_name::<ReadMark>(), type_name::<Cache>()].contains(&name)
}

/// Shows `visit` the name of each type without allocating, and returns how many there were. Should
/// `http` ever write its list in another way, names or their count go wrong, and requests bypass.
#[inline]
fn for_each_name(extensions: &Extensions, visit: impl FnMut(&str)) -> usize {
    struct Names<F>(F, usize);

    impl<F: FnMut(&str)> Write for Names<F> {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if !matches!(piece, "{" | ", " | "}" | "") {
                self.0(piece);
                self.1 += 1;
            }
            Ok(())
        }
    }

    let mut names = Names(visit, 0);
    write!(names, "{extensions:?}").map_or(0, |()| names.1)
}

/// The types that a layer has logged. A program has only so many.
#[derive(Default)]
pub(crate) struct UnknownTypes(RwLock<BTreeSet<String>>);

impl UnknownTypes {
    #[cold]
    fn log_once(&self, name: &str) {
        if self.0.read().unwrap_or_else(PoisonError::into_inner).contains(name)
            || !self.0.write().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned())
        {
            return;
        }
        if name.starts_with("axum::") && !name.starts_with("axum::extract::connect_info") {
            tracing::warn!(
                extension = name,
                "requests go past the cache, because this extension is from another version of \
                 axum; use axum 0.8, or put the layer around the whole router"
            );
        } else {
            tracing::warn!(
                extension = name,
                "requests with this extension go past the cache, because it might say who the \
                 caller is; if no response depends on it, call `ignore_extension`, and otherwise \
                 `per_caller` or `key_part`"
            );
        }
    }
}
