//! Keeps a client behind its proxy, by rewriting the addresses that servers give it.

use std::net::SocketAddr;

use redis_protocol::resp2::types::OwnedFrame as Frame;

use super::Command;
use crate::port::Port;

/// One of the proxy's ports, and the server behind it.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) front: Port,
    pub(super) server: SocketAddr,
}

/// Replaces servers' ports with the proxy's in a reply to `command`. True if it may have changed.
pub(super) fn rewrite(routes: &[Route], command: &Command, reply: &mut Frame) -> bool {
    match reply {
        Frame::Error(text) if text.starts_with("MOVED ") || text.starts_with("ASK ") => {
            if let Some((rest, port)) = text.rsplit_once(':')
                && let Some(front) = front_of(routes, port.as_bytes())
            {
                *text = format!("{rest}:{front}");
            }
        }
        Frame::Array(items) if command.is("CLUSTER") || command.is("SENTINEL") => {
            rewrite_ports(routes, items);
        }
        _ => return false,
    }
    true
}

/// A port follows a host or the word `port`, which tells it from a slot or a count.
fn rewrite_ports(routes: &[Route], items: &mut [Frame]) {
    let mut is_port = false;
    for item in items {
        match item {
            Frame::Array(nested) => rewrite_ports(routes, nested),
            Frame::Integer(port) if is_port => {
                if let Some(front) = front_of(routes, port.to_string().as_bytes()) {
                    *port = front.into();
                }
            }
            Frame::BulkString(port) if is_port => {
                if let Some(front) = front_of(routes, port) {
                    *port = front.to_string().into_bytes();
                }
            }
            _ => {}
        }
        is_port =
            matches!(item, Frame::BulkString(word) if word == b"127.0.0.1" || word == b"port");
    }
}

fn front_of(routes: &[Route], port: &[u8]) -> Option<u16> {
    let port: u16 = str::from_utf8(port).ok()?.parse().ok()?;
    let route = routes.iter().find(|route| route.server.port() == port)?;
    Some(route.front.number())
}
