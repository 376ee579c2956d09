//! A request's way through the layer: past the cache, from memory, or into the engine.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, RANGE};
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower::util::Oneshot;
use tower::{Service, ServiceExt};
use tower_levee_core::front_end::{Answer, Claim, FrontEnd, Key, KeyBuf, Refusal, Tag};
use tower_levee_core::{Cache, CachePolicy};

use super::body::{CacheBody, Whole};
use super::exchange::Exchange;
use super::future::{Output, ResponseFuture};
use super::inquiry::Inquiry;
use super::key::{Wishes, log_unlisted, original_uri, write_key};
use super::label;
use super::replay::{self, Asker};
use super::rules::field::is_media_type;
use super::rules::reason::Reason;
use super::settings::Settings;
use super::stack::Outer;
use super::stored::Stored;

/// The first variant of a URL to be loaded is under the URL's key, and points the requests that it
/// does not suit to keys of their own. An origin whose `Vary` differs from one response to the
/// next can make that a chain, which is followed this far.
const MOST_KEYS: usize = 3;

/// All that the services of one layer share.
#[derive(Clone)]
pub(crate) struct Route {
    pub(super) front: FrontEnd,
    pub(super) settings: Arc<Settings>,
}

/// The body of a request that is cached by it.
#[derive(Default)]
pub(crate) struct Content<'a> {
    pub bytes: Option<&'a [u8]>,
    /// The policy of its gRPC method.
    pub call: Option<&'a Arc<CachePolicy>>,
}

pub(super) type RouteFuture<S, B, R> =
    ResponseFuture<Oneshot<S, Request<B>>, R, <S as Service<Request<B>>>::Error>;

impl Route {
    pub(super) fn front_end(cache: &Cache, name: &str) -> FrontEnd {
        // The copy frees the buffer that Redis's reply is a slice of.
        FrontEnd::new(
            cache,
            name,
            Reason::NAMES,
            Arc::new(|payload| Stored::value(Bytes::copy_from_slice(payload))),
        )
    }

    /// Answers a GET, a HEAD, or a POST whose body has been read.
    #[inline]
    pub fn read<S, B, R>(
        self: &Arc<Self>,
        inner: &S,
        request: Parts,
        body: B,
        content: Content<'_>,
    ) -> RouteFuture<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Send + 'static,
        R: Body<Data = Bytes, Error: Send> + Send + 'static,
    {
        let mut key = KeyBuf::new();
        let mut wishes = match write_key(&mut key, &request, content.bytes, &self.settings) {
            Ok(wishes) => wishes,
            Err(reason) => {
                return self.bypass(inner.clone(), Request::from_parts(request, body), reason);
            }
        };
        if let Some(outer) = request.extensions.get::<Outer>() {
            if outer.covers(self.front.terms(), key.as_bytes(), wishes.partition) {
                return ResponseFuture::boxed(self.pass_through(
                    inner.clone(),
                    outer.clone(),
                    request,
                    body,
                    &content,
                ));
            }
            outer.veto();
            (key, wishes.partition) = outer.nest(key.as_bytes(), wishes.partition);
        }

        let len = key.as_bytes().len();
        let hit =
            if wishes.reload { None } else { self.look_in_memory(&mut key, &request, wishes) };
        match hit {
            Some((response, None)) => ResponseFuture::hit(response),
            Some((response, Some(claim))) => {
                self.front.refresh(
                    claim,
                    self.exchange(inner, request, body, &key.as_bytes()[..len], wishes, &content),
                );
                ResponseFuture::hit(response)
            }
            // Its handler may hold the head back until there is an event.
            None if is_media_type(request.headers.get(ACCEPT), "text/event-stream") => {
                self.bypass(inner.clone(), Request::from_parts(request, body), Reason::EventStream)
            }
            None => ResponseFuture::boxed(self.clone().fetch(self.exchange(
                inner,
                request,
                body,
                &key.as_bytes()[..len],
                wishes,
                &content,
            ))),
        }
    }

    #[inline]
    pub fn bypass<S, B, R>(
        &self,
        inner: S,
        request: Request<B>,
        reason: Reason,
    ) -> RouteFuture<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>>,
        R: Body,
    {
        tracing::debug!(
            path = request.uri().path(),
            reason = reason.name(),
            "the request goes past the cache"
        );
        self.front.terms().count_bypass(reason as usize);
        if let Some(outer) = request.extensions().get::<Outer>() {
            outer.veto();
        }
        ResponseFuture::bypass(inner.oneshot(request), self.settings.finish(reason.label()))
    }

