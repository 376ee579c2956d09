//! What comes back from a command.

use std::fmt;

use bytes::Bytes;
use fred::error::{Error, ErrorKind};
use fred::types::Resp3Frame;

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Nil,
    Integer(i64),
    /// A slice of the connection's read buffer. Copy what is kept.
    Bytes(Bytes),
    Array(Vec<Reply>),
}

impl Reply {
    pub(super) fn from_frame(frame: Resp3Frame) -> Result<Self, Fault> {
        Ok(match frame {
            Resp3Frame::BlobString { data, .. }
            | Resp3Frame::SimpleString { data, .. }
            | Resp3Frame::VerbatimString { data, .. } => Self::Bytes(data),
            Resp3Frame::Number { data, .. } => Self::Integer(data),
            Resp3Frame::Array { data, .. } => {
                Self::Array(data.into_iter().map(Self::from_frame).collect::<Result<_, _>>()?)
            }
            Resp3Frame::SimpleError { data, .. } => return Err(Fault::refused(&*data)),
            Resp3Frame::BlobError { data, .. } => {
                return Err(Fault::refused(String::from_utf8_lossy(&data)));
            }
            _ => Self::Nil,
        })
    }

    pub fn into_bytes(self) -> Option<Bytes> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn into_integer(self) -> Result<i64, Fault> {
        match self {
            Self::Integer(integer) => Ok(integer),
            _ => Err(Fault::unexpected()),
        }
    }

    /// The elements of an array, which must have `len` of them.
    pub fn into_array(self, len: usize) -> Result<Vec<Reply>, Fault> {
        match self {
            Self::Array(replies) if replies.len() == len => Ok(replies),
            _ => Err(Fault::unexpected()),
        }
    }
}

/// A command or a connection that failed.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    /// Redis answered, with an error. Otherwise the command may or may not have run.
    answered: bool,
    message: String,
}

impl Fault {
    pub fn refused(message: impl Into<String>) -> Self {
        Self { answered: true, message: message.into() }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { answered: false, message: message.into() }
    }

    pub fn unexpected() -> Self {
        Self::refused("Redis gave a reply of an unexpected shape")
    }

    pub fn was_answered(&self) -> bool {
        self.answered
    }

    /// Whether Redis's error has this code, such as `NOSCRIPT`.
    pub fn is(&self, code: &str) -> bool {
        self.answered && self.message.starts_with(code)
    }

    /// Takes an error with this code for an empty reply.
    pub fn unless(self, code: &str) -> Result<Reply, Self> {
        if self.is(code) { Ok(Reply::Nil) } else { Err(self) }
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.message.contains(text)
    }

    /// Whether a slot has moved or is moving, so that the command did not run and may be sent again.
    pub(super) fn is_redirection(&self) -> bool {
        self.is("TRYAGAIN") || self.mentions("Too many redirections")
    }

    /// Hides `secret`, which a server may quote when it rejects `AUTH`.
    pub(super) fn hiding(mut self, secret: &str) -> Self {
        if self.mentions("with args beginning with") {
            self.message = self.message.replace(secret, "***");
        }
        self
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Auth => Self::refused(error.details()),
            _ => Self::unreachable(error.to_string()),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
