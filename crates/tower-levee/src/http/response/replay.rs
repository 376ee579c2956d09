//! Answering a request that did not call the origin itself.

use bytes::Bytes;
use http::header::AGE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body::Body;
use tower_levee_core::front_end::{Hit, MemoryEntry, Refusal, Source};

use super::Marker;
use super::narrow::{narrow, narrow_open};
use super::redirect::restore_parameters;
use crate::http::body::{CacheBody, FullBody};
use crate::http::config::Config;
use crate::http::entry::{StoredResponse, statics};
use crate::http::request::{MissContext, RequestView};
use crate::http::status::{CACHE_STATUS, CacheStatus};

#[inline]
pub(crate) fn from_memory(
    hit: &mut MemoryEntry<'_>,
    stored: &StoredResponse,
    is_stale: bool,
    request: &RequestView<'_>,
    config: &Config,
) -> Response<FullBody> {
    let age = stored.age_after(hit.age());
    let mut response = match hit.per_thread(2 * stored.head_size(), || ThreadCopy::new(stored)) {
        Some(copy) => copy.response(stored, age),
        None => clone_response(stored, age),
    };
    let status = if is_stale { CacheStatus::StaleMemoryHit } else { CacheStatus::MemoryHit };
    if is_stale {
        relabel(response.headers_mut(), status);
    }
    fit_to_request(&mut response, stored, request);
    restore_parameters(&mut response, request, &config.inputs);
    Marker::extension_only(config, status).apply(&mut response);
    response
}

/// Answers with an entry that the engine found or waited for.
pub(crate) fn from_hit<R: Body<Data = Bytes> + 'static>(
    hit: &Hit,
    miss: &MissContext,
) -> Response<CacheBody<R>> {
    let stored: &StoredResponse = hit.value().downcast_ref().expect("the request has accepted it");
    let status = match (hit.source(), hit.is_stale()) {
        (Source::Memory | Source::Outage, false) => CacheStatus::MemoryHit,
        (Source::Redis, false) => CacheStatus::RedisHit,
        (Source::Flight, false) => CacheStatus::Collapsed,
        (Source::Memory | Source::Outage | Source::Flight, true) => CacheStatus::StaleMemoryHit,
        (Source::Redis, true) => CacheStatus::StaleRedisHit,
        (Source::IfError, _) => CacheStatus::StaleIfError,
    };
    let response = from_stored(stored, stored.age_after(hit.age()), status, hit.is_stale(), miss);
    let Some(body) = stored.open_body() else { return response.map(CacheBody::full) };
    let mut response = response.map(|_| CacheBody::following(body.clone()));
    narrow_open(&mut response, &miss.into());
    response
}

/// Answers with a copy of the failure that the request waited for, or else with an error.
pub(crate) fn from_refusal<R: Body>(why: &Refusal, miss: &MissContext) -> Response<CacheBody<R>> {
    let status = match why {
        Refusal::Failed(_) => CacheStatus::LoadFailed,
        Refusal::Overloaded => CacheStatus::Overloaded,
        Refusal::TimedOut => CacheStatus::TimedOut,
    };
    if let Refusal::Failed(Some(failure)) = why
        && let Some(stored) = failure.downcast_ref()
    {
        return from_stored(stored, 0, status, false, miss).map(CacheBody::full);
    }
    let mut response = miss.config.protocol.refuse(why);
    Marker::new(&miss.config, status).apply(&mut response);
    response.map(|()| CacheBody::default())
}

fn from_stored(
    stored: &StoredResponse,
    age: u64,
    status: CacheStatus,
    is_stale: bool,
    miss: &MissContext,
) -> Response<FullBody> {
    let mut response = clone_response(stored, age);
    if miss.config.adds_status_header || is_stale {
        relabel(response.headers_mut(), status);
    }
    fit_to_request(&mut response, stored, &miss.into());
    Marker::extension_only(&miss.config, status).apply(&mut response);
    response
}

#[inline]
fn clone_response(stored: &StoredResponse, age: u64) -> Response<FullBody> {
    let mut headers = stored.parts().headers.clone();
    if age > 0 {
        set_age(&mut headers, age);
    }
    assemble(stored, headers, stored.parts().body.clone())
}

#[inline]
fn assemble(stored: &StoredResponse, headers: HeaderMap, body: FullBody) -> Response<FullBody> {
    let mut response = Response::new(body);
    *response.status_mut() = stored.parts().status;
    *response.headers_mut() = headers;
    response
}

/// Echoes the request's own ids as the origin would, and answers its conditions and range.
#[inline]
fn fit_to_request(
    out: &mut Response<FullBody>,
    stored: &StoredResponse,
    request: &RequestView<'_>,
) {
    for name in &stored.parts().echoed {
        if let Some(value) = request.headers.get(name) {
            out.headers_mut().append(name, value.clone());
        }
    }
    if request.flags.needs_narrowing && stored.open_body().is_none() {
        narrow(out, stored.validators(), request.method, request.headers);
    }
}

fn set_age(headers: &mut HeaderMap, age: u64) {
    if let Some(value) = headers.get_mut(AGE) {
        *value = statics::decimal(age);
    }
}

/// Replaces the label of a memory hit, which entries are stored with. The labels of caches further
/// upstream come before it, and stay.
fn relabel(headers: &mut HeaderMap, status: CacheStatus) {
    if let http::header::Entry::Occupied(mut labels) = headers.entry(CACHE_STATUS)
        && let Some(last) = labels.iter_mut().next_back()
        && *last == CacheStatus::MemoryHit.label()
    {
        *last = status.label();
    } else {
        headers.append(CACHE_STATUS, status.label());
    }
}

/// One thread's copy of a hot entry. Threads that clone the same header values and body all write
/// to the same reference counts, which would be most of the cost of a hit.
struct ThreadCopy {
    headers: HeaderMap,
    age: u64,
    body: FullBody,
}

impl ThreadCopy {
    fn new(stored: &StoredResponse) -> Self {
        let copy_field = |(name, value): (&HeaderName, &HeaderValue)| {
            if statics::find(value.as_bytes()).is_some() {
                return (name.clone(), value.clone());
            }
            let mut copy =
                HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
            copy.set_sensitive(value.is_sensitive());
            (HeaderName::from_bytes(name.as_ref()).unwrap_or_else(|_| name.clone()), copy)
        };
        let mut headers = HeaderMap::with_capacity(stored.parts().headers.capacity());
        headers.extend(stored.parts().headers.iter().map(copy_field));
        // This shares the body's bytes, under a reference count of its own.
        let data = Bytes::from_owner(stored.parts().body.data.clone());
        Self { headers, age: 0, body: FullBody { data, ..stored.parts().body.clone() } }
    }

    #[inline(always)]
    fn response(&mut self, stored: &StoredResponse, age: u64) -> Response<FullBody> {
        if self.age != age {
            self.age = age;
            set_age(&mut self.headers, age);
        }
        assemble(stored, self.headers.clone(), self.body.clone())
    }
}