    /// The response, and the refresh that it must start.
    #[inline]
    fn look_in_memory(
        &self,
        key: &mut KeyBuf,
        request: &Parts,
        wishes: Wishes,
    ) -> Option<(Response<Whole>, Option<Claim>)> {
        let asker =
            Asker { method: &request.method, headers: &request.headers, narrowed: wishes.narrowed };
        for _ in 0..MOST_KEYS {
            let mut unsuited = None;
            let hit = self.front.visit(key.as_bytes(), |mut resident| {
                let stored = resident.value().downcast_ref::<Stored>()?;
                if !stored.suits(&request.headers, wishes.authorized) {
                    // Even an entry that is past serving knows what its URL varies on.
                    unsuited = Some(resident.value().clone());
                    return None;
                }
                let response = replay::from_memory(&mut resident, stored, asker)?;
                Some((
                    response,
                    if request.method == Method::HEAD { None } else { resident.claim() },
                ))
            });
            match unsuited {
                None => return hit,
                Some(value) => {
                    value.downcast_ref::<Stored>()?.variant.extend(key, &request.headers)
                }
            }
        }
        None
    }

    fn exchange<S: Clone, B>(
        &self,
        inner: &S,
        request: Parts,
        body: B,
        key: &[u8],
        wishes: Wishes,
        content: &Content<'_>,
    ) -> Exchange<S, B> {
        let terms = self.front.terms();
        log_unlisted(&request.headers, &self.settings, terms);
        let inquiry = Inquiry {
            settings: self.settings.clone(),
            terms: terms.clone(),
            key: Key::new(key, Tag::path(original_uri(&request).path())),
            wishes,
            method: request.method.clone(),
            headers: request.headers.clone(),
            call: content.call.cloned(),
            nested: request.extensions.get::<Outer>().is_some_and(|outer| outer.has_slot_in(terms)),
        };
        Exchange {
            inner: inner.clone(),
            request: Request::from_parts(request, body),
            inquiry: Arc::new(inquiry),
        }
    }

    async fn fetch<S, B, R>(self: Arc<Self>, mut exchange: Exchange<S, B>) -> Output<R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
            + Send
            + 'static,
        B: Send + 'static,
        R: Body<Data = Bytes, Error: Send> + Send + 'static,
    {
        let inquiry = exchange.inquiry.clone();
        // Neither can be made to bring the whole body: a range may be of one too large to store.
        let is_partial = inquiry.asker().narrowed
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
                    return Ok(self.refuse(&refusal, &inquiry).map(CacheBody::whole));
                }
                Answer::Mismatch(other, exchange) => (other, exchange),
                Answer::Hit(hit) => {
                    let stored =
                        hit.value().downcast_ref::<Stored>().expect("the request has accepted it");
                    return Ok(replay::from_hit(
                        &hit,
                        stored,
                        inquiry.asker(),
                        self.settings.labels,
                    )
                    .map(CacheBody::whole));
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
        Box::pin(self.bypass(exchange.inner, exchange.request, reason)).await
    }

    fn refuse(&self, refusal: &Refusal, inquiry: &Inquiry) -> Response<Whole> {
        let label = match refusal {
            Refusal::Failed(_) => label::LOAD_FAILED,
            Refusal::Overloaded => label::OVERLOADED,
            Refusal::TimedOut => label::TIMED_OUT,
        };
        if let Refusal::Failed(Some(failure)) = refusal
            && let Some(stored) = failure.downcast_ref::<Stored>()
        {
            return replay::labelled(
                stored,
                0,
                self.settings.labels.then_some(label),
                inquiry.asker(),
            );
        }
        let mut response = self.settings.protocol.refuse(refusal).map(|()| Whole::default());
        self.settings.finish(label).apply(response.headers_mut());
        response
    }

    /// The call of a layer whose entry an outer one keeps.
    fn pass_through<S, B, R>(
        &self,
        inner: S,
        outer: Outer,
        request: Parts,
        body: B,
        content: &Content<'_>,
    ) -> impl Future<Output = Output<R, S::Error>> + use<S, B, R>
    where
        S: Service<Request<B>, Response = Response<R>>,
        R: Body,
    {
        let settings = self.settings.clone();
        let policy = settings.policy_for(&request, content.call.map(Arc::as_ref));
        async move {
            let response = inner.oneshot(Request::from_parts(request, body)).await?;
            // A 304 renews the outer layer's entry, which is almost always a 200.
            let status =
                Some(response.status()).filter(|status| status.as_u16() != 304).unwrap_or_default();
            outer.hand(&settings.limit_to(status, policy));
            Ok(response.map(CacheBody::untouched))
        }
    }
}

/// Where a request goes on from an entry under `key` that does not suit it.
fn variant_key(key: &Key, other: Option<&Stored>, inquiry: &Inquiry) -> Result<Key, Reason> {
    // If it is the request's own variant, what does not suit is the request's `Authorization`.
    let other = other
        .filter(|other| !other.variant.suits(&inquiry.headers))
        .ok_or(Reason::Authorization)?;
    let mut bytes = KeyBuf::from(key.as_bytes());
    other.variant.extend(&mut bytes, &inquiry.headers);
    Some(Key::new(bytes.as_bytes(), key.subject()))
        .filter(|key| other.admits_variant(key.fingerprint()))
        .ok_or(Reason::TooManyVariants)
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.front.fmt(f)
    }
}
