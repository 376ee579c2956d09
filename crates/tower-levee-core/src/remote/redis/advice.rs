//! Mistakes in a Redis setup that an operator can mend. Each is logged once, with its remedy.

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::remote::Fault;

pub(super) struct Adviser {
    namespace: String,
    given: Mutex<HashSet<String>>,
}

impl Adviser {
    pub fn new(namespace: String) -> Self {
        Self { namespace, given: Mutex::default() }
    }

    /// Advises on the mistake behind a failed command or attempt to connect, if there is one.
    pub fn on_fault(&self, fault: &Fault) {
        let mentions = |texts: &[&str]| texts.iter().any(|text| fault.mentions(text));
        let is_denied = mentions(&["NOPERM", "ACL", "The user executing the script"]);
        let namespace = &self.namespace;
        if mentions(&["WRONGPASS", "NOAUTH", "invalid password"]) {
            self.advise(
                "Redis rejects the credentials: check the user name and password in the URL",
            );
        } else if is_denied && mentions(&["channel"]) {
            self.advise(&format!(
                "Redis denies the bus its channels: add `&levee:{namespace}:*` to the user's ACL"
            ));
        } else if is_denied {
            self.advise(&format!("Redis denies a key or command: give the user `~levee:{namespace}:*` and the commands that docs/redis.md lists"));
        } else if fault.has_code("OOM") {
            self.advise_eviction();
        } else if mentions(&[&Fault::silent().to_string()]) {
            self.advise("Redis takes commands but delivers no messages: check that the user may `SUBSCRIBE`, that Redis is not full, and that any proxy passes pub/sub");
        } else if mentions(&["near '#'"]) {
            self.advise("Redis cannot run the scripts: upgrade to Redis 7.0 or later");
        }
    }

    /// Advises on what the server's `INFO` shows.
    pub fn on_info(&self, info: &[u8]) {
        if String::from_utf8_lossy(info).contains("maxmemory_policy:noeviction") {
            self.advise_eviction();
        }
    }

    fn advise_eviction(&self) {
        self.advise("Redis has `maxmemory-policy noeviction` and will refuse entries when it is full: set `maxmemory` and `maxmemory-policy allkeys-lru`");
    }

    fn advise(&self, remedy: &str) {
        if self.given.lock().insert(remedy.to_owned()) {
            tracing::warn!(cache = self.namespace, "{remedy}");
        }
    }
}
