//! Deciding from a response's head what can become of it, and making the entry when its body is in.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AGE, CONNECTION, CONTENT_TYPE, ETAG, SET_COOKIE};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use sha2::{Digest, Sha256};
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::{AnyValue, Fill, LayerContext, Lifetime, Tag, Verdict};

use super::body::Whole;
use super::label::{CACHE_STATUS, MEMORY_HIT};
use super::protocol::Quality;
use super::rules::field::{is_media_type, members};
use super::rules::freshness::{Circumstances, Shareable};
use super::rules::names::{is_per_exchange, is_trace};
use super::rules::reason::Reason;
use super::rules::tags::{self, CACHE_TAG};
use super::rules::vary::{Selectors, selectors};
use super::settings::Settings;
use super::stack::Handed;
use super::stored::{Head, Stored};

/// What led to a response.
pub(super) struct Origin<'a> {
    pub settings: &'a Arc<Settings>,
    pub terms: &'a LayerContext,
    pub request: &'a HeaderMap,
    pub authorized: bool,
    /// This layer's policy for the request.
    pub policy: CachePolicy,
    pub handed: Handed,
    /// The entry that the response renews, and its tags.
    pub renews: Option<(&'a Stored, &'a [Tag])>,
    pub delay: Duration,
}

/// A response that others may have, if its body turns out well.
pub(super) struct Draft {
    settings: Arc<Settings>,
    head: Head,
    selectors: Selectors,
    /// Its lifetime and tags. `None` for a failure, which only those who wait for it get.
    terms: Option<(Lifetime, Vec<Tag>)>,
}

/// Why a response is not stored, and what that means for its key.
pub(super) struct Unstored(pub Reason, pub Verdict);

impl Unstored {
    pub fn new(reason: Reason, status: StatusCode, failed: bool) -> Self {
        // A 429 may be meant for one client. No waiter accepts `()`, so each asks for itself.
        let shared = || (status == StatusCode::TOO_MANY_REQUESTS).then(|| Arc::new(()) as AnyValue);
        Self(reason, if failed { Verdict::Failed(shared()) } else { Verdict::Uncacheable })
    }
}

impl Draft {
    pub fn of(response: &Parts, origin: Origin<'_>) -> Result<Self, Unstored> {
        let (Parts { status, headers, .. }, settings) = (response, origin.settings);
        let quality = settings.protocol.head(*status, headers);
        // An origin that is struggling must keep the entry, the queue and the origin limit.
        let is_error = matches!(status.as_u16(), 408 | 429 | 500..) || quality == Quality::Failed;
        let refuse = |reason| Unstored::new(reason, *status, is_error);
        if is_media_type(headers.get(CONTENT_TYPE), "text/event-stream") {
            return Err(refuse(Reason::EventStream));
        } else if origin.handed.vetoed {
            return Err(refuse(Reason::InnerLayer));
        } else if status.is_informational() || quality == Quality::Unfit {
            return Err(refuse(Reason::Status));
        }

        let earlier =
            origin.renews.map(|(stored, _)| stored.head.declared_policy()).unwrap_or_default();
        let declared =
            response.extensions.get::<CachePolicy>().cloned().unwrap_or_default().or(&earlier);
        let mut own = settings.limit_to(*status, origin.policy);
        own.no_store &= origin.handed.policy.ttl.is_none();
        let defaults = origin.handed.policy.or(&own);
        let jittered = |policy: &CachePolicy| {
            let mut policy = policy.clone();
            policy.ttl = policy.ttl.map(|ttl| origin.terms.jittered(ttl));
            policy
        };
        let circumstances = Circumstances {
            declared: &jittered(&declared),
            defaults: &jittered(&defaults),
            trust_vary: settings.trust_vary,
            authorized: origin.authorized,
            now: origin.terms.wall_time(),
            delay: origin.delay,
        };
        let shareable = Shareable::of(*status, headers, &circumstances).map_err(refuse)?;
        let selectors =
            selectors(headers, origin.request, |name| settings.is_keyed(name)).map_err(refuse)?;

        let freshness =
            shareable.freshness(*status, headers, &circumstances).filter(|_| !defaults.no_store);
        let terms = match freshness.filter(|freshness| {
            !is_error || quality == Quality::Good && freshness.lifetime.is_reusable()
        }) {
            Some(freshness) => {
                let named = tags::of_response(headers).ok_or_else(|| refuse(Reason::Tags))?;
                let names =
                    named.iter().chain(&declared.tags).chain(&defaults.tags).map(String::as_str);
                let tags = Tag::collect(names, origin.renews.map_or(&[], |(_, tags)| tags));
                Some((freshness.lifetime, tags.ok_or_else(|| refuse(Reason::Tags))?))
            }
            None if *status == StatusCode::TOO_MANY_REQUESTS => return Err(refuse(Reason::Failed)),
            None if is_error => None,
            None if defaults.no_store || defaults.ttl.is_none() && !status.is_success() => {
                return Err(refuse(Reason::Status));
            }
            None => return Err(refuse(Reason::NoLifetime)),
        };

        let is_echo = |(name, value): &(&HeaderName, &HeaderValue)| {
            is_trace(name.as_str()) && origin.request.get(*name) == Some(value)
        };
        let head = Head {
            status: *status,
            headers: replayable(headers, settings),
            age: freshness.map_or(0, |freshness| freshness.age.as_secs().min(1 << 31) as u32),
            suits_authorized: shareable.suits_authorized(),
            own_etag: false,
            declared: Head::spans(&declared),
            echoed: headers.iter().filter(is_echo).map(|(name, _)| name.clone()).collect(),
        };
        Ok(Self { settings: settings.clone(), head, selectors, terms })
    }

