//! A response's payload, which is the same bytes in memory and in Redis.
//!
//! It starts with two bytes of flags, little-endian. Then come those of the following that the flags
//! name, the list of headers, and the body:
//!
//! - as numbers: a status other than 200, an age in seconds, and the declared TTL and stale windows in
//!   microseconds;
//! - as lists: the selectors, the echoed names and the trailers.
//!
//! `fields.rs` has the form of numbers and lists.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_levee_core::CachePolicy;

use super::fields::{Fields, put_number, take_number};
use crate::http::body::FullBody;
use crate::http::rules::revalidation::MAX_RENEWALS_BY_DATE;
use crate::http::rules::vary::Selectors;

const HAS_NUMBER: [u16; 5] = [1, 1 << 1, 1 << 2, 1 << 3, 1 << 4];
const HAS_SELECTORS: u16 = 1 << 5;
const HAS_ECHOED: u16 = 1 << 6;
const HAS_TRAILERS: u16 = 1 << 7;
const ALLOWS_AUTHORIZATION: u16 = 1 << 8;
const HAS_GENERATED_ETAG: u16 = 1 << 9;
/// Three bits from this one up count the renewals.
const RENEWALS_SHIFT: u16 = 10;
/// The three bits from this one up are the version. The first release's payloads start with a
/// status, which is below 1,000, so theirs is zero.
const VERSION_SHIFT: u16 = 13;
const VERSION: u16 = 1;

/// All that a payload holds.
pub(crate) struct StoredParts {
    pub status: StatusCode,
    /// The headers as a memory hit sends them, apart from the value of `Age`.
    pub headers: HeaderMap,
    pub body: FullBody,
    pub selectors: Selectors,
    /// How old the response was when it was loaded, in seconds.
    pub age: u32,
    /// Requests with `Authorization` may have it.
    pub allows_authorization: bool,
    /// The layer made its `ETag`, which the origin would not know.
    pub has_generated_etag: bool,
    /// How many 304s in a row have renewed it, up to [`MAX_RENEWALS_BY_DATE`].
    pub renewals: u8,
    /// The handler's policy. Only its TTL and stale windows are stored, to apply again after a 304.
    pub declared: CachePolicy,
    /// Request ids and traces that the origin copied from the request.
    pub echoed: Vec<HeaderName>,
}

/// A payload whose parts have been found, but not unpacked.
pub(super) struct Packed<'a> {
    flags: u16,
    pub status: StatusCode,
    pub age: u32,
    declared: [Option<u64>; 3],
    pub selectors: Fields<'a>,
    pub echoed: Fields<'a>,
    pub trailers: Fields<'a>,
    pub headers: Fields<'a>,
    pub body: &'a [u8],
}

pub(crate) fn encode(parts: &StoredParts) -> Box<[u8]> {
    let StoredParts { status, body, selectors, declared, echoed, .. } = parts;
    let micros = |span: Option<Duration>| Some(span?.as_micros().try_into().unwrap_or(u64::MAX));
    let numbers = [
        (*status != StatusCode::OK).then(|| status.as_u16().into()),
        (parts.age > 0).then(|| parts.age.into()),
        micros(declared.ttl),
        micros(declared.stale_while_revalidate),
        micros(declared.stale_if_error),
    ];
    let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
    let mut flags = VERSION << VERSION_SHIFT
        | u16::from(parts.renewals.min(MAX_RENEWALS_BY_DATE)) << RENEWALS_SHIFT
        | flag(parts.allows_authorization, ALLOWS_AUTHORIZATION)
        | flag(parts.has_generated_etag, HAS_GENERATED_ETAG);

    let (mut head, len) = (Vec::with_capacity(256), body.data.len());
    for (number, has_number) in numbers.into_iter().zip(HAS_NUMBER) {
        if let Some(number) = number {
            flags |= has_number;
            put_number(&mut head, number);
        }
    }
    if !selectors.is_empty() {
        flags |= HAS_SELECTORS;
        Fields::put(&mut head, selectors.iter().map(|(name, form)| (name, form)), len);
    }
    if !echoed.is_empty() {
        flags |= HAS_ECHOED;
        let empty = HeaderValue::from_static("");
        Fields::put(&mut head, echoed.iter().map(|name| (name, &empty)), len);
    }
    if let Some(trailers) = &body.trailers {
        flags |= HAS_TRAILERS;
        Fields::put(&mut head, &**trailers, len);
    }
    Fields::put(&mut head, &parts.headers, len);
    [&flags.to_le_bytes(), &head[..], &body.data].concat().into()
}

impl<'a> Packed<'a> {
    /// `None` for a payload of another version, or one that is cut short.
    #[inline]
    pub fn of(mut rest: &'a [u8]) -> Option<Self> {
        let flags = rest.try_get_u16_le().ok().filter(|flags| flags >> VERSION_SHIFT == VERSION)?;
        let mut numbers = [None; HAS_NUMBER.len()];
        for (number, has_number) in numbers.iter_mut().zip(HAS_NUMBER) {
            if flags & has_number != 0 {
                *number = Some(take_number(&mut rest)?);
            }
        }
        let [status, age, declared @ ..] = numbers;
        let mut list = |has_list: u16| match flags & has_list {
            0 => Some(Fields::default()),
            _ => Fields::take(&mut rest),
        };
        Some(Self {
            flags,
            status: StatusCode::from_u16(status.unwrap_or(200).try_into().ok()?).ok()?,
            age: age.unwrap_or(0).try_into().ok()?,
            declared,
            selectors: list(HAS_SELECTORS)?,
            echoed: list(HAS_ECHOED)?,
            trailers: list(HAS_TRAILERS)?,
            headers: Fields::take(&mut rest)?,
            body: rest,
        })
    }

    pub fn is_valid(&self) -> bool {
        [&self.selectors, &self.echoed, &self.trailers, &self.headers]
            .iter()
            .all(|it| it.is_valid())
    }

    pub fn allows_authorization(&self) -> bool {
        self.flags & ALLOWS_AUTHORIZATION != 0
    }

    pub fn selectors(&self) -> Selectors {
        self.selectors.copies(self.body.len()).collect()
    }

    #[inline]
    pub fn echoed(&self) -> Vec<HeaderName> {
        match self.echoed.is_empty() {
            true => Vec::new(),
            false => self.echoed.copies(self.body.len()).map(|(name, _)| name).collect(),
        }
    }

    // These give slices of `payload`, which must be the bytes that this was found in.

    #[inline]
    pub fn headers(&self, payload: &Bytes) -> HeaderMap {
        self.headers.to_map(self.body.len(), payload)
    }

    #[inline]
    pub fn full_body(&self, payload: &Bytes) -> FullBody {
        let trailers = || Box::new(self.trailers.to_map(self.body.len(), payload));
        let trailers = (self.flags & HAS_TRAILERS != 0).then(trailers);
        FullBody { data: payload.slice_ref(self.body), trailers }
    }

    pub fn parts(&self, payload: &Bytes) -> StoredParts {
        let mut declared = CachePolicy::new();
        [declared.ttl, declared.stale_while_revalidate, declared.stale_if_error] =
            self.declared.map(|micros| micros.map(Duration::from_micros));
        StoredParts {
            status: self.status,
            headers: self.headers(payload),
            body: self.full_body(payload),
            selectors: self.selectors(),
            age: self.age,
            allows_authorization: self.allows_authorization(),
            has_generated_etag: self.flags & HAS_GENERATED_ETAG != 0,
            renewals: (self.flags >> RENEWALS_SHIFT & 0b111) as u8,
            declared,
            echoed: self.echoed(),
        }
    }
}
