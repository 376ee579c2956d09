//! A request that memory could not answer: how it goes to the inner service, and how its own
//! response comes back to it.

use std::sync::Arc;

use http::header::{
    AGE, CONTENT_RANGE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, request, response};
use http_body::Body;
use tower_levee_core::CachePolicy;
use tower_levee_core::front_end::{Audience, Key, LayerContext, LoadContext, Verdict};

use super::body::{CacheBody, Whole};
use super::draft::{Draft, Origin, Unstored};
use super::key::Wishes;
use super::narrow::{empty, narrow};
use super::replay::Asker;
use super::rules::conditional::Validators;
use super::rules::reason::Reason;
use super::settings::Settings;
use super::stack::Outer;
use super::stored::Stored;

/// What is known of a request for as long as it is being answered.
pub(super) struct Inquiry {
    pub settings: Arc<Settings>,
    pub terms: Arc<LayerContext>,
    pub key: Key,
    pub wishes: Wishes,
    pub method: Method,
    /// As the client sent them.
    pub headers: HeaderMap,
    /// The policy of its gRPC method.
    pub call: Option<Arc<CachePolicy>>,
    /// It is part of a load that has an origin slot.
    pub nested: bool,
}

/// How a request went to the inner service.
pub(super) struct Sent {
    pub marker: Outer,
    /// With the validators of the entry that it would replace.
    pub revalidates: bool,
    /// Without its caller's range and conditions.
    widened: bool,
}

impl Inquiry {
    pub fn asker(&self) -> Asker<'_> {
        Asker { method: &self.method, headers: &self.headers, narrowed: self.wishes.narrowed }
    }

    /// A load that serves others must bring the whole response, whatever its own caller has or
    /// wants. One that serves only its caller is left as it is, unless it can renew an entry.
    pub fn prepare(&self, request: &mut request::Parts, context: &LoadContext) -> Sent {
        let is_alone = context.audience == Audience::Alone;
        let is_plain_get =
            self.method == Method::GET && !(is_alone && self.headers.contains_key(RANGE));
        let held = context
            .previous
            .as_ref()
            .filter(|_| is_plain_get)
            .and_then(|held| held.value().downcast_ref::<Stored>());
        let conditions = held.map(conditions).unwrap_or_default();
        let revalidates = !conditions.is_empty();
        let widened = !is_alone || revalidates;
        if widened {
            for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
                request.headers.remove(name);
            }
            request.headers.extend(conditions);
        }
        if !is_alone {
            self.settings.protocol.depersonalize(&mut request.headers);
        }
        let marker = Outer::new(
            self.terms.clone(),
            self.settings.clone(),
            self.key.clone(),
            self.wishes.partition,
            self.nested || !is_alone,
        );
        request.extensions.insert(marker.clone());
        Sent { marker, revalidates, widened }
    }

    pub fn draft(
        &self,
        head: &response::Parts,
        sent: &Sent,
        origin: Origin<'_>,
    ) -> Result<Draft, Unstored> {
        // Some origins answer a range with a 200 that is only a part.
        let saw_range = !sent.widened && self.headers.contains_key(RANGE);
        let is_partial = matches!(head.status.as_u16(), 206 | 304 | 412 | 416)
            || saw_range && head.headers.contains_key(CONTENT_RANGE);
        if self.method == Method::HEAD && head.status.is_server_error() {
            Err(Unstored::new(Reason::Failed, head.status, true))
        } else if self.method == Method::HEAD || is_partial && self.wishes.narrowed && !sent.widened
        {
            Err(Unstored(Reason::Partial, Verdict::Partial))
        } else if is_partial {
            Err(Unstored::new(Reason::Status, head.status, false))
        } else {
            Draft::of(head, origin)
        }
    }

    /// The reply and the verdict for a response whose body is all there.
    pub fn complete<R: Body>(
        &self,
        mut head: response::Parts,
        whole: Whole,
        draft: Result<Draft, Unstored>,
        stored: HeaderValue,
    ) -> (Response<CacheBody<R>>, Verdict) {
        let sealed = draft.and_then(|mut draft| {
            head.headers.extend(draft.add_etag(&whole).map(|etag| (ETAG, etag)));
            draft.seal(&whole)
        });
        let (label, verdict) = match sealed {
            Ok(fill) => (stored, Verdict::Store(fill)),
            Err(Unstored(reason, verdict)) => (self.note(reason), verdict),
        };
        self.settings.finish(label).apply(&mut head.headers);
        if self.settings.labels && matches!(verdict, Verdict::Store(_)) {
            head.headers.entry(AGE).or_insert(HeaderValue::from_static("0"));
        }
        let mut response = Response::from_parts(head, whole);
        if self.asker().narrowed {
            let validators = Validators::of(response.headers());
            narrow(&mut response, &validators, &self.method, &self.headers);
        }
        (response.map(CacheBody::whole), verdict)
    }

    /// The reply and the verdict for a response that goes to its caller as it comes.
    pub fn pass<R: Body>(
        &self,
        head: response::Parts,
        body: CacheBody<R>,
        Unstored(reason, verdict): Unstored,
    ) -> (Response<CacheBody<R>>, Verdict) {
        let mut response = Response::from_parts(head, body);
        self.settings.finish(self.note(reason)).apply(response.headers_mut());
        // The origin may never have seen the caller's conditions.
        if self.asker().narrowed
            && matches!(verdict, Verdict::Uncacheable)
            && response.status() == StatusCode::OK
            && (response.headers().contains_key(ETAG)
                || response.headers().contains_key(LAST_MODIFIED))
            && Validators::of(response.headers()).not_modified(&self.headers)
        {
            empty(&mut response, StatusCode::NOT_MODIFIED);
        }
        (response, verdict)
    }

    /// Records why a response is not stored, and gives the label that says so.
    fn note(&self, reason: Reason) -> HeaderValue {
        tracing::debug!(reason = reason.name(), "the response is not stored");
        self.terms.count_reason(reason as usize);
        reason.label()
    }
}

/// The headers that ask the origin whether `stored` is still current.
fn conditions(stored: &Stored) -> HeaderMap {
    let head = &stored.head;
    let etag =
        head.headers.get(ETAG).filter(|_| !head.own_etag).map(|etag| (IF_NONE_MATCH, etag.clone()));
    let modified =
        head.headers.get(LAST_MODIFIED).map(|modified| (IF_MODIFIED_SINCE, modified.clone()));
    etag.into_iter().chain(modified).filter(|_| head.status.is_success()).collect()
}
