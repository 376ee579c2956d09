//! A command or a connection that failed.

use std::fmt;

/// A command or a connection that failed.
#[derive(Clone, Debug)]
pub struct Fault {
    answered: bool,
    message: String,
}

impl Fault {
    /// The server answered with this error. That of a full server starts with `OOM`.
    pub fn refused(message: impl Into<String>) -> Self {
        Self { answered: true, message: message.into() }
    }

    /// The server did not answer, so the command may or may not have run.
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { answered: false, message: message.into() }
    }

    /// Nothing listens at the server's address.
    #[cfg(feature = "simulation")]
    pub fn port_closed() -> Self {
        Self::unreachable("ConnectionRefused")
    }

    pub(crate) fn unexpected() -> Self {
        Self::refused("Redis gave a reply of an unexpected shape")
    }

    pub(crate) fn silent() -> Self {
        Self::unreachable("no message arrives on the subscribed channels")
    }

    pub(crate) fn was_answered(&self) -> bool {
        self.answered
    }

    /// Whether the server's error has this code, such as `NOSCRIPT`.
    pub fn has_code(&self, code: &str) -> bool {
        self.answered && self.message.starts_with(code)
    }

    /// Whether it proves that the server takes no purges: its port is closed, or it says so.
    pub(crate) fn shows_server_down(&self) -> bool {
        // fred gives the last of these when it connects to a node that would answer CLUSTERDOWN.
        ["ConnectionRefused", "LOADING", "READONLY", "CLUSTERDOWN", "missing cluster state"]
            .iter()
            .any(|it| self.mentions(it))
    }

    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.message.contains(text)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
