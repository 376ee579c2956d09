//! A Lua script and the digest by which Redis knows it.

use std::sync::OnceLock;

use bytes::Bytes;

pub(crate) struct Script {
    source: &'static str,
    digest: OnceLock<Bytes>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    pub(super) fn source(&self) -> Bytes {
        Bytes::from_static(self.source.as_bytes())
    }

    pub(super) fn digest(&self) -> Bytes {
        self.digest.get_or_init(|| fred::util::sha1_hash(self.source).into()).clone()
    }
}
