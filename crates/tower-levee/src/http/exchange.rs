//! A load over HTTP: one request to the inner service, and what becomes of its response.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use http::header::ETAG;
use http::{Method, Request, Response, StatusCode, response};
use tokio::sync::oneshot;
use tower::ServiceExt;
use tower_levee_core::front_end::{Audience, Hit, Load, LoadContext, Verdict};

use super::body::{CacheBody, Tee, Whole};
use super::buffer::{Buffered, buffer};
use super::draft::{Draft, Origin, Unstored};
use super::future::Output;
use super::inner::{Inner, Payload};
use super::inquiry::Inquiry;
use super::label;
use super::rules::reason::Reason;
use super::rules::update::update;
use super::stored::Stored;

/// How long after its head a body of unknown length may stay open before it flows to its caller.
const RESPONSE_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Exchange<S, B> {
    /// Boxed, because the engine's futures each hold an exchange. The request is without its
    /// headers, which are copied from the inquiry only if it is sent.
    call: Box<(S, Request<B>)>,
    pub inquiry: Arc<Inquiry>,
}

impl<S, B> Exchange<S, B> {
    pub fn new(inner: S, request: Request<B>, inquiry: Inquiry) -> Self {
        Self { call: Box::new((inner, request)), inquiry: Arc::new(inquiry) }
    }

    pub fn into_call(self) -> (S, Request<B>) {
        let (inner, mut request) = *self.call;
        *request.headers_mut() = self.inquiry.headers.clone();
        (inner, request)
    }
}

impl<S, B, R> Load for Exchange<S, B>
where
    S: Inner<B, R, Response = Response<R>>,
    B: Send + 'static,
    R: Payload,
{
    type Reply = Output<R, S::Error>;

    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool {
        value.downcast_ref::<Stored>().is_some_and(|stored| {
            stored.suits(&self.inquiry.headers, self.inquiry.wishes.authorized)
        })
    }

    fn is_nested(&self) -> bool {
        self.inquiry.nested
    }

    /// Inside a router the method has chosen the handler already, so a HEAD cannot become a GET.
    fn can_refresh(&self) -> bool {
        self.inquiry.method != Method::HEAD
    }

    async fn run(self, context: LoadContext) -> (Self::Reply, Verdict) {
        let (inquiry, began) = (self.inquiry.clone(), Instant::now());
        let (inner, request) = self.into_call();
        let (mut request, body) = request.into_parts();
        let policy = inquiry.settings.policy_for(&request, inquiry.call.as_deref());
        let sent = inquiry.prepare(&mut request, &context);
        let (mut head, body) = match inner.oneshot(Request::from_parts(request, body)).await {
            Ok(response) => response.into_parts(),
            Err(error) => return (Err(error), Verdict::Failed(None)),
        };

        let renews = context
            .previous
            .as_ref()
            .filter(|_| sent.revalidates && head.status == StatusCode::NOT_MODIFIED);
        let renewed = renews.and_then(|held| renew(&mut head, held));
        let draft = inquiry.draft(
            &head,
            &sent,
            Origin {
                settings: &inquiry.settings,
                terms: &inquiry.terms,
                request: &inquiry.headers,
                authorized: inquiry.wishes.authorized,
                policy,
                handed: sent.marker.take(),
                renews: renewed.zip(renews.map(Hit::tags)),
                delay: began.elapsed(),
            },
        );
        let (limit, grace) = (
            inquiry.terms.max_entry_size(),
            (context.audience != Audience::Refresh).then_some(RESPONSE_GRACE),
        );
        let (response, verdict) = match (draft, renewed) {
            (draft, Some(stored)) => {
                inquiry.complete(head, stored.body.clone(), draft, label::REVALIDATED)
            }
            (Err(unstored), None) => inquiry.pass(head, CacheBody::untouched(body), unstored),
            (Ok(draft), None) => {
                let (status, failed) = (head.status, draft.is_failure());
                match buffer(body, &head.headers, limit, grace).await {
                    Buffered::Whole(whole) => {
                        inquiry.complete(head, whole, Ok(draft), label::STORED)
                    }
                    Buffered::Open(read, rest) => {
                        let (tee, verdict) = if failed {
                            (None, Verdict::Failed(None))
                        } else {
                            tee(&read, limit, draft)
                        };
                        inquiry.pass(
                            head,
                            CacheBody::resumed(read, rest, tee),
                            Unstored(Reason::Streaming, verdict),
                        )
                    }
                    Buffered::TooLarge(body) => {
                        inquiry.pass(head, body, Unstored::new(Reason::TooLarge, status, failed))
                    }
                    Buffered::Broken(body) => {
                        inquiry.pass(head, body, Unstored::new(Reason::Failed, status, true))
                    }
                }
            }
        };
        (Ok(response), verdict)
    }
}

/// Turns the head of a 304 into that of the entry which it confirms.
fn renew<'a>(head: &mut response::Parts, held: &'a Hit) -> Option<&'a Stored> {
    let stored = held.value().downcast_ref::<Stored>()?;
    let mut headers = stored.head.headers.clone();
    headers.remove(label::CACHE_STATUS);
    if stored.head.own_etag {
        headers.remove(ETAG);
    }
    head.status = stored.head.status;
    head.headers = update(headers, std::mem::take(&mut head.headers));
    Some(stored)
}

/// Arranges for a body that is still open to be stored if it ends well.
fn tee(read: &[u8], limit: usize, mut draft: Draft) -> (Option<Tee>, Verdict) {
    let (filled, rest) = oneshot::channel();
    let ended = move |whole: Whole| {
        draft.add_etag(&whole);
        if let Ok(fill) = draft.seal(&whole) {
            let _ = filled.send(fill);
        }
    };
    (
        Some(Tee { data: BytesMut::from(read), limit, ended: Box::new(ended) }),
        Verdict::Streaming(rest),
    )
}
