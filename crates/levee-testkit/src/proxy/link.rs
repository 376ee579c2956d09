//! One client connection, and its twin to the server.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::{Bytes, BytesMut};
use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::traffic::Push;
use super::{Command, Direction, Links, Shared, restriction, routes};
use crate::lock;
use crate::resp::{read_frame, to_wire};

/// Frames read ahead in each direction. Beyond these the sender feels back-pressure.
const READ_AHEAD: usize = 16 * 1024;

#[derive(Debug, Default)]
pub(super) struct Link {
    subscriber: AtomicBool,
    black_holed: AtomicBool,
    cut: AtomicBool,
    on_cut: Notify,
    /// Commands that the server has yet to answer, oldest first.
    unanswered: Mutex<VecDeque<Command>>,
}

/// A frame that was read, and when its latency is over.
struct Arrival<T> {
    item: T,
    wire: Bytes,
    due: Option<Instant>,
}

impl Link {
    pub(super) fn is_among(&self, links: Links) -> bool {
        links == Links::All || self.subscriber.load(SeqCst)
    }

    pub(super) fn is_cut(&self) -> bool {
        self.cut.load(SeqCst)
    }

    pub(super) fn cut(&self) {
        self.cut.store(true, SeqCst);
        self.on_cut.notify_one();
    }

    pub(super) fn black_hole(&self) {
        self.black_holed.store(true, SeqCst);
    }

    /// Relays until the link is cut or either side is done.
    pub(super) async fn run(&self, shared: &Shared, client: TcpStream, server: SocketAddr) {
        tokio::select! {
            biased;
            () = self.on_cut.notified() => {}
            _ = self.relay(shared, client, server) => {}
        }
    }

    async fn relay(
        &self,
        shared: &Shared,
        mut client: TcpStream,
        server: SocketAddr,
    ) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let (commands, queued_commands) = mpsc::channel(READ_AHEAD);
        let (replies, queued_replies) = mpsc::channel(READ_AHEAD);

        let upstream = async {
            tokio::join!(
                read(shared, Direction::ToServer, from_client, commands, |frame| self
                    .note(shared, frame)),
                self.forward_commands(shared, queued_commands, to_server),
            )
        };
        let downstream = async {
            tokio::join!(
                read(shared, Direction::ToClient, from_server, replies, Some),
                self.forward_replies(shared, queued_replies, to_client),
            )
        };
        tokio::pin!(upstream);
        tokio::select! {
            _ = &mut upstream => return Ok(()),
            _ = downstream => {}
        }
        // A black hole also swallows the news that the server has gone.
        if self.black_holed.load(SeqCst) {
            let _ = upstream.await;
        }
        Ok(())
    }

    /// Records a command as soon as the client sends it, whatever becomes of it.
    fn note(&self, shared: &Shared, frame: Frame) -> Option<Command> {
        let command = Command::parse(frame)?;
        if command.changes_subscriptions() {
            self.subscriber.store(true, SeqCst);
        }
        if let Some(commands) = &mut lock(&shared.record).commands {
            commands.push(command.clone());
        }
        Some(command)
    }

    async fn forward_commands(
        &self,
        shared: &Shared,
        mut queue: mpsc::Receiver<Arrival<Command>>,
        mut server: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(Arrival { item, wire, due }) = queue.recv().await {
            if self.travel(shared, due).await {
                shared.commands.pass(&item).await;
            }
            if self.travel(shared, None).await {
                let wire = restriction::apply(&lock(&shared.restrictions), &item).unwrap_or(wire);
                lock(&self.unanswered).push_back(item);
                server.write_all(&wire).await?;
            }
        }
        Ok(())
    }

    async fn forward_replies(
        &self,
        shared: &Shared,
        mut queue: mpsc::Receiver<Arrival<Frame>>,
        mut client: WriteHalf<'_>,
    ) -> io::Result<()> {
        while let Some(Arrival { item, wire, due }) = queue.recv().await {
            if self.travel(shared, due).await
                && let Some(wire) = self.screen(shared, item, wire).await
                && self.travel(shared, None).await
            {
                lock(&shared.record).bytes_returned += wire.len();
                client.write_all(&wire).await?;
            }
        }
        Ok(())
    }

    /// Applies holds and filters to a frame from the server, and returns what the client gets.
    async fn screen(&self, shared: &Shared, mut frame: Frame, wire: Bytes) -> Option<Bytes> {
        let subscriber = self.subscriber.load(SeqCst);
        let command = match subscriber.then(|| Push::parse(&frame)).flatten() {
            Some(Push::Message(message)) => {
                if shared.drops(&message) {
                    return None;
                }
                shared.messages.pass(&message).await;
                None
            }
            // One command can bring many confirmations. The first counts as its reply.
            Some(Push::Confirmation) => {
                let mut unanswered = lock(&self.unanswered);
                let is_first = (unanswered.front()).is_some_and(Command::changes_subscriptions);
                is_first.then(|| unanswered.pop_front()).flatten()
            }
            None => lock(&self.unanswered).pop_front(),
        };
        let Some(command) = command else {
            return Some(wire);
        };
        if !matches!(&frame, Frame::Error(text) if text.starts_with("NOSCRIPT")) {
            shared.replies.pass(&command).await;
        }
        command.note_answer();
        let rewritten = routes::rewrite(&shared.routes, &command, &mut frame);
        Some(if rewritten { to_wire(&frame) } else { wire })
    }

    /// Waits out latency and any stall. False if the frame is lost.
    async fn travel(&self, shared: &Shared, due: Option<Instant>) -> bool {
        if let Some(due) = due.filter(|&due| due > Instant::now()) {
            sleep_until(due).await;
        }
        let mut faults = shared.faults.subscribe();
        let _ = faults
            .wait_for(|faults| !faults.stalled.is_some_and(|links| self.is_among(links)))
            .await;
        !self.black_holed.load(SeqCst) && !self.is_cut()
    }
}

/// Queues frames until the stream ends or stops being RESP2, or nothing takes them any more.
async fn read<T>(
    shared: &Shared,
    direction: Direction,
    mut stream: ReadHalf<'_>,
    queue: mpsc::Sender<Arrival<T>>,
    parse: impl Fn(Frame) -> Option<T>,
) -> Option<()> {
    let mut buffer = BytesMut::new();
    loop {
        let (frame, wire) = read_frame(&mut stream, &mut buffer).await.ok()??;
        let due = shared.due(direction, wire.len());
        let item = parse(frame)?;
        queue.send(Arrival { item, wire, due }).await.ok()?;
    }
}
