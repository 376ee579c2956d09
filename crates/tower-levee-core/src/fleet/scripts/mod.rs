//! The Lua scripts. Each declares all its keys, and each file says what it takes and returns.

use std::time::Duration;

use bytes::Bytes;

use crate::redis::Script;

/// The bus has to work while Redis is full.
macro_rules! bus_script {
    ($file:literal) => {
        Script::new(concat!(
            "#!lua flags=allow-oom\n",
            include_str!("counter.lua"),
            include_str!($file)
        ))
    };
}

pub(super) static HEARTBEAT: Script = bus_script!("heartbeat.lua");
pub(super) static PURGE: Script = bus_script!("purge.lua");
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

/// Sixteen random hex digits: an epoch, a lease token or part of a name.
pub(super) fn nonce() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}
