//! Taking a request into the engine, and making a response of the engine's answer.

use std::sync::Arc;

use http::header::{ACCEPT, RANGE};
use http::{Method, Request, Response};
use tower_levee_core::front_end::{Answer, Key, KeyBuf, Load, RefreshClaim, Refusal, Tag};

use super::body::{CacheBody, Whole};
use super::exchange::Exchange;
use super::future::{Output, ResponseFuture};
use super::inner::{Inner, Payload};
use super::inquiry::Inquiry;
use super::key::{log_unlisted, original_uri};
use super::route::{Keyed, MOST_KEYS, Route};
use super::rules::field::is_media_type;
use super::rules::reason::Reason;
use super::stack::Outer;
use super::stored::Stored;
use super::{label, replay};

impl Route {
    #[inline(never)]
    pub(super) fn miss<S, B, R>(
        self: &Arc<Self>,
        inner: &S,
        request: Request<B>,
        keyed: Keyed<'_>,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        // Its handler may hold the head back until there is an event.
        if is_media_type(request.headers().get(ACCEPT), "text/event-stream") {
            return self.bypass(inner.clone(), request, Reason::EventStream);
        }
        ResponseFuture::boxed(self.clone().fetch(self.exchange(inner, request, keyed)))
    }

    #[cold]
    pub(super) fn refresh<S: Clone, B>(
        &self,
        claim: RefreshClaim,
        inner: &S,
        request: Request<B>,
        keyed: Keyed<'_>,
    ) where
        Exchange<S, B>: Load,
    {
        self.front.refresh(claim, self.exchange(inner, request, keyed));
    }

    fn exchange<S: Clone, B>(
        &self,
        inner: &S,
        mut request: Request<B>,
        keyed: Keyed<'_>,
    ) -> Exchange<S, B> {
        let Keyed { key, wishes, content } = keyed;
        let terms = self.front.context();
        log_unlisted(request.headers(), &self.settings, terms);
        let inquiry = Inquiry {
            settings: self.settings.clone(),
            terms: terms.clone(),
            key: Key::new(key, Tag::path(original_uri(&request).path())),
            wishes,
            method: request.method().clone(),
            headers: std::mem::take(request.headers_mut()),
            call: content.call.cloned(),
            nested: request
                .extensions()
                .get::<Outer>()
                .is_some_and(|outer| outer.has_slot_in(terms)),
        };
        Exchange::new(inner.clone(), request, inquiry)
    }

    async fn fetch<S, B, R>(self: Arc<Self>, mut exchange: Exchange<S, B>) -> Output<R, S::Error>
    where
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        let inquiry = exchange.inquiry.clone();
        // Neither can be made to bring the whole body: a range may be of one too large to store.
        let is_partial = inquiry.wishes.narrowed
            && (inquiry.method == Method::HEAD || inquiry.headers.contains_key(RANGE));
        let (mut key, mut reason) = (inquiry.key.clone(), Reason::TooManyVariants);
        for _ in 0..MOST_KEYS {
            let answer = match (inquiry.wishes.reload, is_partial) {
                (true, _) => Box::pin(self.front.reload(key.clone(), exchange)).await,
                (_, true) => Box::pin(self.front.fetch_alone(key.clone(), exchange)).await,
                _ => self.front.fetch(key.clone(), exchange).await,
            };
            let other;
            (other, exchange) = match answer {
                Answer::Own(reply) => return reply,
                Answer::Refused(refusal) => {
                    return Ok(refuse(&refusal, &inquiry).map(CacheBody::whole));
                }
                Answer::Mismatch(other, exchange) => (other, exchange),
                Answer::Hit(hit) => {
                    let stored = hit.value().downcast_ref().expect("the request has accepted it");
                    let response =
                        replay::from_hit(&hit, stored, inquiry.asker(), self.settings.labels);
                    return Ok(response.map(CacheBody::whole));
                }
            };
            match variant_key(&key, other.value().downcast_ref(), &inquiry) {
                Ok(variant) => key = variant,
                Err(why) => {
                    reason = why;
                    break;
                }
            }
        }
        let (inner, request) = exchange.into_call();
        self.bypass(inner, request, reason).await
    }
}

fn refuse(refusal: &Refusal, inquiry: &Inquiry) -> Response<Whole> {
    let settings = &inquiry.settings;
    let label = match refusal {
        Refusal::Failed(_) => label::LOAD_FAILED,
        Refusal::Overloaded => label::OVERLOADED,
        Refusal::TimedOut => label::TIMED_OUT,
    };
    if let Refusal::Failed(Some(failure)) = refusal
        && let Some(stored) = failure.downcast_ref::<Stored>()
    {
        return replay::labelled(stored, 0, settings.labels.then_some(label), inquiry.asker());
    }
    let mut response = settings.protocol.refuse(refusal).map(|()| Whole::default());
    settings.finish(label).apply(response.headers_mut());
    response
}

/// Where a request goes on from an entry under `key` that does not suit it.
fn variant_key(key: &Key, other: Option<&Stored>, inquiry: &Inquiry) -> Result<Key, Reason> {
    // If it is the request's own variant, what does not suit is the request's `Authorization`.
    let other = other.filter(|other| !other.variant.suits(&inquiry.headers));
    let other = other.ok_or(Reason::Authorization)?;
    let mut bytes = KeyBuf::from(key.as_bytes());
    other.variant.extend(&mut bytes, &inquiry.headers);
    let key = Key::new(bytes.as_bytes(), key.subject());
    other.admits_variant(key.fingerprint()).then_some(key).ok_or(Reason::TooManyVariants)
}
