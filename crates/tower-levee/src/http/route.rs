//! A request's way through the layer: past the cache, from memory, or on into the engine.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower::{Service, ServiceExt};
use tower_levee_core::front_end::{Claim, FrontEnd, KeyBuf};
use tower_levee_core::{Cache, CachePolicy};

use super::body::{CacheBody, Whole};
use super::future::ResponseFuture;
use super::key::{Wishes, write_key};
use super::replay::{self, Asker};
use super::rules::reason::Reason;
use super::settings::Settings;
use super::stack::Outer;
use super::stored::Stored;

/// The first variant of a URL to be loaded is under the URL's key, and points the requests that it
/// does not suit to keys of their own. An origin whose `Vary` differs from one response to the
/// next can make that a chain, which is followed this far.
pub(super) const MOST_KEYS: usize = 3;

/// All that the services of one layer share.
#[derive(Clone)]
pub(crate) struct Route {
    pub(super) front: FrontEnd,
    pub(super) settings: Arc<Settings>,
}

/// The body of a request that is cached by it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Content<'a> {
    pub bytes: Option<&'a [u8]>,
    /// The policy of its gRPC method.
    pub call: Option<&'a Arc<CachePolicy>>,
}

/// A request that may use the cache, with what has been read from it.
pub(super) struct Keyed<'a, B> {
    pub request: Parts,
    pub body: B,
    pub key: &'a [u8],
    pub wishes: Wishes,
    pub content: Content<'a>,
}

impl Route {
    pub(super) fn front_end(cache: &Cache, name: &str) -> FrontEnd {
        // The copy frees the buffer that Redis's reply is a slice of.
        let decode = |payload: &[u8]| Stored::value(Bytes::copy_from_slice(payload));
        FrontEnd::new(cache, name, Reason::NAMES, Arc::new(decode))
    }

    /// Answers a GET, a HEAD, or a POST whose body has been read.
    #[inline(always)]
    pub fn read<S, B, R>(
        self: &Arc<Self>,
        inner: &S,
        request: Parts,
        body: B,
        content: Content<'_>,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Send + 'static,
        R: Body<Data = Bytes, Error: Send> + Send + 'static,
    {
        let outer = request.extensions.get::<Outer>();
        let inside = outer.map(|outer| self.inside(outer));
        let route = inside.as_ref().unwrap_or(self);

        let mut key = KeyBuf::new();
        let mut wishes = match write_key(&mut key, &request, content.bytes, &route.settings) {
            Ok(wishes) => wishes,
            Err(reason) => {
                return route.bypass(inner.clone(), Request::from_parts(request, body), reason);
            }
        };
        if let Some(outer) = outer {
            if route.settings.is_handed_outward()
                && outer.covers(route.front.terms(), key.as_bytes(), wishes.partition)
            {
                return route.pass_through(inner.clone(), outer.clone(), request, body, content);
            }
            outer.veto();
            (key, wishes.partition) = outer.nest(key.as_bytes(), wishes.partition);
        }

        let (len, mut claim) = (key.as_bytes().len(), None);
        let Some(response) = route.look_in_memory(&mut key, &request, wishes, &mut claim) else {
            return route.miss(
                inner,
                Keyed { request, body, key: &key.as_bytes()[..len], wishes, content },
            );
        };
        if let Some(claim) = claim {
            route.refresh(
                claim,
                inner,
                Keyed { request, body, key: &key.as_bytes()[..len], wishes, content },
            );
        }
        ResponseFuture::hit(response.map(CacheBody::whole))
    }

    #[cold]
    fn inside(&self, outer: &Outer) -> Arc<Self> {
        Arc::new(Self {
            front: self.front.clone(),
            settings: Arc::new(self.settings.inside(outer.settings())),
        })
    }

    #[inline]
    pub fn bypass<S, B, R>(
        &self,
        inner: S,
        request: Request<B>,
        reason: Reason,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
            + Send
            + 'static,
        B: Send + 'static,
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
        ResponseFuture::forward(inner, request, self.settings.finish(reason.label()))
    }

    /// A hit that must start a refresh also sets `claim`. `key` is left as that of the last variant tried.
    #[inline(always)]
    fn look_in_memory(
        &self,
        key: &mut KeyBuf,
        request: &Parts,
        wishes: Wishes,
        claim: &mut Option<Claim>,
    ) -> Option<Response<Whole>> {
        if wishes.reload {
            return None;
        }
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
                let stale = resident.serve()?;
                if request.method != Method::HEAD {
                    *claim = resident.claim();
                }
                Some(replay::from_memory(&mut resident, stored, stale, asker))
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

    /// The call of a layer whose entry an outer one keeps.
    #[cold]
    fn pass_through<S, B, R>(
        &self,
        inner: S,
        outer: Outer,
        request: Parts,
        body: B,
        content: Content<'_>,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>, Future: Send> + Send + 'static,
        B: Send + 'static,
        R: Body,
    {
        let settings = self.settings.clone();
        let policy = settings.policy_for(&request, content.call.map(Arc::as_ref));
        ResponseFuture::boxed(async move {
            let response = inner.oneshot(Request::from_parts(request, body)).await?;
            // A 304 renews the outer layer's entry, which is almost always a 200.
            let status =
                Some(response.status()).filter(|status| status.as_u16() != 304).unwrap_or_default();
            outer.hand(&settings.limit_to(status, policy));
            Ok(response.map(CacheBody::untouched))
        })
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.front.fmt(f)
    }
}
