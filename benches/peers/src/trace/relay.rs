//! The network between a fleet and Redis: it delays, and counts what it carries.
//!
//! The test kit's proxy waits on tokio's timer, whose steps are a whole millisecond. Here each
//! connection has a thread that sleeps in `ppoll`, which is exact and does not spin. All the delay
//! is on the way to Redis. No client can tell that from half in each direction, and it takes one
//! timer instead of two.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use levee_testkit::Redis;
use nix::poll::{PollFd, PollFlags, ppoll};
use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use crate::server::{Commands, Server};

/// How long a `PING` should take.
pub(super) const ROUND_TRIP: Duration = Duration::from_micros(500);
const PINGS: usize = 301;

/// What a relay has carried.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Carried {
    pub(super) commands: Commands,
    pub(super) bytes_to_redis: usize,
    pub(super) bytes_from_redis: usize,
}

/// A new Redis, and a way to it. The threads last as long as the process.
pub(super) struct Relay {
    pub(super) redis: Redis,
    pub(super) url: String,
    link: Link,
}

#[derive(Clone)]
struct Link {
    server: SocketAddr,
    delay: Duration,
    carried: Arc<Mutex<Carried>>,
}

/// The delay that makes a `PING` take [`ROUND_TRIP`]. It is less than that, since loopback, Redis
/// and the waking of threads take time too.
pub(super) fn calibrate() -> Result<Duration> {
    let mut delay = ROUND_TRIP;
    for _ in 0..3 {
        delay = (delay + ROUND_TRIP).saturating_sub(Relay::start(delay)?.ping()?);
    }
    Ok(delay)
}

impl Relay {
    pub(super) fn start(delay: Duration) -> Result<Self> {
        let redis = Builder::new_current_thread().enable_all().build()?.block_on(Redis::start());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("redis://{}", listener.local_addr()?);
        let link = Link { server: redis.addr(), delay, carried: Arc::default() };
        let relay = Self { redis, url, link: link.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let link = link.clone();
                // An error closes the connection, which is how its client learns of it.
                thread::spawn(move || link.carry(client));
            }
        });
        Ok(relay)
    }

    /// The median time of a `PING`.
    pub(super) fn ping(&self) -> Result<Duration> {
        let mut server = Server::connect(&self.url)?;
        let time = |_| {
            let start = Instant::now();
            server.ping().map(|()| start.elapsed())
        };
        let mut times = (0..PINGS).map(time).collect::<Result<Vec<_>>>()?;
        times.sort_unstable();
        Ok(times[PINGS / 2])
    }

    /// What has been carried since the last call.
    pub(super) fn take_carried(&self) -> Carried {
        mem::take(&mut self.link.carried())
    }
}

impl Link {
    fn carry(&self, mut client: TcpStream) -> Result<()> {
        let mut server = TcpStream::connect(self.server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut under_way = VecDeque::<(Instant, Vec<u8>)>::new();
        let (mut buffer, mut uncounted) = (vec![0; 64 * 1024], Vec::new());
        loop {
            let wait = under_way.front().map(|(due, _)| due.duration_since(Instant::now()).into());
            let mut sockets =
                [&client, &server].map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
            ppoll(&mut sockets, wait, None)?;
            let [request, reply] = sockets.map(|socket| socket.any() == Some(true));
            if request {
                let due = Instant::now() + self.delay;
                let Some(bytes) = receive(&mut client, &mut buffer)? else { return Ok(()) };
                under_way.push_back((due, bytes.to_vec()));
                uncounted.extend_from_slice(bytes);
                self.count_commands(&mut uncounted)?;
            }
            if reply {
                let Some(bytes) = receive(&mut server, &mut buffer)? else { return Ok(()) };
                self.carried().bytes_from_redis += bytes.len();
                client.write_all(bytes)?;
            }
            while let Some((_, bytes)) = under_way.pop_front_if(|(due, _)| *due <= Instant::now()) {
                server.write_all(&bytes)?;
            }
        }
    }

    /// Counts and removes the whole commands at the start of `bytes`.
    fn count_commands(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let mut rest = &bytes[..];
        let mut carried = self.carried();
        while let Some((RangeFrame::Array(words), len)) = decode_range(rest)? {
            if let Some(&RangeFrame::BulkString((start, end))) = words.first() {
                let name = String::from_utf8_lossy(&rest[start..end]).to_lowercase();
                *carried.commands.entry(name).or_default() += 1;
            }
            carried.bytes_to_redis += len;
            rest = &rest[len..];
        }
        bytes.drain(..bytes.len() - rest.len());
        Ok(())
    }

    fn carried(&self) -> MutexGuard<'_, Carried> {
        self.carried.lock().expect("counting does not panic")
    }
}

/// `None` once the other side has closed.
fn receive<'a>(socket: &mut TcpStream, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>> {
    let len = socket.read(buffer)?;
    Ok((len > 0).then(|| &buffer[..len]))
}
