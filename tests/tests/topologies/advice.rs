//! Each mistake in a Redis setup is logged once, with its remedy and without the password.

use levee_testkit::{Logs, Origin, Redis, eventually};
use levee_tests::fleet::{connected, patient};
use tower_levee::Cache;

use crate::{read, refusal};

const PASSWORD: &str = "hunter2";
const EVICT: &str = "`maxmemory-policy allkeys-lru`";

async fn server(rules: &str) -> Redis {
    let user = format!("user app on >{PASSWORD} {rules}");
    Redis::builder().config("maxmemory-policy allkeys-lru").config(user).start().await
}

async fn await_more_connections(redis: &Redis) {
    let count = async || {
        let stats = redis.info("cmdstat_auth").await.unwrap();
        let auths: u64 = stats["calls=".len()..stats.find(',').unwrap()].parse().unwrap();
        auths
    };
    // Each look is an `AUTH` itself.
    let mut goal = count().await + 6;
    eventually("the instance tries again", async || {
        goal += 1;
        count().await >= goal
    })
    .await;
}

/// Asserts that an instance which keeps failing to connect logs `remedy` and no other, once.
async fn assert_advised_once(redis: &Redis, password: &str, remedy: &str) -> Cache {
    let logs = Logs::capture();
    let (cache, cause) = refusal(Cache::builder("test").redis(redis.url_as("app", password))).await;
    eventually("the remedy is logged", async || logs.count(remedy) > 0).await;
    await_more_connections(redis).await;
    let counts = [remedy, "Redis is unavailable", "WARN"].map(|text| logs.count(text));
    assert_eq!(counts, [1, 1, 2], "{}", logs.text());
    assert!(!format!("{} {cause} {cache:?}", logs.text()).contains(password));
    cache
}

#[tokio::test]
async fn a_wrong_password_is_logged_once_and_mended_without_a_restart() {
    let redis = server("~* &* +@all").await;
    let cache = assert_advised_once(&redis, "swordfish", "check the user name and password").await;
    redis.command(&["ACL", "SETUSER", "app", ">swordfish"]).await;
    eventually("it connects", async || cache.health().is_healthy()).await;
}

#[tokio::test]
async fn a_denied_channel_is_logged_once() {
    let redis = server("~* resetchannels +@all").await;
    assert_advised_once(&redis, PASSWORD, "add `&levee:test:*` to the user's ACL").await;
}

#[tokio::test]
async fn a_denied_key_is_logged_once() {
    let redis = server("~other:* &* +@all").await;
    assert_advised_once(&redis, PASSWORD, "give the user `~levee:test:*`").await;
}

#[tokio::test]
async fn a_denied_subscription_is_logged_once() {
    let redis = server("~* &* +@all -subscribe").await;
    assert_advised_once(&redis, PASSWORD, "check that the user may `SUBSCRIBE`").await;
}

#[tokio::test]
async fn a_server_that_quotes_the_password_does_not_get_it_into_the_log() {
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, logs) =
        (format!("redis://:{PASSWORD}@{}", server.local_addr().unwrap()), Logs::capture());
    let _server = tokio::spawn(async move {
        let error =
            format!("-ERR unknown command 'AUTH', with args beginning with: '{PASSWORD}'\r\n");
        let mut clients = Vec::new();
        while let Ok((mut client, _)) = server.accept().await {
            let _ = tokio::io::AsyncWriteExt::write_all(&mut client, error.as_bytes()).await;
            clients.push(client);
        }
    });
    let (_, cause) = refusal(patient(url)).await;
    assert!(cause.contains("unknown command"), "{cause}");
    assert!(!(logs.text() + &cause).contains(PASSWORD));
}

/// Asserts that requests are answered, and that `remedy` is logged once for all of them.
async fn assert_advised_while_connected(redis: &Redis, remedy: &str) {
    let (logs, origin) = (Logs::capture(), Origin::new());
    let cache = connected(patient(redis.url_as("app", PASSWORD))).await;
    for key in ["a", "b", "c"] {
        assert_eq!(read(&cache, key, &origin).await, 1);
        eventually("the remedy is logged", async || logs.count(remedy) > 0).await;
    }
    redis.command(&["CLIENT", "KILL", "USER", "app"]).await;
    eventually("it reconnects", async || cache.stats().connections > 1).await;
    assert_eq!(logs.count(remedy), 1, "{}", logs.text());
    assert!(!logs.text().contains(PASSWORD));
}

#[tokio::test]
async fn a_denied_command_that_connecting_does_not_need_is_logged_once() {
    let redis = server("~* &* +@all -hset").await;
    assert_advised_while_connected(&redis, "Redis denies a key or command").await;
}

#[tokio::test]
async fn noeviction_is_logged_once() {
    let redis = server("~* &* +@all -config").await;
    redis.command(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;
    assert_advised_while_connected(&redis, EVICT).await;
}

#[tokio::test]
async fn a_server_that_hides_noeviction_shows_it_by_refusing_a_write() {
    let (redis, logs) = (server("~* &* +@all -config -info").await, Logs::capture());
    let cache = connected(patient(redis.url_as("app", PASSWORD))).await;
    redis.command(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;
    redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(read(&cache, "key", &Origin::new()).await, 1);
    eventually("the remedy is logged", async || logs.count(EVICT) == 1).await;
}

#[tokio::test]
async fn a_sound_setup_gets_no_warning() {
    let (redis, logs) = (server("~* &* +@all").await, Logs::capture());
    crate::assert_shares(patient(redis.url_as("app", PASSWORD))).await;
    assert_eq!(logs.count("WARN"), 0, "{}", logs.text());
}
