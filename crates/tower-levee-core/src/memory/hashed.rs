//! moka's keys. They carry their hash, so that a key is hashed once, and a hash alone can find it.

use std::hash::{Hash, Hasher};

use moka::Equivalent;

use crate::model::Key;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct HashedKey(pub u64, pub Key);

/// Looks for the key with this hash, and with these bytes if they are known.
pub(super) struct Sought<'a>(pub u64, pub Option<&'a [u8]>);

impl Hash for HashedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl Hash for Sought<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl Equivalent<HashedKey> for Sought<'_> {
    #[inline]
    fn equivalent(&self, HashedKey(hash, key): &HashedKey) -> bool {
        self.0 == *hash && self.1.is_none_or(|bytes| bytes == key.as_bytes())
    }
}
