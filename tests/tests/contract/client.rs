//! A connection as the tests use it, and the names and values that they share.

use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use levee_testkit::{eventually, within};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower_levee::simulation::{
    Announcement, Change, Connection, Fault, Fence, Grant, KeyName, Listing, MemberId, Message,
    Outcome, PurgeKind, Remote, Roster, Stamp, Tag, Token, Tokens,
};

pub const KEY: KeyName = [1; 16];
pub const OTHER_KEY: KeyName = [2; 16];

/// No test outlasts this.
pub const LONG: Duration = Duration::from_secs(600);
/// A test can wait this out.
pub const SHORT: Duration = Duration::from_millis(100);

pub const OLD: &[u8] = b"old stamp, old value";
pub const NEW: &[u8] = b"new stamp, new value";

pub struct Client {
    pub id: MemberId,
    remote: Box<dyn Remote>,
    messages: BoxStream<'static, Message>,
    pub driver: JoinHandle<Fault>,
}

impl Client {
    /// Waits for an echo, which proves that the subscription has begun.
    pub async fn subscribed(
        id: MemberId,
        Connection { remote, messages, driver }: Connection,
    ) -> Self {
        let mut client = Self { id, remote, messages, driver: tokio::spawn(driver) };
        eventually("an echo arrives", async || {
            let is_sent = client.heartbeat(0, None, LONG).await.is_ok();
            is_sent && timeout(SHORT, client.messages.next()).await.is_ok()
        })
        .await;
        // On a cluster, this tells the connection which node has its subscription.
        client.servers().await.unwrap();
        client
    }

    /// Sends a heartbeat that registers for `length`.
    pub async fn register(&self, length: Duration) -> Roster {
        self.heartbeat(0, Some(length), LONG).await.unwrap()
    }

    pub async fn take_tokens(
        &self,
        key: KeyName,
        implicit: &[Tag],
        named: &[Tag],
        life: Duration,
    ) -> Result<Tokens, Fault> {
        self.remote.take_tokens(Listing { key, implicit, named, life }).await
    }

    pub async fn remove(&self, tags: &[Tag]) {
        self.purge(tags, PurgeKind::Remove).await.unwrap();
    }

    /// The next message, apart from late echoes of the heartbeats that proved the subscription.
    pub async fn hear(&mut self) -> Message {
        loop {
            match within("a message arrives", self.messages.next()).await.unwrap() {
                Message::Echo(_, 0) => {}
                message => return message,
            }
        }
    }

    pub async fn entry(&self, key: KeyName) -> Option<Bytes> {
        self.get(&[Tag::NAMESPACE], Some(key)).await.unwrap().entry
    }

    pub async fn token(&self, tag: Tag) -> Option<Token> {
        self.get(&[Tag::NAMESPACE, tag], None).await.unwrap().tokens[1].current
    }

    /// Stores `value` if `fence` holds, and returns whether it did.
    pub async fn store(&self, key: KeyName, fence: Fence, value: &[u8]) -> bool {
        self.finish(key, fence, set(value, LONG), Outcome::Stored).await.unwrap()
    }

    /// Asks for the lease of a key that had no entry.
    pub async fn lease(&self, key: KeyName, holder: u64, length: Duration) -> Grant {
        self.acquire(key, Stamp::default(), holder, length).await.unwrap()
    }
}

impl Deref for Client {
    type Target = dyn Remote;

    fn deref(&self) -> &Self::Target {
        &*self.remote
    }
}

pub fn set(value: &[u8], life: Duration) -> Change {
    Change::Set(Bytes::copy_from_slice(value), life)
}

pub fn announcement(tags: &[Tag]) -> Announcement {
    Announcement {
        batch: 7,
        is_first: false,
        kind: PurgeKind::Remove,
        reply_to: None,
        tags: tags.to_vec(),
    }
}

/// Enough to fall on several shards.
pub fn tags() -> [Tag; 6] {
    ["a", "b", "c", "d", "e", "f"].map(Tag::named)
}
