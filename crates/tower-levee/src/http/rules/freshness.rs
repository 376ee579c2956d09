//! Whether a response may be shared, and for how long (RFC 9111, sections 3 and 4.2).

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE};
use http::{HeaderMap, StatusCode};
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::Lifetime;

use super::bans;
use super::conditional::last_modified;
use super::directives::{Directives, pragma_no_cache};
use super::field::{date, members, number};
use super::reason::Reason;

const LONGEST_HEURISTIC: Duration = Duration::from_secs(24 * 3600);

/// An entry with a validator is kept for revalidation for as long again as it was fresh, within
/// these bounds.
const MIN_REVALIDATION: Duration = Duration::from_secs(60);
const MAX_REVALIDATION: Duration = Duration::from_secs(3600);

/// A response's head, and what is known of how it came about.
#[derive(Clone, Copy)]
pub(crate) struct Exchange<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The response's own [`CachePolicy`], jittered. It overrides the headers.
    pub declared: &'a CachePolicy,
    /// What the layers say of this status, jittered. The headers override it.
    pub defaults: &'a CachePolicy,
    pub trust_vary: bool,
    /// The request has an `Authorization` that is not in the key.
    pub has_authorization: bool,
    pub now: SystemTime,
    /// The time from sending the request until the response's head.
    pub delay: Duration,
}

/// A response that callers other than its own may have.
pub(crate) struct Shareable<'a> {
    exchange: Exchange<'a>,
    directives: Directives,
    /// The directives are from `CDN-Cache-Control`, so `Expires` does not count.
    is_targeted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Freshness {
    /// What is left of the response's life.
    pub lifetime: Lifetime,
    /// How old the response was when it arrived.
    pub age: Duration,
}

impl<'a> Shareable<'a> {
    pub fn of(exchange: Exchange<'a>) -> Result<Self, Reason> {
        let Exchange { status, headers, declared, trust_vary, .. } = exchange;
        let targeted = Directives::targeted(headers);
        let directives = targeted.unwrap_or_else(|| Directives::of(headers));
        let shareable = Self { exchange, directives, is_targeted: targeted.is_some() };

        // By default `private` or `no-store` in either header forbids storing. Plain RFC 9111 lets
        // `CDN-Cache-Control` or `must-understand` override that.
        let stated = if trust_vary { directives } else { Directives::of_either(headers) };
        let no_store = stated.no_store && !(trust_vary && directives.must_understand);
        let has_legacy_cookie = !trust_vary && headers.contains_key("set-cookie2");
        if headers.contains_key(SET_COOKIE) || has_legacy_cookie {
            Err(Reason::SetCookie)
        } else if stated.private {
            Err(Reason::Private)
        } else if no_store || declared.no_store || bans::forbid_storing(headers) {
            Err(Reason::NoStore)
        } else if directives.must_understand && status.canonical_reason().is_none() {
            Err(Reason::Status)
        } else if exchange.has_authorization && !shareable.allows_authorization() {
            Err(Reason::Authorization)
        } else {
            Ok(shareable)
        }
    }

    /// Whether it says that requests with `Authorization` may share it (RFC 9111, section 3.5).
    pub fn allows_authorization(&self) -> bool {
        let Directives { public, must_revalidate, s_maxage, .. } = self.directives;
        public || must_revalidate || s_maxage.is_some()
    }

    /// `None` if the response is of no later use.
    pub fn freshness(&self) -> Option<Freshness> {
        let Exchange { status, headers, declared, defaults, now, .. } = self.exchange;
        let directives = &self.directives;
        let generated = headers.get(DATE).and_then(date).unwrap_or(now);
        let age = self.age(generated);

        // A life that the origin states began with the response. A configured one begins now.
        let stated = directives.s_maxage.or(directives.max_age);
        let (life, spent) = if let Some(ttl) = declared.ttl {
            (ttl, Duration::ZERO)
        } else if directives.no_cache {
            (Duration::ZERO, Duration::ZERO)
        } else if let Some(life) = stated.or_else(|| self.expires(generated)) {
            (life, age)
        } else if pragma_no_cache(headers) {
            return None;
        } else if let Some(ttl) = defaults.ttl {
            (ttl, Duration::ZERO)
        } else {
            (self.heuristic(generated)?, age)
        };

        let forbids_stale =
            directives.must_revalidate || directives.proxy_revalidate || directives.no_cache;
        let overdue = spent.saturating_sub(life);
        let window = |own: Option<Duration>, default: Option<Duration>| {
            // `s-maxage` implies `proxy-revalidate`, unless the response itself grants a window.
            let is_forbidden = forbids_stale || (own.is_none() && directives.s_maxage.is_some());
            let granted = if is_forbidden { None } else { own.or(default) };
            granted.unwrap_or_default().saturating_sub(overdue)
        };
        let while_revalidate =
            declared.stale_while_revalidate.or(directives.stale_while_revalidate);
        let if_error = declared.stale_if_error.or(directives.stale_if_error);
        let has_validator = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
        let lifetime = Lifetime {
            fresh: life.saturating_sub(spent),
            stale_while_revalidate: window(while_revalidate, defaults.stale_while_revalidate),
            stale_if_error: window(if_error, defaults.stale_if_error),
            soft_timeout: declared.soft_timeout.or(defaults.soft_timeout),
            revalidation: if has_validator && status.is_success() {
                life.clamp(MIN_REVALIDATION, MAX_REVALIDATION)
            } else {
                Duration::ZERO
            },
        };
        (!lifetime.retention().is_zero()).then_some(Freshness { lifetime, age })
    }

    fn age(&self, generated: SystemTime) -> Duration {
        let Exchange { headers, now, delay, .. } = self.exchange;
        // `Date` is rounded down, and servers reuse it for a second, so one second proves no age.
        let apparent =
            now.duration_since(generated).unwrap_or_default().as_secs().saturating_sub(1);
        let stated = members(headers, &AGE).next().and_then(number);
        let corrected = stated.map(|age| Duration::from_secs(age).saturating_add(delay));
        corrected.unwrap_or_default().max(Duration::from_secs(apparent))
    }

    /// The life that `Expires` gives. A malformed one is in the past, and the earliest one counts.
    fn expires(&self, generated: SystemTime) -> Option<Duration> {
        let life = |expires| date(expires)?.duration_since(generated).ok();
        let lines = self.exchange.headers.get_all(EXPIRES).iter();
        lines.map(|line| life(line).unwrap_or_default()).min().filter(|_| !self.is_targeted)
    }

    /// Under plain RFC 9111, a tenth of the time since the last change.
    fn heuristic(&self, generated: SystemTime) -> Option<Duration> {
        const STATUSES: [u16; 11] = [200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501];
        let Exchange { status, headers, trust_vary, .. } = self.exchange;
        if !trust_vary || !(self.directives.public || STATUSES.contains(&status.as_u16())) {
            return None;
        }
        let unchanged_for = generated.duration_since(last_modified(headers)?).ok()?;
        Some((unchanged_for / 10).min(LONGEST_HEURISTIC))
    }
}
