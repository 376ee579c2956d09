//! On a cluster a purge is three commands: announce, unlink the token, announce again. Each test
//! forces the interleaving that would serve old data if one rule of the protocol were left out.

use levee_testkit::{Cluster, Command, Hold, Origin, Proxy, eventually};
use levee_tests::fleet::{MINUTE, connected, patient};
use tokio::task::JoinHandle;
use tower_levee::Cache;

use crate::{TAG, read};

const KEY: &str = "raced";

struct Actor {
    cache: Cache,
    proxy: Proxy,
}

/// The loader has read version 1 from the origin, which has moved on to version 2 since.
struct Stage {
    cluster: Cluster,
    origin: Origin,
    loader: Actor,
    writer: Actor,
    reader: Actor,
    /// The name of the tag's token.
    token: String,
    load: Option<(Hold<usize>, JoinHandle<u64>)>,
}

fn announces(command: &Command) -> bool {
    command.is_script() && command.mentions("levee:test:bus:0")
}

fn unlinks(command: &Command) -> bool {
    command.is_script() && command.mentions("levee:test:d:")
}

fn stores(command: &Command) -> bool {
    command.is_script() && command.mentions(" stored")
}

impl Stage {
    async fn new() -> Self {
        let (cluster, origin) = (Cluster::start().await, Origin::new());
        // Neither a sweep, a heartbeat nor the memory TTL may come to the rescue.
        for node in cluster.nodes() {
            node.command(&["ACL", "SETUSER", "default", "-zpopmin"]).await;
        }
        let actor = async || {
            let proxy = cluster.proxy().await;
            let builder = patient(proxy.url()).heartbeat(MINUTE).memory_ttl(MINUTE);
            Actor { cache: connected(builder).await, proxy }
        };
        let (loader, mut writer, reader) = tokio::join!(actor(), actor(), actor());
        // Nor may a roll call, and these tests hold what an acknowledgement would need.
        writer.cache = writer.cache.without_waiting();

        read(&writer.cache, "another", &origin).await;
        writer.cache.settle().await;
        let token = cluster.keys("levee:test:s:*").await[0].replace(":s:", ":t:");

        let hold = origin.hold_next(1);
        let load = tokio::spawn(read(&loader.cache, KEY, &origin));
        hold.reached().await;
        origin.bump();
        Self { cluster, origin, loader, writer, reader, token, load: Some((hold, load)) }
    }

    async fn end_load(&mut self) {
        let (hold, load) = self.load.take().unwrap();
        hold.release();
        assert_eq!(load.await.unwrap(), 1);
    }

    /// The loader takes its tokens and checks the counter, and stops short of storing.
    async fn load_up_to_the_store(&mut self) -> Hold<Command> {
        let store = self.loader.proxy.hold_command(stores);
        self.end_load().await;
        store.reached().await;
        store
    }

    /// The writer announces, and stops short of unlinking.
    async fn purge_up_to_the_unlink(&self) -> (Hold<Command>, JoinHandle<()>) {
        let (unlink, cache) = (self.writer.proxy.hold_command(unlinks), self.writer.cache.clone());
        let purge = tokio::spawn(async move { cache.invalidate_tag(TAG).await.unwrap() });
        unlink.reached().await;
        (unlink, purge)
    }

    /// The old version is stored after the first announcement. The reader fetches it and checks its
    /// token, the purge ends, and the reader has yet to keep what it has.
    async fn overtake_a_read(&mut self, reader_hears: bool) -> (Hold<Command>, JoinHandle<u64>) {
        self.reader.proxy.drop_messages(move |_| !reader_hears);
        let store = self.load_up_to_the_store().await;
        let (unlink, purge) = self.purge_up_to_the_unlink().await;
        store.release();
        self.loader.cache.settle().await;
        if reader_hears {
            self.reader_catches_up("first").await;
        }

        let token = self.token.clone();
        let check = self.reader.proxy.hold_reply(move |c| c.is("MGET") && c.mentions(&token));
        let reading = tokio::spawn(read(&self.reader.cache, KEY, &self.origin));
        check.reached().await;
        unlink.release();
        purge.await.unwrap();
        (check, reading)
    }

    /// An instance stores only when it has heard all that the counter shows.
    async fn reader_catches_up(&self, key: &str) {
        let load = self.origin.call();
        self.reader.cache.get_or_load(key, MINUTE, || load).await.unwrap();
        self.reader.cache.settle().await;
    }

