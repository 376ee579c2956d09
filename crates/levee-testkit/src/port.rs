//! Loopback ports that stay reserved while their server is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::{TcpListener, TcpSocket};

/// Below the ephemeral range, where the kernel would lend an idle port to any socket.
const RANGE: Range<u32> = 12_000..32_000;

/// A TCP port that no other user of this kit, in any process, gets until it is dropped.
#[derive(Debug)]
pub(crate) struct Port {
    addr: SocketAddr,
    /// The UDP port of the same number is the lock. The kernel frees it however the process ends.
    _lock: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        Self::find(Self::claim)
    }

    /// A cluster node's port, and the one for its gossip, which Redis 6.2 cannot be told to move.
    pub(crate) fn reserve_for_cluster() -> (Self, Self) {
        Self::find(|number| {
            let lower = if RANGE.contains(&(u32::from(number) + 10_000)) {
                number
            } else {
                number - 10_000
            };
            Ok((Self::claim(lower)?, Self::claim(lower + 10_000)?))
        })
    }

    fn find<T>(claim: impl Fn(u16) -> io::Result<T>) -> T {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        // Processes start far apart and move forward, so a port is not soon used twice.
        let start = std::process::id().wrapping_mul(7919);
        RANGE
            .map(|_| start.wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)))
            .map(|n| RANGE.start + n % (RANGE.end - RANGE.start))
            .find_map(|number| claim(number as u16).ok())
            .expect("no free port on loopback")
    }

    fn claim(number: u16) -> io::Result<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(addr)?;
        // The probe never listens: a child forked meanwhile would keep a listener open.
        bind(addr)?;
        Ok(Self { addr, _lock: lock })
    }

    pub(crate) fn listen(&self) -> io::Result<TcpListener> {
        bind(self.addr)?.listen(1024)
    }

    pub(crate) fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub(crate) fn number(&self) -> u16 {
        self.addr.port()
    }
}

fn bind(addr: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    Ok(socket)
}
