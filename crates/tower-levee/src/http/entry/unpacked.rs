//! A stored response, unpacked for one request or for one thread.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use http::header::AGE;
use http::{HeaderMap, HeaderName, Response, StatusCode};

use super::numbers::decimal;
use super::{StoredResponse, packed};
use crate::http::body::FullBody;
use crate::http::request::RequestView;
use crate::http::response::narrow::narrow;
use crate::http::rules::conditional::Validators;

/// What a hit needs of a stored response. Its values and its body are slices of the payload, under
/// one reference count of their own. Threads that shared a count would all write to its cache line,
/// which would be most of the cost of a hit.
pub(crate) struct Unpacked {
    status: StatusCode,
    headers: HeaderMap,
    body: FullBody,
    /// In seconds.
    age_when_loaded: u32,
    /// What `Age` says in `headers`.
    age: u64,
    fitting: Fitting,
}

/// What it takes to fit the response to a request.
struct Fitting {
    echoed: Vec<HeaderName>,
    has_whole_body: bool,
    /// They are parsed for the first conditional request.
    validators: OnceCell<Box<Validators>>,
}

impl Unpacked {
    pub fn new(stored: Arc<StoredResponse>) -> Self {
        let has_whole_body = stored.open_body().is_none();
        let payload = stored.into_bytes();
        let packed = packed(&payload);
        Self {
            status: packed.status,
            headers: packed.headers(&payload),
            body: packed.full_body(&payload),
            age_when_loaded: packed.age,
            age: 0,
            fitting: Fitting {
                echoed: packed.echoed(),
                has_whole_body,
                validators: OnceCell::new(),
            },
        }
    }

    /// One that a thread keeps while the entry is hot, and what it holds outside itself in bytes.
    #[cold]
    pub fn to_keep(stored: Arc<StoredResponse>) -> (Self, usize) {
        /// The reference count, the validators, and what the allocator adds to the maps.
        const OVERHEAD: usize = 256;
        let packed = packed(stored.payload());
        let lists = [packed.headers, packed.trailers, packed.echoed];
        let size = OVERHEAD + lists.into_iter().map(|list| list.unpacked_size()).sum::<usize>();
        let unpacked = Self::new(stored);
        // A clone has no spare capacity.
        (Self { headers: unpacked.headers.clone(), body: unpacked.body.clone(), ..unpacked }, size)
    }

    /// Sets `Age` to what it is after this long in the cache.
    #[inline]
    pub fn age_by(&mut self, cached_for: Duration) {
        let age = u64::from(self.age_when_loaded) + cached_for.as_secs();
        if self.age != age {
            self.set_age(age);
        }
    }

    fn set_age(&mut self, age: u64) {
        self.age = age;
        if let Some(value) = self.headers.get_mut(AGE) {
            *value = decimal(age);
        }
    }

    #[inline(always)]
    pub fn to_response(&self, request: &RequestView<'_>) -> Response<FullBody> {
        self.fitting.respond(self.status, self.headers.clone(), self.body.clone(), request)
    }

    #[inline]
    pub fn into_response(self, request: &RequestView<'_>) -> Response<FullBody> {
        self.fitting.respond(self.status, self.headers, self.body, request)
    }
}

impl Fitting {
    #[inline(always)]
    fn respond(
        &self,
        status: StatusCode,
        headers: HeaderMap,
        body: FullBody,
        request: &RequestView<'_>,
    ) -> Response<FullBody> {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        if request.flags.needs_narrowing || !self.echoed.is_empty() {
            self.fit(&mut response, request);
        }
        response
    }

    /// Echoes the request's own ids as the origin would, and answers its conditions and range.
    fn fit(&self, response: &mut Response<FullBody>, request: &RequestView<'_>) {
        for name in &self.echoed {
            if let Some(value) = request.headers.get(name) {
                response.headers_mut().append(name, value.clone());
            }
        }
        if request.flags.needs_narrowing && self.has_whole_body {
            let validators =
                self.validators.get_or_init(|| Validators::of(response.headers()).into());
            narrow(response, validators, request.method, request.headers);
        }
    }
}