    async fn reader_finds_the_gap(&self) {
        let proxy = &self.reader.proxy;
        eventually("both announcements are lost", async || proxy.messages_dropped() >= 2).await;
        let log = "levee:test:bus-log{levee:test:bus}";
        self.cluster.owner(log).await.command(&["DEL", log]).await;
        proxy.heal();
        self.writer.cache.invalidate_tag("unrelated").await.unwrap();
        eventually("the reader finds the gap", async || self.reader.cache.stats().gaps > 0).await;
    }

    async fn assert_reader_gets_the_new_version(&self) {
        self.loader.cache.settle().await;
        assert_eq!(read(&self.reader.cache, KEY, &self.origin).await, 2);
    }
}

#[tokio::test]
async fn the_first_announcement_stops_a_load_that_takes_a_new_token() {
    let mut stage = Stage::new().await;
    let (unlink, purge) = stage.purge_up_to_the_unlink().await;
    let again = stage.writer.proxy.hold_command(announces);
    unlink.release();
    again.reached().await;
    stage.end_load().await;
    stage.loader.cache.settle().await;
    again.release();
    purge.await.unwrap();
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn the_second_announcement_reaches_a_read_from_just_before_the_unlink() {
    let mut stage = Stage::new().await;
    let (check, reading) = stage.overtake_a_read(true).await;
    check.release();
    reading.await.unwrap();
    stage.reader_catches_up("second").await;
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn the_counter_is_checked_after_the_token_is_taken() {
    let mut stage = Stage::new().await;
    let token = stage.token.clone();
    let take = stage.loader.proxy.hold_command(move |c| c.is_script() && c.mentions(&token));
    // Only the counter can tell the loader of the purge.
    let news = stage.loader.proxy.hold_message(|_| true);
    stage.end_load().await;
    take.reached().await;
    stage.writer.cache.invalidate_tag(TAG).await.unwrap();
    let counter = stage.loader.proxy.hold_reply(|command| command.is("GET"));
    take.release();
    counter.reached().await;
    drop((counter, news));
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn an_entry_whose_token_is_missing_is_invalid() {
    let mut stage = Stage::new().await;
    let store = stage.load_up_to_the_store().await;
    stage.writer.cache.invalidate_tag(TAG).await.unwrap();
    store.release();
    stage.loader.cache.settle().await;
    assert_eq!(stage.cluster.keys("levee:test:e*").await.len(), 2);
    assert!(stage.cluster.keys(&stage.token).await.is_empty());
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn a_gap_drops_what_memory_has_kept() {
    let mut stage = Stage::new().await;
    let (check, reading) = stage.overtake_a_read(false).await;
    check.release();
    assert_eq!(reading.await.unwrap(), 1);
    stage.reader_finds_the_gap().await;
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn a_gap_spoils_a_read_in_flight() {
    let mut stage = Stage::new().await;
    let (check, reading) = stage.overtake_a_read(false).await;
    stage.reader_finds_the_gap().await;
    check.release();
    reading.await.unwrap();
    stage.assert_reader_gets_the_new_version().await;
}

#[tokio::test]
async fn a_load_between_the_announcements_does_not_store_an_old_nested_value() {
    let mut stage = Stage::new().await;
    stage.end_load().await;
    stage.loader.cache.settle().await;
    let (unlink, purge) = stage.purge_up_to_the_unlink().await;
    let again = stage.writer.proxy.hold_command(announces);
    stage.reader_catches_up("first").await;

    let (cache, gate) = (stage.reader.cache.clone(), Origin::new());
    let (nested, has_read) = (read(&cache, KEY, &stage.origin), gate.hold_next(1));
    let outer = async move || {
        let version = nested.await;
        gate.call().await.map(|_| version)
    };
    let policy = tower_levee::CachePolicy::new().ttl(MINUTE).tag(TAG);
    let outer = tokio::spawn(async move { cache.get_or_load("outer", policy, outer).await });
    has_read.reached().await;
    unlink.release();
    again.reached().await;
    has_read.release();
    assert_eq!(*outer.await.unwrap().unwrap(), 1);
    stage.reader.cache.settle().await;
    again.release();
    purge.await.unwrap();

    assert!(stage.writer.cache.get::<u64>("outer").await.is_none());
}
