use levee_testkit::{Connection, Sentinel};

#[tokio::test]
async fn a_frozen_primary_is_replaced() {
    let sentinel = Sentinel::start().await;
    let (primary, replica) = (sentinel.primary().await, sentinel.replica().await);
    primary.freeze();
    assert_eq!(sentinel.primary().await.addr(), replica.addr());
    replica.command(&["SET", "writable", "1"]).await;
}

#[tokio::test]
async fn a_detached_replica_is_promoted_without_the_later_writes() {
    let sentinel = Sentinel::start().await;
    let old = sentinel.primary().await;
    old.command(&["SET", "kept", "1"]).await;
    sentinel.detach_replica().await;
    old.command(&["SET", "missed", "1"]).await;

    assert_eq!(sentinel.fail_over().await.keys("*").await, ["kept"]);
    sentinel.settle().await;
    assert_eq!(old.keys("*").await, ["kept"]);
}

#[tokio::test]
async fn sentinels_behind_a_proxy_point_at_the_proxy() {
    let sentinel = Sentinel::start().await;
    let proxy = sentinel.proxy().await;
    let ask = ["SENTINEL", "get-master-addr-by-name", Sentinel::SERVICE];
    let reply = Connection::open(proxy.addr()).await.command(&ask).await.unwrap();
    let addr = format!("{}:{}", reply.list()[0].text(), reply.list()[1].text());

    let mut client = Connection::open(addr.parse().unwrap()).await;
    client.command(&["SET", "key", "1"]).await;
    assert_eq!(proxy.count(|command| command.is("SET")), 1);
    assert_eq!(sentinel.primary().await.keys("*").await, ["key"]);
}
