//! What the origin answers for each key.

use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A key's body is the same on every call.
#[derive(Clone)]
pub(crate) enum Bodies {
    /// The key's bytes, over and over, to this length. Quick to make, but a compressor would
    /// shrink them to nothing, so they are only for rows in which Redis plays no part.
    Stamps(usize),
    /// The key's bytes and then a piece of `text`, to a length of `len`.
    Excerpts { text: Bytes, len: usize },
    /// These, in turn.
    Documents(Arc<[Bytes]>),
}

impl Bodies {
    /// `count` documents that do not compress.
    pub(crate) fn random(count: usize, len: usize) -> Self {
        let mut rng = SmallRng::seed_from_u64(0);
        Self::Documents(
            (0..count).map(|_| (0..len).map(|_| rng.random::<u8>()).collect()).collect(),
        )
    }

    pub(crate) fn get(&self, key: usize) -> Bytes {
        let stamp = key.to_le_bytes();
        match self {
            Self::Stamps(len) => stamp.repeat(len / stamp.len()).into(),
            Self::Excerpts { text, len } => {
                let mut body = Vec::with_capacity(*len);
                body.extend(stamp);
                let mut rest = &text[key * len % text.len()..];
                while body.len() < *len {
                    body.extend(&rest[..rest.len().min(len - body.len())]);
                    rest = text;
                }
                body.into()
            }
            Self::Documents(documents) => documents[key % documents.len()].clone(),
        }
    }

    /// Whether `body` looks like that of `key`, by a check that is cheap enough for a timed loop.
    pub(crate) fn resemble(&self, key: usize, body: &[u8]) -> bool {
        match self {
            Self::Stamps(len) | Self::Excerpts { len, .. } => {
                body.len() == *len && body.starts_with(&key.to_le_bytes())
            }
            Self::Documents(_) => self.get(key) == body,
        }
    }
}
