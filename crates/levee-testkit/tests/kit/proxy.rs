use std::time::{Duration, Instant};

use levee_testkit::{Connection, Links, Proxy, Redis, Reply, Restriction, eventually};

use crate::is_silent;

/// A server behind a proxy, with the two connections that an instance has.
struct Setup {
    redis: Redis,
    proxy: Proxy,
    client: Connection,
    subscriber: Connection,
}

impl Setup {
    async fn new() -> Self {
        let redis = Redis::start().await;
        let proxy = Proxy::start(&redis).await;
        let client = Connection::open(proxy.addr()).await;
        let mut subscriber = Connection::open(proxy.addr()).await;
        subscriber.command(&["SUBSCRIBE", "bus", "other"]).await;
        subscriber.receive().await;
        Self { redis, proxy, client, subscriber }
    }

    async fn publish(&mut self, payload: &str) {
        let reply = self.client.command(&["PUBLISH", "bus", payload]).await;
        assert!(matches!(reply, Some(Reply::Int(_))));
    }

    async fn next_payload(&mut self) -> String {
        self.subscriber.receive().await.unwrap().list()[2].text().into()
    }

    async fn takes_new_connections(&self) -> bool {
        let mut client = Connection::open(self.proxy.addr()).await;
        client.command(&["PING"]).await.is_some()
    }
}

#[tokio::test]
async fn a_held_reply_belongs_to_a_script_that_has_run() {
    let mut s = Setup::new().await;
    let hold = s.proxy.hold_reply(|command| command.is_script() && command.mentions("n"));
    let unknown = s.client.command(&["EVALSHA", &"0".repeat(40), "1", "n"]).await;
    assert!(matches!(unknown, Some(Reply::Error(_))));

    s.client.send(&["EVAL", "return redis.call('INCR', KEYS[1])", "1", "n", "arg"]).await;
    assert_eq!(hold.reached().await.script_keys(), ["n"]);
    assert_eq!(s.redis.command(&["GET", "n"]).await.text(), "1");
    assert!(is_silent(&mut s.client).await);
    hold.release();
    assert_eq!(s.client.receive().await, Some(Reply::Int(1)));
}

#[tokio::test]
async fn replies_are_paired_with_commands_between_messages() {
    let mut s = Setup::new().await;
    let hold = s.proxy.hold_reply(|command| command.is("PING"));
    s.publish("one").await;
    s.subscriber.send(&["PING"]).await;
    hold.reached().await;
    assert_eq!(s.next_payload().await, "one");
    assert!(is_silent(&mut s.subscriber).await);
}

#[tokio::test]
async fn chosen_messages_are_dropped_or_held() {
    let mut s = Setup::new().await;
    s.proxy.drop_messages(|message| message.mentions("lost"));
    let hold = s.proxy.hold_message(|message| message.payload == "late");
    for payload in ["lost", "early", "late", "last"] {
        s.publish(payload).await;
    }
    assert_eq!(s.next_payload().await, "early");
    assert_eq!(hold.reached().await.channel, "bus");
    assert!(is_silent(&mut s.subscriber).await);
    hold.release();
    assert_eq!(s.next_payload().await, "late");
    assert_eq!(s.next_payload().await, "last");
    assert_eq!(s.proxy.messages_dropped(), 1);
}

#[tokio::test]
async fn subscribers_stall_and_are_cut_while_commands_flow() {
    let mut s = Setup::new().await;
    s.proxy.stall(Links::Subscribers);
    s.publish("one").await;
    assert!(is_silent(&mut s.subscriber).await);
    s.proxy.resume();
    assert_eq!(s.next_payload().await, "one");

    s.proxy.cut(Links::Subscribers);
    assert_eq!(s.subscriber.receive().await, None);
    s.publish("two").await;
    assert_eq!(s.proxy.connections(Links::All), 1);
}

#[tokio::test]
async fn a_black_hole_swallows_old_connections_only() {
    let mut s = Setup::new().await;
    s.publish("open").await;
    s.proxy.black_hole(Links::All);
    s.client.send(&["SET", "lost", "1"]).await;
    assert!(is_silent(&mut s.client).await);
    assert!(s.takes_new_connections().await);
    assert!(s.redis.keys("*").await.is_empty());

    s.redis.kill();
    assert!(is_silent(&mut s.client).await);
    drop((s.client, s.subscriber));
    eventually("the links close", async || s.proxy.connections(Links::All) == 0).await;
}

