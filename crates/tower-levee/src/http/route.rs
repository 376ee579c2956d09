//! A request's way through the layer: past the cache, from memory, or on into the engine.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use http::{Method, Request, Response};
use tower::ServiceExt;
use tower_levee_core::front_end::{FrontEnd, KeyBuf, RefreshClaim};
use tower_levee_core::{Cache, CachePolicy};

use super::body::{CacheBody, Whole};
use super::future::ResponseFuture;
use super::inner::{Inner, Payload};
use super::key::{Wishes, write_key, write_partition};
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

/// What has been read from a request that may use the cache.
pub(super) struct Keyed<'a> {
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
        mut request: Request<B>,
        content: Content<'_>,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        let inside = request.extensions().get::<Outer>().map(|outer| self.inside(outer));
        let route = inside.as_ref().unwrap_or(self);
        let (settings, mut key) = (&*route.settings, KeyBuf::new());

        // The user's functions want the request in parts. Taking it apart is a copy that most layers can skip.
        let mut is_named = Ok(false);
        if settings.partitions() {
            let (parts, body) = request.into_parts();
            is_named = write_partition(&mut key, &parts, settings);
            request = Request::from_parts(parts, body);
        }
        let mut wishes = match is_named
            .and_then(|is_named| write_key(&mut key, &request, is_named, content.bytes, settings))
        {
            Ok(wishes) => wishes,
            Err(reason) => return route.bypass(inner.clone(), request, reason),
        };
        if let Some(outer) = inside.as_ref().and_then(|_| request.extensions().get::<Outer>()) {
            if settings.is_handed_outward()
                && outer.covers(route.front.context(), key.as_bytes(), wishes.partition)
            {
                return route.pass_through(inner.clone(), outer.clone(), request, content);
            }
            outer.veto();
            (key, wishes.partition) = outer.nest(key.as_bytes(), wishes.partition);
        }

        let (len, mut claim) = (key.as_bytes().len(), None);
        let asker = Asker {
            method: request.method(),
            headers: request.headers(),
            narrowed: wishes.narrowed,
        };
        let hit = route.look_in_memory(&mut key, asker, wishes, &mut claim);
        let keyed = Keyed { key: &key.as_bytes()[..len], wishes, content };
        let Some(response) = hit else { return route.miss(inner, request, keyed) };
        if let Some(claim) = claim {
            route.refresh(claim, inner, request, keyed);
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
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        tracing::debug!(
            path = request.uri().path(),
            reason = reason.name(),
            "the request goes past the cache"
        );
        self.front.context().count_bypass(reason as usize);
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
        asker: Asker<'_>,
        wishes: Wishes,
        claim: &mut Option<RefreshClaim>,
    ) -> Option<Response<Whole>> {
        if wishes.reload {
            return None;
        }

        for _ in 0..MOST_KEYS {
            let mut unsuited = None;
            let hit = self.front.visit(key.as_bytes(), |mut resident| {
                let stored = resident.value().downcast_ref::<Stored>()?;
                if !stored.suits(asker.headers, wishes.authorized) {
                    // Even an entry that is past serving knows what its URL varies on.
                    unsuited = Some(resident.value().clone());
                    return None;
                }
                let stale = resident.serve()?;
                if asker.method != Method::HEAD {
                    *claim = resident.claim();
                }
                Some(replay::from_memory(&mut resident, stored, stale, asker))
            });
            match unsuited {
                None => return hit,
                Some(value) => value.downcast_ref::<Stored>()?.variant.extend(key, asker.headers),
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
        request: Request<B>,
        content: Content<'_>,
    ) -> ResponseFuture<S::Future, R, S::Error>
    where
        S: Inner<B, R>,
        B: Send + 'static,
        R: Payload,
    {
        let (settings, (request, body)) = (self.settings.clone(), request.into_parts());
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
