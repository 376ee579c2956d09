//! Making a response from an entry.

use bytes::Bytes;
use http::header::AGE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};
use tower_levee_core::front_end::{Hit, MemoryEntry, Source};

use super::body::Whole;
use super::label::{self, relabel};
use super::narrow::narrow;
use super::statics;
use super::stored::Stored;

/// As much of a request as its answer from an entry depends on.
#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    pub narrowed: bool,
}

/// One thread's copy of a hot entry. Threads that clone the same header values and body all write
/// to the same reference counts, and that is most of what a hit costs.
struct Local {
    headers: HeaderMap,
    age: u64,
    body: Whole,
}

impl Local {
    fn new(stored: &Stored) -> Self {
        let own = |(name, value): (&HeaderName, &HeaderValue)| {
            if statics::find(value.as_bytes()).is_some() {
                return (name.clone(), value.clone());
            }
            let mut copy =
                HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
            copy.set_sensitive(value.is_sensitive());
            (HeaderName::from_bytes(name.as_ref()).unwrap_or_else(|_| name.clone()), copy)
        };
        // A count of its own, over the same bytes.
        let data = Bytes::from_owner(stored.body.data.clone());
        Self {
            headers: stored.head.headers.iter().map(own).collect(),
            age: 0,
            body: Whole { data, ..stored.body.clone() },
        }
    }
}

#[inline]
pub(super) fn from_memory(
    resident: &mut MemoryEntry<'_>,
    stored: &Stored,
    stale: bool,
    asker: Asker<'_>,
) -> Response<Whole> {
    let age = stored.age_after(resident.age());
    let mut response = match resident.per_thread(2 * stored.head_size, || Local::new(stored)) {
        Some(local) => {
            if std::mem::replace(&mut local.age, age) != age {
                set_age(&mut local.headers, age);
            }
            assemble(stored, local.headers.clone(), local.body.clone())
        }
        None => shared(stored, age),
    };
    if stale {
        relabel(response.headers_mut(), label::STALE_MEMORY_HIT);
    }
    personalize(&mut response, stored, asker);
    response
}

/// `labels` is whether a fresh response gets a `Cache-Status`.
pub(super) fn from_hit(
    hit: &Hit,
    stored: &Stored,
    asker: Asker<'_>,
    labels: bool,
) -> Response<Whole> {
    let label = match (hit.source(), hit.is_stale()) {
        (Source::Memory | Source::Unconfirmed, false) => label::MEMORY_HIT,
        (Source::Redis, false) => label::REDIS_HIT,
        (Source::Flight, false) => label::COLLAPSED,
        (Source::Memory | Source::Unconfirmed | Source::Flight, true) => label::STALE_MEMORY_HIT,
        (Source::Redis, true) => label::STALE_REDIS_HIT,
        (Source::StandIn, _) => label::STAND_IN,
    };
    labelled(
        stored,
        stored.age_after(hit.age()),
        (labels || hit.is_stale()).then_some(label),
        asker,
    )
}

pub(super) fn labelled(
    stored: &Stored,
    age: u64,
    label: Option<HeaderValue>,
    asker: Asker<'_>,
) -> Response<Whole> {
    let mut response = shared(stored, age);
    if let Some(label) = label {
        relabel(response.headers_mut(), label);
    }
    personalize(&mut response, stored, asker);
    response
}

#[inline]
fn shared(stored: &Stored, age: u64) -> Response<Whole> {
    let mut headers = stored.head.headers.clone();
    if age > 0 {
        set_age(&mut headers, age);
    }
    assemble(stored, headers, stored.body.clone())
}

#[inline]
fn assemble(stored: &Stored, headers: HeaderMap, body: Whole) -> Response<Whole> {
    let mut response = Response::new(body);
    *response.status_mut() = stored.head.status;
    *response.headers_mut() = headers;
    response
}

#[inline]
fn personalize(response: &mut Response<Whole>, stored: &Stored, asker: Asker<'_>) {
    for name in &stored.head.echoed {
        response
            .headers_mut()
            .extend(asker.headers.get(name).map(|value| (name.clone(), value.clone())));
    }
    if asker.narrowed {
        narrow(response, stored.validators(), asker.method, asker.headers);
    }
}

fn set_age(headers: &mut HeaderMap, age: u64) {
    if let Some(value) = headers.get_mut(AGE) {
        *value = statics::decimal(age);
    }
}
