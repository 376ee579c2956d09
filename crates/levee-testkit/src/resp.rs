//! RESP2 on a socket: frames, replies and a bare client.

use std::io;
use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::types::{OwnedFrame as Frame, Resp2Frame};
use redis_protocol::resp2::{decode::decode, encode::encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::within;

/// What a server answered. Each accessor panics on a reply of another type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A missing value.
    Nil,
    /// A number.
    Int(i64),
    /// A status such as `OK`, or a string value.
    Bytes(Bytes),
    /// An array.
    List(Vec<Reply>),
    /// An error, starting with its code.
    Error(String),
}

impl Reply {
    /// Whether the value is missing.
    pub fn is_nil(&self) -> bool {
        *self == Self::Nil
    }

    /// The number.
    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected a number, got {other:?}"),
        }
    }

    /// The string, as bytes.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            other => panic!("expected a string, got {other:?}"),
        }
    }

    /// The string, which must be UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the reply is not UTF-8")
    }

    /// The array's items.
    #[track_caller]
    pub fn list(&self) -> &[Reply] {
        match self {
            Self::List(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    fn from_frame(frame: Frame) -> Self {
        match frame {
            Frame::Null => Self::Nil,
            Frame::Integer(number) => Self::Int(number),
            Frame::SimpleString(bytes) | Frame::BulkString(bytes) => Self::Bytes(bytes.into()),
            Frame::Array(items) => Self::List(items.into_iter().map(Self::from_frame).collect()),
            Frame::Error(text) => Self::Error(text),
        }
    }
}

pub(crate) fn to_wire(frame: &Frame) -> Bytes {
    let mut wire = vec![0; frame.encode_len(false)];
    encode(&mut wire, frame, false).expect("the buffer has the frame's length");
    wire.into()
}

/// Reads one frame and the bytes that carried it, or `None` at the end of the stream.
pub(crate) async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> io::Result<Option<(Frame, Bytes)>> {
    loop {
        if let Some((frame, length)) = decode(buffer).map_err(io::Error::other)? {
            return Ok(Some((frame, buffer.split_to(length).freeze())));
        }
        buffer.reserve(16 * 1024);
        if stream.read_buf(buffer).await? == 0 {
            return Ok(None);
        }
    }
}

/// A bare client connection, for what needs state: subscribing, or acting as another user.
#[derive(Debug)]
pub struct Connection<S = TcpStream> {
    stream: S,
    buffer: BytesMut,
}

impl Connection {
    /// Connects to a server or a proxy.
    pub async fn open(addr: SocketAddr) -> Self {
        let stream = TcpStream::connect(addr).await;
        Self::over(stream.unwrap_or_else(|error| panic!("cannot connect to {addr}: {error}")))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    /// Speaks over a stream that is already open.
    pub fn over(stream: S) -> Self {
        let buffer = BytesMut::new();
        Self { stream, buffer }
    }

    /// Sends a command without waiting. A closed connection shows in [`receive`](Self::receive).
    pub async fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        let words = command.iter().map(|word| word.as_ref().to_vec());
        let wire = to_wire(&Frame::Array(words.map(Frame::BulkString).collect()));
        let _ = self.stream.write_all(&wire).await;
    }

    /// The next reply or pub/sub message, or `None` once the connection has closed.
    pub async fn receive(&mut self) -> Option<Reply> {
        let read = read_frame(&mut self.stream, &mut self.buffer);
        let (frame, _) = within("Redis replies", read).await.ok()??;
        Some(Reply::from_frame(frame))
    }

    /// Sends a command and receives its reply.
    pub async fn command(&mut self, command: &[impl AsRef<[u8]>]) -> Option<Reply> {
        self.send(command).await;
        self.receive().await
    }
}
