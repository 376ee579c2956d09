//! A load over HTTP: rewrite the request, call the inner service, judge the response's head, read
//! its body, and give the caller a reply and the engine a verdict.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    CONTENT_RANGE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::response::Parts;
use http::{HeaderMap, Method, Request, StatusCode};
use tower::ServiceExt;
use tower_levee_core::front_end::{Audience, Hit, Load, LoadContext, Verdict};

use super::entry::StoredResponse;
use super::future::{InnerService, Output};
use super::request::MissContext;
use super::request::nesting::OuterLoad;
use super::response::draft::{Draft, LoadSummary, NotStored, not_stored};
use super::response::{policy, reply};
use super::rules::update::update;
use super::status::CACHE_STATUS;
use super::{CacheStatus, Reason};

/// How long a body of unknown length may stay open before it starts to flow to its caller.
const RESPONSE_GRACE: Duration = Duration::from_millis(100);

pub(super) struct HttpLoad<S, B> {
    /// Boxed, because each of the engine's futures holds a load. The request has no headers: they
    /// are copied from `miss` only if it is sent.
    call: Box<(S, Request<B>)>,
    miss: Arc<MissContext>,
}

impl<S, B> HttpLoad<S, B> {
    pub fn new(inner: S, request: Request<B>, miss: MissContext) -> Self {
        Self { call: Box::new((inner, request)), miss: Arc::new(miss) }
    }

    pub fn miss(&self) -> &Arc<MissContext> {
        &self.miss
    }

    /// The inner service, and the request as the client sent it.
    pub fn into_call(self) -> (S, Request<B>) {
        let (inner, mut request) = *self.call;
        *request.headers_mut() = self.miss.headers.clone();
        (inner, request)
    }
}

impl<S: InnerService<B>, B: Send + 'static> Load for HttpLoad<S, B> {
    type Reply = Output<S::Body, S::Error>;

    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool {
        let stored = value.downcast_ref::<StoredResponse>();
        stored.is_some_and(|stored| stored.suits(&self.miss.as_ref().into()))
    }

    fn is_nested(&self) -> bool {
        self.miss.has_outer_slot
    }

    /// Inside a router the method has chosen the handler already, so a HEAD cannot become a GET.
    fn can_refresh(&self) -> bool {
        self.miss.method != Method::HEAD
    }

    async fn run(self, context: LoadContext) -> (Self::Reply, Verdict) {
        let miss = self.miss.clone();
        let started = miss.layer.now();
        let (inner, request) = self.into_call();
        let (mut request, body) = request.into_parts();
        let policy = policy::for_request(&miss.config, &request, miss.grpc_policy.as_ref());

        // A load that serves others must bring the whole response, whatever its own caller has or
        // wants. One that serves only its caller is left as it is, unless it can renew an entry.
        let serves_others = context.audience != Audience::Alone;
        let conditions = revalidation_headers(&miss, &context).unwrap_or_default();
        let is_revalidation = !conditions.is_empty();
        let is_rewritten = serves_others || is_revalidation;
        if is_rewritten {
            for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
                request.headers.remove(name);
            }
            request.headers.extend(conditions);
        }
        if serves_others {
            miss.config.protocol.prepare_shared_load(&mut request.headers);
        }
        let this_load = OuterLoad::new(miss.clone(), serves_others || miss.has_outer_slot);
        request.extensions.insert(this_load.clone());

        let (mut head, body) = match inner.oneshot(Request::from_parts(request, body)).await {
            Ok(response) => response.into_parts(),
            Err(error) => return (Err(error), Verdict::Failed(None)),
        };

        let is_renewal = is_revalidation && head.status == StatusCode::NOT_MODIFIED;
        let previous = context.previous.as_ref().filter(|_| is_renewal);
        let renewed = previous.and_then(|previous| renew(&mut head, previous));
        let summary = LoadSummary {
            miss: &miss,
            policy,
            inner_layers: this_load.take_report(),
            renewed: renewed.zip(previous.map(Hit::tags)),
            delay: miss.layer.now() - started,
        };
        let draft =
            check_whole(&head, &miss, is_rewritten).and_then(|()| Draft::new(&head, summary));

        let (response, verdict) = if let Some(stored) = renewed {
            reply::complete(
                &miss,
                head,
                stored.parts().body.clone(),
                draft,
                CacheStatus::Revalidated,
            )
        } else {
            // Nobody waits for the body of a refresh, so it may take its time.
            let grace = (context.audience != Audience::Refresh).then_some(RESPONSE_GRACE);
            reply::read_body(&miss, head, body, draft, grace).await
        };
        (Ok(response), verdict)
    }
}

/// The headers that ask the origin whether the entry that this load would replace is still current.
fn revalidation_headers(miss: &MissContext, context: &LoadContext) -> Option<HeaderMap> {
    let previous = context.previous.as_ref()?.value().downcast_ref::<StoredResponse>()?.parts();
    let keeps_its_range = context.audience == Audience::Alone && miss.headers.contains_key(RANGE);
    if miss.method != Method::GET || keeps_its_range || !previous.status.is_success() {
        return None;
    }
    let etag = previous.headers.get(ETAG).filter(|_| !previous.has_generated_etag);
    let mut conditions = HeaderMap::new();
    conditions.extend(etag.map(|etag| (IF_NONE_MATCH, etag.clone())));
    conditions
        .extend(previous.headers.get(LAST_MODIFIED).map(|at| (IF_MODIFIED_SINCE, at.clone())));
    Some(conditions)
}

/// Turns the head of a 304 into the head of the entry that it confirms.
fn renew<'a>(head: &mut Parts, previous: &'a Hit) -> Option<&'a StoredResponse> {
    let stored = previous.value().downcast_ref::<StoredResponse>()?;
    let mut headers = stored.parts().headers.clone();
    headers.remove(CACHE_STATUS);
    if stored.parts().has_generated_etag {
        headers.remove(ETAG);
    }
    head.status = stored.parts().status;
    head.headers = update(headers, std::mem::take(&mut head.headers));
    Some(stored)
}

/// Rules out the answer to a HEAD, a range or a condition, which is not the whole response.
fn check_whole(head: &Parts, miss: &MissContext, is_rewritten: bool) -> Result<(), NotStored> {
    let is_head = miss.method == Method::HEAD;
    let asked_for_part = miss.flags.needs_narrowing && !is_rewritten;
    // Some origins answer a range with a 200 that is only a part.
    let sent_range = !is_rewritten && miss.headers.contains_key(RANGE);
    let is_part = matches!(head.status.as_u16(), 206 | 304 | 412 | 416)
        || (sent_range && head.headers.contains_key(CONTENT_RANGE));
    if is_head && head.status.is_server_error() {
        Err(not_stored(Reason::Failed, head.status, true))
    } else if is_head || (is_part && asked_for_part) {
        Err(NotStored { reason: Reason::Partial, verdict: Verdict::Partial })
    } else if is_part {
        Err(not_stored(Reason::Status, head.status, false))
    } else {
        Ok(())
    }
}
