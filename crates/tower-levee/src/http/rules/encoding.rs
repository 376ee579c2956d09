//! Which content codings a request accepts.

use super::field::{parameter, split};

const KNOWN: [&str; 6] = ["identity", "gzip", "deflate", "br", "zstd", "compress"];

/// A set of the codings in [`KNOWN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Codings(u8);

impl Codings {
    pub const IDENTITY: Self = Self(1);
    pub const GZIP: Self = Self(1 << 1);

    /// One coding, if it is known.
    pub fn named(name: &[u8]) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case(b"x-gzip") { b"gzip" } else { name };
        let bit = KNOWN.iter().position(|known| name.eq_ignore_ascii_case(known.as_bytes()))?;
        Some(Self(1 << bit))
    }

    /// What these lines of `Accept-Encoding` allow. A client that sends none can, in practice,
    /// decode nothing.
    pub fn accepted<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut allowed = 0;
        let mut refused = 0;
        let mut unnamed = Self::IDENTITY.0;
        for member in lines.into_iter().flat_map(|line| split(line, b',')) {
            let mut pieces = split(member, b';');
            let name = pieces.next().unwrap_or_default();
            let is_refused = pieces
                .map(parameter)
                .any(|(name, weight)| name.eq_ignore_ascii_case(b"q") && !is_positive(weight));
            match (Self::named(name), is_refused) {
                (Some(coding), false) => allowed |= coding.0,
                (Some(coding), true) => refused |= coding.0,
                (None, _) if name == b"*" => {
                    unnamed = if is_refused { 0 } else { (1 << KNOWN.len()) - 1 }
                }
                (None, _) => {}
            }
        }
        Self((allowed | unnamed) & !refused)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

fn is_positive(weight: Option<&[u8]>) -> bool {
    let weight = weight.and_then(|weight| str::from_utf8(weight).ok()?.parse::<f32>().ok());
    weight.is_some_and(|weight| weight > 0.0)
}