#[tokio::test]
async fn a_refusing_proxy_keeps_its_open_connections() {
    let mut s = Setup::new().await;
    s.proxy.refuse();
    assert!(!s.takes_new_connections().await);
    s.publish("one").await;
    s.proxy.accept();
    assert!(s.takes_new_connections().await);
}

#[tokio::test]
async fn latency_delays_a_pipeline_once() {
    let mut s = Setup::new().await;
    let latency = Duration::from_millis(200);
    s.proxy.set_latency(latency);
    let start = Instant::now();
    for _ in 0..1000 {
        s.client.send(&["INCR", "n"]).await;
    }
    levee_testkit::within("the pipeline is answered", async {
        for n in 1..=1000 {
            assert_eq!(s.client.receive().await, Some(Reply::Int(n)));
            assert!(start.elapsed() >= latency);
        }
    })
    .await;
}

#[tokio::test]
async fn commands_and_returned_bytes_are_recorded() {
    let mut s = Setup::new().await;
    s.proxy.reset_record();
    let value = vec![0xff; 1_000_000];
    s.client.command(&[b"SET", &b"key"[..], &value]).await;
    assert_eq!(s.client.command(&["get", "key"]).await.unwrap().bytes(), value);

    assert_eq!(s.proxy.commands().len(), 2);
    assert_eq!(s.proxy.count(|command| command.is("GET")), 1);
    assert_eq!(s.proxy.bytes_returned(), "+OK\r\n$1000000\r\n\r\n".len() + value.len());
}

#[tokio::test]
async fn all_connections_share_the_bandwidth() {
    let mut s = Setup::new().await;
    s.redis.command(&[b"SET", &b"large"[..], &[0; 200_000]]).await;
    s.proxy.set_bandwidth(1_000_000);
    let (mut other, start) = (Connection::open(s.proxy.addr()).await, Instant::now());
    tokio::join!(s.client.command(&["GET", "large"]), other.command(&["GET", "large"]));
    assert!(start.elapsed() >= Duration::from_millis(400));
}

#[tokio::test]
async fn a_pipeline_is_one_round_trip() {
    let mut s = Setup::new().await;
    s.proxy.set_latency(Duration::from_millis(200));
    for _ in 0..2 {
        for _ in 0..3 {
            s.client.send(&["INCR", "n"]).await;
        }
        for _ in 0..3 {
            s.client.receive().await;
        }
        s.client.command(&["PING"]).await;
    }
    assert_eq!(s.proxy.round_trips(|command| command.is("INCR")), 2);
    assert_eq!(s.proxy.round_trips(|command| !command.is("SUBSCRIBE")), 4);
}

#[tokio::test]
async fn each_restriction_refuses_or_changes_only_what_it_names() {
    use Restriction::*;
    let mut s = Setup::new().await;
    let publish = |key| vec!["EVAL", "return redis.call('PUBLISH', 'bus', 'hi')", "1", key];
    for (restriction, command, expected) in [
        (KeysBySlot, vec!["EXISTS", "a", "b"], Err("CROSSSLOT")),
        (KeysBySlot, vec!["EXISTS", "a", "b{a}"], Ok(0)),
        (ChannelsBySlot, publish("other"), Err("non local key")),
        (ChannelsBySlot, publish("log{bus}"), Ok(1)),
        (ChannelsBySlot, vec!["SUBSCRIBE", "a", "b"], Err("CROSSSLOT")),
        (NoReceiverCounts, publish("other"), Ok(0)),
        (PlainScripts, vec!["EVAL", "return 1", "0"], Err("not supported")),
        (PlainScripts, publish("other"), Ok(1)),
        (NoAdministration, vec!["CLIENT", "ID"], Err("unknown command")),
    ] {
        s.proxy.restrict(&[restriction]);
        match (s.client.command(&command).await.unwrap(), expected) {
            (Reply::Error(error), Err(text)) => assert!(error.contains(text), "{error}"),
            (reply, expected) => assert_eq!(Ok(reply.int()), expected, "{command:?}"),
        }
    }
}
