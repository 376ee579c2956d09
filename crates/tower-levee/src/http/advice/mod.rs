//! Describing a load to the engine's adviser: its key, taken apart, and a fingerprint of its response.

mod calls;
mod credentials;

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use axum::extract::MatchedPath;
use http::header::{AGE, DATE, EXPIRES, VARY};
use http::{HeaderName, HeaderValue};
use tower_levee_core::InputKind;
use tower_levee_core::front_end::{
    AnyValue, Fingerprint, IfIgnored, KeyedInput, Sample, Sampler, WriteCall,
};

use super::entry::StoredResponse;
use super::entry::format::StoredParts;
use super::request::MissContext;
use super::request::inputs::parameter_name;
use super::request::key_fields::{KeyField, key_fields};
use super::rules::field;
use super::rules::names::{HeaderKind, kind_of};
use super::status::CACHE_STATUS;

const LONGEST_NAME: usize = 64;

/// The names in a response's `Vary`, in lower case.
type Vary = foldhash::HashSet<Vec<u8>>;

pub(super) struct HttpSampler {
    pub miss: Arc<MissContext>,
    pub matched_path: Option<MatchedPath>,
}

impl Sampler for HttpSampler {
    fn sample(&self, value: Option<&AnyValue>) -> Sample<'_> {
        let MissContext { config, key, flags, .. } = &*self.miss;
        let stored = value.and_then(|value| value.clone().downcast::<StoredResponse>().ok());
        let stored = stored.map(StoredResponse::parts);
        let selectors = stored.as_ref().map(|it| &it.selectors).filter(|it| !it.is_empty());
        let mut sample = Sample {
            route: self.matched_path.as_ref().map(MatchedPath::as_str),
            response: stored.as_ref().map(response_print),
            variant: selectors.map(|it| fields_print(it.iter().map(|(name, form)| (name, form)))),
            ..Sample::default()
        };
        config.inputs.hash(&mut sample.options);
        let vary = stored.iter().flat_map(|it| field::members(&it.headers, &VARY));
        let vary = vary.map(<[u8]>::to_ascii_lowercase).collect();

        for key_field in key_fields(key.as_bytes(), flags.partition_len) {
            match key_field {
                KeyField::Path(path) => {
                    sample.page = sample.page.and(path);
                    // Only the methods that the layer lists get this far.
                    if config.protocol.has_route_in_path() {
                        sample.route = str::from_utf8(path).ok();
                    }
                }
                KeyField::Body(body) => sample.page = sample.page.and(body),
                other => match self.input(other, &vary) {
                    Some(input) => sample.inputs.push(input),
                    None => other.hash(&mut sample.rest),
                },
            }
        }
        sample
    }

    fn call_writer(&self) -> Box<WriteCall> {
        let options = self.miss.config.inputs.clone();
        Box::new(move |inputs| calls::to_ignore(inputs, &options))
    }
}

impl HttpSampler {
    /// `None` for a part of the key that advice cannot name.
    fn input<'a>(&self, key: KeyField<'a>, vary: &Vary) -> Option<KeyedInput<'a>> {
        let text = |name| str::from_utf8(name).ok().map(Cow::Borrowed);
        let (kind, name, value, whole) = match key {
            KeyField::Header(name, value) => {
                // The host and the form of a body say what is asked for.
                let kind = kind_of(&HeaderName::from_bytes(name).ok()?);
                if matches!(kind, HeaderKind::Host | HeaderKind::Content) {
                    return None;
                }
                (InputKind::Header, text(name)?, value, value)
            }
            KeyField::Cookie(cookie) => {
                let (name, value) = field::parameter(cookie);
                (InputKind::Cookie, text(name)?, value?, cookie)
            }
            KeyField::Parameter(pair) => {
                // In `?1712345678` or `?dG9rZW4=`, what looks like a name is a value. A pair with
                // a semicolon stays in the key even if it is ignored.
                let text = str::from_utf8(pair).ok().filter(|pair| !pair.contains(';'))?;
                let (_, value) = text.trim_end_matches('=').split_once('=')?;
                (InputKind::QueryParam, parameter_name(text), value.as_bytes(), pair)
            }
            _ => return None,
        };
        if !is_plain(&name) {
            return None;
        }
        let must_stay = credentials::may_be_one(kind, &name, value, &self.miss.headers)
            || varies_on(vary, kind, &name);
        let if_ignored = match must_stay {
            true => IfIgnored::Never,
            false => calls::if_ignored(kind, &name, &self.miss.config.inputs),
        };
        Some(KeyedInput { kind, name, value: Fingerprint::default().and(whole), if_ignored })
    }
}

/// Whether a name from a request can go into a log, a terminal and Rust code as it is.
fn is_plain(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:$[]".contains(&byte))
}

/// Whether the origin itself says that an input matters.
fn varies_on(vary: &Vary, kind: InputKind, name: &str) -> bool {
    let header = match kind {
        InputKind::Header => name,
        InputKind::Cookie => "cookie",
        _ => return false,
    };
    vary.contains(header.as_bytes())
}

fn response_print(stored: &StoredParts) -> Fingerprint {
    let StoredParts { status, headers, body, declared, .. } = stored;
    let trailers = body.trailers.iter().flat_map(|trailers| trailers.iter());
    let fields = headers.iter().chain(trailers).filter(|(name, _)| !is_about_the_load(name));
    let mut print = fields_print(fields).and(status.as_str()).and(&body.data);
    [declared.ttl, declared.stale_while_revalidate, declared.stale_if_error].hash(&mut print);
    print
}

fn fields_print<'a>(
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> Fingerprint {
    fields.fold(Fingerprint::default(), |print, (name, value)| print.and(name).and(value))
}

/// Whether a response header says when or how quickly a load ran, and so differs between any two.
fn is_about_the_load(name: &HeaderName) -> bool {
    const TIMINGS: [&str; 4] =
        ["server-timing", "x-response-time", "x-runtime", "x-envoy-upstream-service-time"];
    [DATE, AGE, EXPIRES, CACHE_STATUS].contains(name) || TIMINGS.contains(&name.as_str())
}
