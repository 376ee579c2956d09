use levee_testkit::{Cluster, Connection, Reply};

#[tokio::test]
async fn a_shard_fails_over_on_request_and_when_its_primary_dies() {
    let cluster = Cluster::start_with_replicas().await;
    let first = cluster.owner("key").await;
    first.command(&["SET", "key", "1"]).await;

    let second = cluster.fail_over("key").await;
    assert_ne!(second.addr(), first.addr());
    first.catch_up_with(second).await;
    first.detach().await;
    second.command(&["DEL", "key"]).await;

    assert_eq!(cluster.kill_owner("key").await.addr(), first.addr());
    assert_eq!(cluster.keys("*").await, ["key"]);
}

#[tokio::test]
async fn a_slot_moves_a_step_at_a_time() {
    let cluster = Cluster::start().await;
    let source = cluster.owner("{slot}").await;
    source.command(&["MSET", "{slot}a", "1", "{slot}b", "2"]).await;

    let migration = cluster.begin_migration("{slot}").await;
    migration.move_key("{slot}a").await;
    let moved = source.try_command(&["GET", "{slot}a"]).await;
    assert!(moved.unwrap_err().starts_with("ASK "));
    assert_eq!(source.command(&["GET", "{slot}b"]).await.text(), "2");

    let target = migration.finish().await;
    assert_ne!(target.addr(), source.addr());
    assert_eq!(target.keys("*").await, ["{slot}a", "{slot}b"]);
}

#[tokio::test]
async fn discovery_and_redirection_stay_behind_the_proxy() {
    let cluster = Cluster::start().await;
    let proxy = cluster.proxy().await;
    let mut seed = Connection::open(proxy.addr()).await;
    for range in seed.command(&["CLUSTER", "SLOTS"]).await.unwrap().list() {
        let port = range.list()[2].list()[1].int();
        assert!(proxy.url().contains(&format!(":{port}")));
    }

    let Some(Reply::Error(moved)) = seed.command(&["SET", "key", "1"]).await else {
        panic!("the key should be on the last shard");
    };
    let addr = moved.rsplit_once(' ').unwrap().1.parse().unwrap();
    let mut client = Connection::open(addr).await;
    let hold = proxy.hold_command(|command| command.mentions("key"));
    client.send(&["SET", "key", "1"]).await;
    hold.reached().await;
    assert!(cluster.keys("*").await.is_empty());
    hold.release();
    assert_eq!(client.receive().await.unwrap().text(), "OK");
}