    pub fn is_failure(&self) -> bool {
        self.terms.is_none()
    }

    /// Gives the response an `ETag` made from `body`, if the layer adds them and it has none.
    pub fn add_etag(&mut self, body: &Whole) -> Option<HeaderValue> {
        if !self.settings.adds_etag
            || self.head.status != StatusCode::OK
            || self.head.headers.contains_key(ETAG)
        {
            return None;
        }
        let etag = HeaderValue::try_from(format!(
            "\"{}\"",
            hex::encode(&Sha256::digest(&body.data)[..16])
        ))
        .ok()?;
        self.head.own_etag = true;
        self.head.headers.insert(ETAG, etag.clone());
        Some(etag)
    }

    pub fn seal(self, body: &Whole) -> Result<Box<Fill>, Unstored> {
        let quality = match self.terms {
            Some(_) => self.settings.protocol.end(&body.data, body.trailers.as_deref()),
            None => Quality::Failed,
        };
        let refuse = |reason| Unstored::new(reason, self.head.status, quality == Quality::Failed);
        if body.trailers.as_ref().is_some_and(|trailers| trailers.contains_key(SET_COOKIE)) {
            return Err(refuse(Reason::SetCookie));
        } else if body.trailers.as_ref().is_some_and(|trailers| trailers.contains_key(&CACHE_TAG)) {
            // They come too late to be kept from the client, and must not be ignored.
            return Err(refuse(Reason::Tags));
        } else if quality == Quality::Unfit {
            return Err(refuse(Reason::Status));
        }
        let trailers =
            body.trailers.as_deref().map(|trailers| Box::new(without(trailers, is_per_exchange)));
        let payload =
            self.head.encode(&self.selectors, &Whole { data: body.data.clone(), trailers });
        let (value, size) =
            Stored::value(payload.clone()).ok_or_else(|| refuse(Reason::TooLarge))?;
        match self.terms.filter(|_| quality == Quality::Good) {
            Some((lifetime, tags)) => Ok(Box::new(Fill {
                value,
                size,
                encode: Box::new(move |out| out.extend_from_slice(&payload)),
                lifetime,
                tags,
            })),
            None => Err(Unstored(Reason::Failed, Verdict::Failed(Some(value)))),
        }
    }
}

/// The headers that a memory hit sends.
fn replayable(headers: &HeaderMap, settings: &Settings) -> HeaderMap {
    let mut kept = without(headers, |name| {
        let is_for_this_hop =
            members(headers, &CONNECTION).any(|listed| listed.eq_ignore_ascii_case(name.as_ref()));
        is_for_this_hop
            || is_per_exchange(name)
            || name == AGE
            || name == CACHE_TAG && !settings.exposes_tags
    });
    if settings.labels {
        kept.insert(AGE, HeaderValue::from_static("0"));
        kept.append(CACHE_STATUS, MEMORY_HIT);
    }
    kept
}

fn without(headers: &HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let mut kept = HeaderMap::with_capacity(headers.keys_len() + 2);
    kept.extend(
        headers
            .iter()
            .filter(|(name, _)| !unwanted(name))
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    kept
}
