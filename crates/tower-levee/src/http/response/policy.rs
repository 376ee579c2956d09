//! The TTL, stale windows and tags that a layer gives a response.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use tower_levee_core::CachePolicy;

use crate::http::config::Config;

/// The layer's policy for a request, whatever its response will be.
pub fn for_request(config: &Config, head: &Parts, grpc: Option<&Arc<CachePolicy>>) -> CachePolicy {
    let policy = grpc.map(|policy| CachePolicy::clone(policy)).unwrap_or_default();
    policy.or(&config.defaults).tags(config.tags.iter().flat_map(|tags| tags(head)))
}

/// As much of `policy` as applies to a response with this status.
pub fn for_status(config: &Config, status: StatusCode, mut policy: CachePolicy) -> CachePolicy {
    let is_covered = match &config.statuses {
        Some(statuses) => statuses.contains(&status),
        None => matches!(status.as_u16(), 200 | 203 | 204 | 301 | 308),
    };
    if status == StatusCode::NOT_FOUND && config.not_found_ttl.is_some() {
        policy.ttl = config.not_found_ttl;
    } else if !is_covered {
        policy.ttl = None;
        policy.no_store |= config.statuses.is_some();
    }
    policy
}
