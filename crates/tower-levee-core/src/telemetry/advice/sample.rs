//! What a layer tells the adviser of a load.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Input, InputKind};
use crate::model::AnyValue;

/// The part of a load that stays behind to describe it once it has ended.
pub trait Sampler: Send {
    /// `value` is what the load stores, if anything.
    fn sample(&self, value: Option<&AnyValue>) -> Sample<'_>;

    /// It is kept for as long as the cache, so it must not hold the layer.
    fn call_writer(&self) -> Box<WriteCall>;
}

/// Gives the call that takes some inputs out of a layer's keys.
pub type WriteCall = dyn Fn(&[Input]) -> BuilderCall + Send;

/// Calls to a layer's builder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuilderCall {
    /// The calls as Rust code.
    pub code: String,
    /// The methods whose present calls must go.
    pub replaces: Vec<&'static str>,
}

/// A load's key, taken apart, and its response.
#[derive(Default)]
pub struct Sample<'a> {
    /// The layer's options that decide which call takes an input out of its keys.
    pub options: Fingerprint,
    /// The route as the program has declared it. A path from a request could hold a secret.
    pub route: Option<&'a str>,
    /// The path, and the body of a request that is cached by its body.
    pub page: Fingerprint,
    /// The headers, cookies and parameters in the key, in the key's order.
    pub inputs: Vec<KeyedInput<'a>>,
    /// All else in the key, such as the host and the caller.
    pub rest: Fingerprint,
    /// All that a hit would repeat of the response, if it is stored.
    pub response: Option<Fingerprint>,
    /// Which of the key's variants the response is, if there are any.
    pub variant: Option<Fingerprint>,
}

/// One line of a header, one cookie or one parameter.
pub struct KeyedInput<'a> {
    /// Where in the request it is.
    pub kind: InputKind,
    /// It must be fit to show.
    pub name: Cow<'a, str>,
    /// Its value as the key has it.
    pub value: Fingerprint,
    /// What taking it out of the key would do.
    pub if_ignored: IfIgnored,
}

/// What would become of an input that is no longer in the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfIgnored {
    /// Loads would still see it.
    Passed,
    /// Loads would no longer see it, even those whose responses are not stored.
    Removed,
    /// It must stay in the key whatever the responses are, or no call takes it out.
    Never,
}

/// A hash of some byte strings. A collision can only spoil advice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub(super) u64);

impl Fingerprint {
    /// Adds one more string.
    #[must_use]
    pub fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(xxh3_64_with_seed(bytes.as_ref(), self.0))
    }

    /// Adds the strings of another.
    #[must_use]
    pub fn and_print(self, other: Self) -> Self {
        self.and(other.0.to_le_bytes())
    }
}

impl std::hash::Hasher for Fingerprint {
    fn write(&mut self, bytes: &[u8]) {
        *self = self.and(bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
