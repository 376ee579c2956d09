//! Whether a response may be shared, and for how long (RFC 9111, sections 3 and 4.2).

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE};
use http::{HeaderMap, StatusCode};
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::Lifetime;

use super::directives::{Directives, pragma_no_cache};
use super::field::{date, members, number};
use super::reason::Reason;

const LONGEST_HEURISTIC: Duration = Duration::from_secs(24 * 3600);

/// Redis keeps an entry that the origin can confirm for as long again as it was fresh, within these.
const REVALIDATION: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

/// What is known of an exchange besides the response's status and headers.
pub(in crate::http) struct Circumstances<'a> {
    /// The response's own [`CachePolicy`], jittered. It overrides the headers.
    pub declared: &'a CachePolicy,
    /// What the layers say of this status, jittered. The headers override it.
    pub defaults: &'a CachePolicy,
    pub trust_vary: bool,
    /// The request has an `Authorization` that is not in the key.
    pub authorized: bool,
    pub now: SystemTime,
    /// From sending the request until the response.
    pub delay: Duration,
}

/// A response that callers other than its own may have.
pub(in crate::http) struct Shareable {
    directives: Directives,
    is_targeted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::http) struct Freshness {
    /// What is left of it.
    pub lifetime: Lifetime,
    /// How old the response was when it arrived.
    pub age: Duration,
}

impl Shareable {
    pub fn of(
        status: StatusCode,
        headers: &HeaderMap,
        circumstances: &Circumstances<'_>,
    ) -> Result<Self, Reason> {
        let targeted = Directives::targeted(headers);
        let shareable = Self {
            directives: targeted.unwrap_or_else(|| Directives::of(headers)),
            is_targeted: targeted.is_some(),
        };
        let directives = &shareable.directives;
        let understood = status.canonical_reason().is_some();

        // Only plain RFC 9111 lets one directive lift another's ban.
        let Directives { private, no_store, .. } = if circumstances.trust_vary {
            Directives {
                no_store: directives.no_store && !directives.must_understand,
                ..*directives
            }
        } else {
            Directives::of_either(headers)
        };
        if headers.contains_key(SET_COOKIE)
            || !circumstances.trust_vary && headers.contains_key("set-cookie2")
        {
            Err(Reason::SetCookie)
        } else if private {
            Err(Reason::Private)
        } else if no_store || circumstances.declared.no_store {
            Err(Reason::NoStore)
        } else if directives.must_understand && !understood {
            Err(Reason::Status)
        } else if circumstances.authorized && !shareable.suits_authorized() {
            Err(Reason::Authorization)
        } else {
            Ok(shareable)
        }
    }

    /// Whether it says that requests with `Authorization` may share it (RFC 9111, section 3.5).
    pub fn suits_authorized(&self) -> bool {
        self.directives.public
            || self.directives.must_revalidate
            || self.directives.s_maxage.is_some()
    }

    /// `None` if the response is of no later use.
    pub fn freshness(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        circumstances: &Circumstances<'_>,
    ) -> Option<Freshness> {
        let Circumstances { declared, defaults, now, .. } = *circumstances;
        let directives = &self.directives;
        let generated = headers.get(DATE).and_then(date).unwrap_or(now);
        let age = age(headers, generated, circumstances);

        // A life that the origin states began when it made the response. One that is configured begins now.
        let stated = || {
            directives.s_maxage.or(directives.max_age).or_else(|| self.expires(headers, generated))
        };
        let (life, spent) = if let Some(ttl) = declared.ttl {
            (ttl, Duration::ZERO)
        } else if directives.no_cache {
            (Duration::ZERO, Duration::ZERO)
        } else if let Some(life) = stated() {
            (life, age)
        } else if pragma_no_cache(headers) {
            return None;
        } else if let Some(ttl) = defaults.ttl {
            (ttl, Duration::ZERO)
        } else {
            (self.heuristic(status, headers, generated).filter(|_| circumstances.trust_vary)?, age)
        };

        let no_stale =
            directives.must_revalidate || directives.proxy_revalidate || directives.no_cache;
        // `s-maxage` implies `proxy-revalidate`, unless the response itself grants a window.
        let window = |declared: Option<Duration>,
                      stated: Option<Duration>,
                      default: Option<Duration>| {
            let granted = declared.or(stated).or(default.filter(|_| directives.s_maxage.is_none()));
            granted
                .filter(|_| !no_stale)
                .unwrap_or_default()
                .saturating_sub(spent.saturating_sub(life))
        };
        let has_validator = status.is_success()
            && (headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED));
        let lifetime = Lifetime {
            fresh: life.saturating_sub(spent),
            stale_while_revalidate: window(
                declared.stale_while_revalidate,
                directives.stale_while_revalidate,
                defaults.stale_while_revalidate,
            ),
            stale_if_error: window(
                declared.stale_if_error,
                directives.stale_if_error,
                defaults.stale_if_error,
            ),
            revalidation: if has_validator {
                life.clamp(REVALIDATION.0, REVALIDATION.1)
            } else {
                Duration::ZERO
            },
        };
        (!lifetime.retention().is_zero()).then_some(Freshness { lifetime, age })
    }

    /// A malformed `Expires` is in the past, and of several the earliest counts.
    fn expires(&self, headers: &HeaderMap, generated: SystemTime) -> Option<Duration> {
        let life = |expires| {
            date(expires)
                .and_then(|expires| expires.duration_since(generated).ok())
                .unwrap_or_default()
        };
        headers.get_all(EXPIRES).iter().map(life).min().filter(|_| !self.is_targeted)
    }

    /// A tenth of the time since the last change.
    fn heuristic(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        generated: SystemTime,
    ) -> Option<Duration> {
        let allowed = self.directives.public
            || matches!(
                status.as_u16(),
                200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
            );
        let unchanged_for = generated
            .duration_since(date(headers.get(LAST_MODIFIED).filter(|_| allowed)?)?)
            .ok()?;
        Some((unchanged_for / 10).min(LONGEST_HEURISTIC))
    }
}

fn age(headers: &HeaderMap, generated: SystemTime, circumstances: &Circumstances<'_>) -> Duration {
    // `Date` is rounded down, and servers reuse it for a second, so that much proves no age.
    let apparent =
        circumstances.now.duration_since(generated).unwrap_or_default().as_secs().saturating_sub(1);
    let stated = members(headers, &AGE).next().and_then(number);
    let corrected = stated.map(|age| Duration::from_secs(age).saturating_add(circumstances.delay));
    corrected.unwrap_or_default().max(Duration::from_secs(apparent))
}
