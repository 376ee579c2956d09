//! A load over HTTP: rewrite the request, call the inner service, judge the response's head, read
//! its body, and give the caller a reply and the engine a verdict.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::{CONTENT_RANGE, DATE, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::response::Parts;
use http::{Method, Request, Response};
use tower::ServiceExt;
use tower_levee_core::front_end::{Audience, Load, LoadContext, Verdict};

use super::body::CacheBody;
use super::entry::StoredResponse;
use super::future::{InnerService, Output};
use super::request::MissContext;
use super::request::nesting::OuterLoad;
use super::request::removal::remove_unkeyed;
use super::response::draft::{Draft, LoadSummary, NotStored, not_stored, personal_failure};
use super::response::{policy, reply};
use super::revalidate::{Renewed, Revalidation};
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
    /// The outer error is a panic of the inner service.
    type Reply = std::thread::Result<Output<S::Body, S::Error>>;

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
        let has_slot = context.audience != Audience::Alone || self.miss.has_outer_slot;
        let this_load = OuterLoad::new(self.miss.clone(), has_slot, self.call.1.extensions());
        let loading = AssertUnwindSafe(self.call_origin(&context, &this_load));
        let (reply, verdict) = match loading.catch_unwind().await {
            Ok(Ok((response, verdict))) => (Ok(Ok(response)), verdict),
            Ok(Err(error)) => (Ok(Err(error)), Verdict::Failed(None)),
            Err(panic) => (Err(panic), Verdict::Failed(None)),
        };
        // A layer further in tells apart the requests that wait here, so this failure is not theirs.
        if matches!(verdict, Verdict::Failed(_)) && this_load.inner_report().vetoed {
            return (reply, personal_failure());
        }
        (reply, verdict)
    }
}

impl<S: InnerService<B>, B: Send + 'static> HttpLoad<S, B> {
    async fn call_origin(
        self,
        context: &LoadContext,
        this_load: &Arc<OuterLoad>,
    ) -> Result<(Response<CacheBody<S::Body>>, Verdict), S::Error> {
        let miss = self.miss.clone();
        let started = miss.layer.now();
        let (inner, request) = self.into_call();
        let (mut request, body) = request.into_parts();
        let policy = policy::for_request(&miss.config, &request, miss.grpc_policy.as_ref());
        remove_unkeyed(&mut request, &miss.config.inputs, miss.flags);
        request.extensions.insert(this_load.clone());

        // A load that serves others must bring the whole response, whatever its own caller has or
        // wants. One that serves only its caller is left as it is, unless it can renew an entry.
        let serves_others = context.audience != Audience::Alone;
        let revalidation = Revalidation::of(&miss, context);
        let is_rewritten = serves_others || revalidation.is_some();
        if is_rewritten {
            for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
                request.headers.remove(name);
            }
        }
        if serves_others {
            miss.config.protocol.prepare_shared_load(&mut request.headers);
        }
        let request = Request::from_parts(request, body);
        let (response, renewed) = match revalidation {
            Some(revalidation) => revalidation.send(inner, request).await?,
            None => (inner.oneshot(request).await?, None),
        };

        let (mut head, body) = response.into_parts();
        let summary = LoadSummary {
            miss: &miss,
            policy,
            inner_layers: this_load.inner_report(),
            renewed,
            delay: miss.layer.now() - started,
        };
        let mut draft =
            check_whole(&head, &miss, is_rewritten).and_then(|()| Draft::new(&head, summary));
        if let Ok(draft) = &mut draft {
            head.headers.extend(draft.add_date(miss.layer.wall_time()).map(|date| (DATE, date)));
        }

        Ok(if let Some(Renewed { stored, .. }) = renewed {
            let body = stored.parts().body.clone();
            reply::complete(&miss, head, body, draft, CacheStatus::Revalidated)
        } else {
            // Nobody waits for the body of a refresh, so it may take its time.
            let grace = (context.audience != Audience::Refresh).then_some(RESPONSE_GRACE);
            reply::read_body(&miss, head, body, draft, grace).await
        })
    }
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
