//! The Lua scripts. Each declares all its keys, and each file says what it takes and returns.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;

/// A script, and the digest by which Redis knows it.
pub(super) struct Script {
    source: &'static str,
    digest: OnceLock<Bytes>,
}

impl Script {
    const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    pub fn source(&self) -> Bytes {
        Bytes::from_static(self.source.as_bytes())
    }

    pub fn digest(&self) -> Bytes {
        self.digest.get_or_init(|| fred::util::sha1_hash(self.source).into()).clone()
    }
}

/// Joins files into one script. The bus has to work while Redis is full.
macro_rules! bus_script {
    ($($file:literal),*) => {
        Script::new(concat!("#!lua flags=allow-oom\n", $(include_str!($file)),*))
    };
}

pub(super) static HEARTBEAT: Script =
    bus_script!("counter.lua", "register.lua", "members.lua", "heartbeat.lua");
pub(super) static ROLL_CALL: Script =
    bus_script!("counter.lua", "register.lua", "members.lua", "roll_call.lua");
pub(super) static PURGE: Script = bus_script!("counter.lua", "register.lua", "purge.lua");
pub(super) static SEAL: Script = bus_script!("seal.lua");
pub(super) static TOKENS: Script = Script::new(include_str!("tokens.lua"));
pub(super) static ACQUIRE: Script = Script::new(include_str!("acquire.lua"));
pub(super) static RENEW: Script = Script::new(include_str!("renew.lua"));
pub(super) static FINISH: Script = Script::new(include_str!("finish.lua"));
pub(super) static SWEEP: Script = Script::new(include_str!("sweep.lua"));
pub(super) static PRUNE: Script = Script::new(include_str!("prune.lua"));

pub(super) fn number(number: impl ToString) -> Bytes {
    number.to_string().into()
}

/// Rounded up, since Redis refuses a lifetime of zero.
pub(super) fn millis(duration: Duration) -> Bytes {
    number(duration.as_millis() + 1)
}

/// Sixteen hex digits.
pub(super) fn hex(number: u64) -> Bytes {
    format!("{number:016x}").into()
}
