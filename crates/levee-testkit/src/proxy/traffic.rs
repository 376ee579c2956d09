//! What passes through a proxy, as predicates see it.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use redis_protocol::resp2::types::OwnedFrame as Frame;

/// A command that a client sent.
#[derive(Clone)]
pub struct Command {
    words: Arc<[Bytes]>,
    sent: Instant,
    answered: Arc<OnceLock<Instant>>,
}

impl Command {
    pub(super) fn parse(frame: Frame) -> Option<Self> {
        let Frame::Array(items) = frame else {
            return None;
        };
        let words = items.into_iter().map(|item| match item {
            Frame::BulkString(word) => Some(word.into()),
            _ => None,
        });
        let words: Arc<[Bytes]> = words.collect::<Option<_>>()?;
        (!words.is_empty()).then(|| Self { words, sent: Instant::now(), answered: Arc::default() })
    }

    /// Its reply is about to reach the client.
    pub(super) fn note_answer(&self) {
        self.answered.get_or_init(Instant::now);
    }

    /// The longest chain among `commands` in which each was sent after the reply to the one before.
    pub(super) fn longest_chain(commands: impl Iterator<Item = Self>) -> usize {
        let mut spans: Vec<_> =
            commands.filter_map(|it| Some((*it.answered.get()?, it.sent))).collect();
        spans.sort_unstable();
        let mut chain = Vec::new();
        for (answered, sent) in spans {
            if chain.last().is_none_or(|&last| last <= sent) {
                chain.push(answered);
            }
        }
        chain.len()
    }

    /// Whether it has this name, in any case.
    pub fn is(&self, name: &str) -> bool {
        self.words[0].eq_ignore_ascii_case(name.as_bytes())
    }

    /// Whether it is `EVALSHA` or `EVAL`.
    pub fn is_script(&self) -> bool {
        self.is("EVALSHA") || self.is("EVAL")
    }

    /// Everything after the name.
    pub fn args(&self) -> &[Bytes] {
        &self.words[1..]
    }

    /// The keys that a script declares. Empty for any other command.
    pub fn script_keys(&self) -> &[Bytes] {
        let declared = || {
            let count: usize = str::from_utf8(self.args().get(1)?).ok()?.parse().ok()?;
            self.args().get(2..)?.get(..count)
        };
        (self.is_script().then(declared).flatten()).unwrap_or_default()
    }

    /// Whether an argument contains `needle`.
    ///
    /// A script's source or digest is left out, so that `EVAL` and `EVALSHA` match alike.
    pub fn mentions(&self, needle: impl AsRef<[u8]>) -> bool {
        let mut args = self.args().iter().skip(self.is_script().into());
        args.any(|arg| contains(arg, needle.as_ref()))
    }

    /// Whether it is any of the `SUBSCRIBE` and `UNSUBSCRIBE` commands.
    pub(super) fn changes_subscriptions(&self) -> bool {
        self.words[0].to_ascii_lowercase().ends_with(b"subscribe")
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.words.fmt(f)
    }
}

/// A pub/sub message on its way to a subscriber.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// The channel that it was published on.
    pub channel: Bytes,
    /// What was published.
    pub payload: Bytes,
}

impl Message {
    /// Whether the channel or the payload contains `needle`.
    pub fn mentions(&self, needle: impl AsRef<[u8]>) -> bool {
        contains(&self.channel, needle.as_ref()) || contains(&self.payload, needle.as_ref())
    }
}

/// What a subscribed connection gets besides plain replies.
pub(super) enum Push {
    Message(Message),
    /// One channel was subscribed to, or unsubscribed from.
    Confirmation,
}

impl Push {
    pub(super) fn parse(frame: &Frame) -> Option<Self> {
        use Frame::{Array, BulkString as Bulk};
        let Array(items) = frame else { return None };
        match items.as_slice() {
            [Bulk(kind), .., Bulk(channel), Bulk(payload)] if kind.ends_with(b"message") => {
                Some(Self::Message(Message {
                    channel: channel.clone().into(),
                    payload: payload.clone().into(),
                }))
            }
            [Bulk(kind), ..] if kind.ends_with(b"subscribe") => Some(Self::Confirmation),
            _ => None,
        }
    }
}

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    needle.is_empty() || haystack.windows(needle.len()).any(|part| part == needle)
}
