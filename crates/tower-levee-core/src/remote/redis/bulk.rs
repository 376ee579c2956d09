//! Large values, which travel in pieces over a connection of their own.
//!
//! A store uploads the pieces under a name that nobody reads. `finish.lua` then makes them the
//! entry's body, in the same step in which it writes the stub. Each piece is filed under its
//! value's stamp, so a read that overlaps a store finds pieces missing and never mixes two values.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::scripts::{UPLOAD, millis, number};
use super::stub::{Place, Stub};
use crate::model::KeyName;
use crate::remote::Fault;
use crate::remote::format::STAMP_LEN;

/// Just under 64 KiB, so that with Redis's own header a piece fills one of its allocator's sizes.
pub(super) const PIECE: usize = (64 << 10) - 16;

/// A piece may take this many Redis timeouts, provided that others arrive meanwhile.
pub(super) const PIECE_TIMEOUTS: u32 = 8;

/// Heartbeats take the other connection, so this one is probed to keep it open and to notice its loss.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Bulk {
    client: Client,
    has_failed: Notify,
}

impl Bulk {
    pub fn new(client: Client) -> Self {
        Self { client, has_failed: Notify::new() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The value that `stub` stands for. `None` if that has been evicted or replaced.
    pub async fn read(
        self: &Arc<Self>,
        names: &Names,
        key: KeyName,
        stub: Stub,
    ) -> Result<Option<Bytes>, Fault> {
        let name = if stub.place == Place::Body { names.body(key) } else { names.entry(key) };
        let window = self.client.reads();
        let name = &name;
        let read_piece = |start: usize| async move {
            let len = PIECE.min(stub.len - start);
            let (command, args) = match stub.place {
                Place::Body => ("HGET", vec![name.clone(), field(&stub.stamp, start)]),
                Place::Entry => {
                    ("GETRANGE", vec![name.clone(), number(start), number(start + len - 1)])
                }
            };
            let (share, this) = (window.enter(len, rank(stub.len)).await, self.clone());
            let read = async move {
                this.client.read_key(command, &args).await.inspect(|it| share.answered(it.len()))
            };
            let piece = self.client.keep_share(read).await.map_err(Some)?;
            // An error ends the other pieces too.
            if piece.is_empty() { Err(None) } else { Ok(piece) }
        };
        let pieces = try_join_all((0..stub.len).step_by(PIECE).map(read_piece));
        match self.check(Work::Read, window.while_flowing(pieces).await)? {
            Ok(pieces) => {
                Ok(Some(Bytes::from(pieces.concat())).filter(|it| it.starts_with(&stub.stamp)))
            }
            Err(None) => Ok(None),
            Err(Some(fault)) => Err(self.failed(fault)),
        }
    }

    /// Sends the pieces of `value`, and gives the name under which they wait for `finish.lua`.
    pub async fn upload(&self, names: &Names, key: KeyName, value: &Bytes) -> Result<Bytes, Fault> {
        let (name, window) = ([names.upload(key, self.client.nonce())], self.client.writes());
        // The next piece may have to wait while smaller values go first.
        let config = self.client.config();
        let life = millis(config.load_timeout + config.redis_timeout * PIECE_TIMEOUTS);
        let (name, life) = (&name, &life);
        let write_piece = |start: usize| async move {
            let piece = value.slice(start..value.len().min(start + PIECE));
            let args = [field(&value[..STAMP_LEN], start), piece, life.clone()];
            let share = window.enter(args[1].len(), rank(value.len())).await;
            self.client.eval(&UPLOAD, name, &args).await?;
            share.answered(args[1].len());
            Ok(())
        };
        let pieces = try_join_all((0..value.len()).step_by(PIECE).map(write_piece));
        let written = self.check(Work::Store, window.while_flowing(pieces).await)?;
        written.map_err(|fault| self.failed(fault))?;
        Ok(name[0].clone())
    }

    /// Ends when two probes in a row have failed.
    pub async fn watch(&self, names: &Names) -> Fault {
        loop {
            let _ = timeout(PROBE_INTERVAL, self.has_failed.notified()).await;
            if !self.answers(names).await && !self.answers(names).await {
                return Fault::unreachable("the connection for large entries does not answer");
            }
        }
    }

    async fn answers(&self, names: &Names) -> bool {
        let key = [names.counter()];
        let probe = async {
            if self.client.is_cluster() {
                self.client.ping_cluster().await
            } else {
                self.client.call(Work::Fleet, "EXISTS", &key).await.map(drop)
            }
        };
        let probed = timeout(self.client.config().redis_timeout * 2, probe).await;
        probed.is_ok_and(|reply| reply.err().is_none_or(|fault| fault.was_answered()))
    }

    /// Reports how a whole transfer ended. Its commands have reported for themselves.
    fn check<T>(&self, work: Work, transfer: Result<T, Fault>) -> Result<T, Fault> {
        self.client.monitor().note(work, "transfer", transfer.as_ref().err());
        transfer.map_err(|fault| self.failed(fault))
    }

    fn failed(&self, fault: Fault) -> Fault {
        if !fault.was_answered() {
            self.has_failed.notify_one();
        }
        fault
    }
}

/// Smaller values go first, and those of about one size in the order in which they came.
fn rank(len: usize) -> u32 {
    len.ilog2() / 2
}

fn field(stamp: &[u8], start: usize) -> Bytes {
    format!("{}:{start}", hex::encode(stamp)).into()
}
