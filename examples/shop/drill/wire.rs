//! As little HTTP/1.1 as the shop needs, since the client shares its cores.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use anyhow::{Context, Result, ensure};

use crate::traffic::Call;

/// A connection that carries one request at a time. One thread may send while another receives.
pub struct Connection {
    stream: TcpStream,
    headers: String,
}

/// A response.
pub struct Reply<'a> {
    pub status: u16,
    pub stale: bool,
    pub body: &'a [u8],
}

/// Room for a response.
pub type Buffer = [u8; 4096];

impl Connection {
    pub fn open(address: SocketAddr, api_key: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).context("cannot connect to the shop")?;
        stream.set_nodelay(true)?;
        // One Host for the fleet, as behind a load balancer.
        let headers = format!("HTTP/1.1\r\nhost: shop.test\r\nauthorization: Bearer {api_key}\r\n");
        Ok(Self { stream, headers })
    }

    pub fn send(&self, call: Call) -> Result<()> {
        let headers = &self.headers;
        let request = match call {
            Call::Product(id) => format!("GET /products/{id} {headers}\r\n"),
            Call::Category(id) => format!("GET /categories/{id} {headers}\r\n"),
            Call::Gauge => format!("GET /gauge {headers}\r\n"),
            Call::SetPrice { product, cents } => format!(
                "PUT /products/{product}/price {headers}content-type: application/json\r\n\
                 content-length: 10\r\n\r\n{cents:10}"
            ),
        };
        Ok((&self.stream).write_all(request.as_bytes())?)
    }

    /// Blocks until a whole response is here.
    pub fn receive<'a>(&self, buffer: &'a mut Buffer) -> Result<Reply<'a>> {
        let mut filled = 0;
        loop {
            ensure!(filled < buffer.len(), "a response is too long");
            let read = (&self.stream).read(&mut buffer[filled..])?;
            ensure!(read > 0, "the shop closed a connection");
            filled += read;

            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&buffer[..filled])? else {
                continue;
            };
            let header = |name| {
                let found = head.headers.iter().find(|header| header.name == name)?;
                str::from_utf8(found.value).ok()
            };
            let status = head.code.context("a response has no status")?;
            let length: usize = match status {
                204 => 0,
                _ => header("content-length").context("a response has no length")?.parse()?,
            };
            let stale = header("cache-status").is_some_and(|value| value.contains("detail=stale"));
            if filled >= start + length {
                return Ok(Reply { status, stale, body: &buffer[start..filled] });
            }
        }
    }

    /// Makes a call that must succeed, and returns the body.
    pub fn fetch(&self, call: Call) -> Result<Vec<u8>> {
        self.send(call)?;
        let mut buffer = [0; size_of::<Buffer>()];
        let reply = self.receive(&mut buffer)?;
        ensure!(reply.status == 200, "{call:?} got status {}", reply.status);
        Ok(reply.body.to_vec())
    }

    /// Closes the connection, which wakes a thread that waits to receive.
    pub fn close(&self) {
        // An error means that it is closed already.
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }
}
