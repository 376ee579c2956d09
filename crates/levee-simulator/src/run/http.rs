//! The forms of an HTTP read, the service that answers them, and what its answers must look like.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE, SET_COOKIE};
use http::request::Builder;
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::sleep;

use super::origin::{Origin, Running, Value, body_of};
use super::record::Run;
use crate::checks::loads::route_of;
use crate::checks::{Answer, Caller, Product};
use crate::random::ms;

/// Names the load that made a response, even one that has no body or only a part.
const LOAD: &str = "x-load";

const MIDDLE: Range<usize> = 4..9;

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// How a read asks for a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Get,
    Head,
    RangeFromStart,
    MidRange,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "HTTP reads: GET",
            Self::Head => "HTTP reads: HEAD",
            Self::RangeFromStart => "HTTP reads: bytes=0-",
            Self::MidRange => "HTTP reads: a range in the middle",
        }
    }

    pub fn request(self) -> Builder {
        let request = Request::builder();
        match self {
            Self::Get => request,
            Self::Head => request.method(Method::HEAD),
            Self::RangeFromStart => request.header(RANGE, "bytes=0-"),
            Self::MidRange => {
                request.header(RANGE, format!("bytes={}-{}", MIDDLE.start, MIDDLE.end - 1))
            }
        }
    }

    fn of(request: &Request<String>) -> Option<Self> {
        match (request.method(), request.headers().get(RANGE)) {
            (&Method::HEAD, _) => Some(Self::Head),
            (&Method::GET, None) => Some(Self::Get),
            (&Method::GET, Some(range)) if range == "bytes=0-" => Some(Self::RangeFromStart),
            (&Method::GET, Some(_)) => Some(Self::MidRange),
            _ => None,
        }
    }

    /// What it asks for of a body of this `length`.
    fn part(self, length: usize) -> Range<usize> {
        match self {
            Self::Get | Self::RangeFromStart => 0..length,
            Self::Head => 0..0,
            Self::MidRange => MIDDLE,
        }
    }
}

pub(super) fn path(run: &Run, key: u32) -> String {
    format!("/{}/{key}", route_of(key, run.plan.routes))
}

/// The inner service. A read is a load, and anything else is a write that succeeds.
pub(super) async fn handle(
    origin: Origin,
    request: Request<String>,
    key: u32,
    caller: Caller,
) -> Result<Response<Body>, Infallible> {
    let response = match Form::of(&request) {
        Some(form) => load(&origin, form, key, caller).await,
        None => Response::builder().status(StatusCode::NO_CONTENT).body(Body::default()),
    };
    Ok(response.expect("a valid response"))
}

async fn load(
    origin: &Origin,
    form: Form,
    key: u32,
    caller: Caller,
) -> http::Result<Response<Body>> {
    let (mut running, Value { body, mut policy }, mut product) = origin.work(key, caller).await;
    let (run, plan) = (origin.run(), &origin.run().plan.origin);
    let chance = |share| run.random().chance(share);
    let mut response = Response::builder().header(LOAD, running.number());
    if chance(plan.rejected_share) {
        running.product = Product::Rejected;
        run.count("origin: 403 or 404", 1);
        let status = run.random().pick(&[StatusCode::FORBIDDEN, StatusCode::NOT_FOUND]);
        return response.status(status).body(Body::default());
    }

    let form = if form == Form::Head || plan.serves_ranges { form } else { Form::Get };
    let (part, length) = (form.part(body.len()), body.len());
    let is_whole = part.len() == length;
    // The cache frees the slot of a response that it cannot store at the head, and that of a body
    // which is still open at the load timeout. So no such body is slow.
    let may_be_slow =
        product != Product::Private && !running.times_out_within(plan.body_time + ms(5));
    let is_chunked = is_whole && may_be_slow && chance(plan.chunked_share);
    match product {
        Product::Failure if !is_chunked || chance(50) => {
            running.product = product;
            return response.status(StatusCode::INTERNAL_SERVER_ERROR).body(Body::default());
        }
        Product::Private if chance(50) => response = response.header(SET_COOKIE, "session=1"),
        Product::Private => policy = policy.no_store(),
        Product::Cacheable if !is_whole => product = Product::Part,
        _ => {}
    }
    let is_range = matches!(form, Form::RangeFromStart | Form::MidRange);
    if is_range {
        let range = format!("bytes {}-{}/{length}", part.start, part.end - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
    }
    let (response, body) = (response.extension(policy), Bytes::from(body).slice(part));
    if !is_chunked {
        running.product = product;
        return response.body(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    }

    run.count("origin: slow bodies", 1);
    run.count("origin: bodies that break off", (product == Product::Failure).into());
    let pause = ms(1) + run.random().up_to(plan.body_time / 2);
    if is_range || chance(25) {
        response.header(CONTENT_LENGTH, length).body(in_chunks(running, product, body, pause))
    } else {
        running.open();
        response.body(in_chunks(running, product, body, pause))
    }
}

/// Sends the first half at once and the second after a pause. After another the load ends, well or
/// not. One that fails keeps its last byte back.
fn in_chunks(running: Running, product: Product, body: Bytes, pause: Duration) -> Body {
    let (half, end) = (body.len() / 2, body.len() - 1);
    let chunks = [body.slice(..half), body.slice(half..end), body.slice(end..)];
    let frames = stream::unfold(Some((running, 0)), move |state| {
        let chunks = chunks.clone();
        async move {
            let (mut running, index) = state?;
            if index > 0 {
                sleep(pause).await;
            }
            let frame = Ok(Frame::data(chunks[index].clone()));
            if index + 1 < chunks.len() {
                return Some((frame, Some((running, index + 1))));
            }
            running.product = product;
            let is_broken = product == Product::Failure;
            Some((if is_broken { Err(io::Error::other("broke off")) } else { frame }, None))
        }
    });
    StreamBody::new(frames).boxed_unsync()
}

/// A body that ends without an error must be exactly what its load gave, or the part asked for.
pub(super) fn answer_of_response(
    run: &Run,
    form: Form,
    response: io::Result<Response<Bytes>>,
) -> Answer {
    let Ok(response) = response else { return Answer::Nothing };
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let stale = header("cache-status").is_some_and(|label| label.contains("detail=stale"));
    let load = header(LOAD).and_then(|number| number.parse().ok());
    let has = |load, form: Form| {
        let body = body_of(run, load);
        response.body() == &body[form.part(body.len())]
    };
    match (response.status().as_u16(), load) {
        // The server drops the body of an answer to a HEAD.
        (200, Some(load)) if form == Form::Head || has(load, Form::Get) => {
            Answer::Body { load, stale }
        }
        (206, Some(load)) if form != Form::Get && has(load, form) => Answer::Body { load, stale },
        (403 | 404, Some(load)) => Answer::Body { load, stale },
        (500 | 502, _) => Answer::Nothing,
        (503, _) => Answer::Overloaded,
        (504, _) => Answer::TimedOut,
        _ => Answer::Broken(format!("{response:?}")),
    }
}
