//! What comes back from a command.

use bytes::Bytes;
use fred::error::{Error, ErrorKind};
use fred::types::Resp3Frame;

use super::wire;
use crate::model::Token;
use crate::remote::{Fault, TagTokens};

#[derive(Clone, Debug)]
pub(super) enum Reply {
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
            Resp3Frame::SimpleError { data, .. } => return Err(Fault::refused(plain(&data))),
            Resp3Frame::BlobError { data, .. } => {
                return Err(Fault::refused(plain(&String::from_utf8_lossy(&data))));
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

    pub fn as_token(&self) -> Option<Token> {
        match self {
            Self::Bytes(bytes) => bytes[..].try_into().ok(),
            _ => None,
        }
    }

    /// The value of a tag's key.
    pub fn into_tokens(self) -> TagTokens {
        wire::parse_tokens(&self.into_bytes().unwrap_or_default())
    }

    pub fn into_list(self) -> Result<Vec<Reply>, Fault> {
        match self {
            Self::Array(replies) => Ok(replies),
            _ => Err(Fault::unexpected()),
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
        Some(self.into_list()?).filter(|replies| replies.len() == len).ok_or_else(Fault::unexpected)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Auth => Self::refused(plain(error.details())),
            _ => Self::unreachable(plain(&error.to_string())),
        }
    }
}

/// A server's error with its code first, and without the arguments that it quotes.
fn plain(error: &str) -> &str {
    // A server that does not know `AUTH` quotes the password.
    let error = error.split(", with args beginning with").next().unwrap_or(error);
    // Redis 6.2 puts the place in a script before the code.
    match error.split_once(": -") {
        Some((place, rest)) if place.contains("@user_script") => rest,
        _ => error,
    }
}
