//! TLS with a private CA and client certificates.

use levee_testkit::{Certificates, Cluster, Proxy, Redis, Sentinel, eventually};
use levee_tests::fleet::{connected, patient};
use tower_levee::{Cache, RedisTls};

use crate::{assert_shares, refusal};

fn trusting(certificates: &Certificates) -> RedisTls {
    RedisTls::new().ca_pem(&*certificates.ca)
}

#[tokio::test]
async fn a_private_ca_is_trusted_and_no_other() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().tls(&certificates).start().await;
    assert_shares(patient(redis.url()).redis_tls(trusting(&certificates))).await;

    let another = trusting(&Certificates::generate());
    let (_, cause) = refusal(patient(redis.url()).redis_tls(another)).await;
    assert!(cause.contains("Certificate") || cause.contains("certificate"), "{cause}");
}

#[tokio::test]
async fn a_client_certificate_opens_a_server_that_demands_one() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().mutual_tls(&certificates).start().await;
    refusal(patient(redis.url()).redis_tls(trusting(&certificates))).await;

    let tls = trusting(&certificates)
        .client_identity_pem(&*certificates.client_certificate, &*certificates.client_key);
    assert!(!format!("{tls:?}").contains("KEY"));
    assert_shares(patient(redis.url()).redis_tls(tls)).await;
}

#[tokio::test]
async fn a_client_key_may_be_in_an_older_format() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().mutual_tls(&certificates).start().await;
    let key = openssl::pkey::PKey::private_key_from_pem(certificates.client_key.as_bytes());
    let sec1 = key.unwrap().ec_key().unwrap().private_key_to_pem().unwrap();
    let tls = trusting(&certificates).client_identity_pem(&*certificates.client_certificate, sec1);
    assert_shares(patient(redis.url()).redis_tls(tls)).await;
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let certificates = Certificates::generate_for(&["another.test"]);
    let redis = Redis::builder().tls(&certificates).start().await;
    for url in [redis.url(), by_name(redis.url())] {
        let (_, cause) = refusal(patient(url).redis_tls(trusting(&certificates))).await;
        assert!(cause.contains("certificate verify failed"), "{cause}");
    }
}

fn by_name(url: String) -> String {
    url.replace("127.0.0.1", "localhost")
}

/// The settings of servers that demand a client certificate and have `names`, and of their client.
fn servers_named(names: &[&str]) -> (levee_testkit::RedisBuilder, RedisTls) {
    let certificates = Certificates::generate_for(names);
    let tls = trusting(&certificates)
        .client_identity_pem(&*certificates.client_certificate, &*certificates.client_key);
    (Redis::builder().mutual_tls(&certificates), tls)
}

#[tokio::test]
async fn tls_works_under_sentinel_and_through_a_failover() {
    let (servers, tls) = servers_named(&["localhost", "127.0.0.1"]);
    let sentinel = Sentinel::start_from(servers).await;
    let builder = patient(by_name(sentinel.url())).redis_tls(tls);
    assert_shares(builder.clone()).await;

    let cache = connected(builder).await;
    let promoted = sentinel.fail_over().await;
    eventually("the instance follows", async || cache.stats().connections > 1).await;
    cache.set("key", levee_tests::fleet::MINUTE, 1).await.unwrap();
    assert!(!promoted.keys("levee:test:e*").await.is_empty());
}

#[tokio::test]
async fn tls_works_on_a_cluster_whichever_node_an_attempt_starts_at() {
    // The nodes announce addresses, which their certificates do not have.
    let (servers, tls) = servers_named(&["localhost"]);
    let cluster = Cluster::start_from(servers).await;
    assert_shares(patient(by_name(cluster.url())).redis_tls(tls.clone())).await;

    let cache = connected(patient(by_name(cluster.nodes()[0].url())).redis_tls(tls)).await;
    for connections in 2..8 {
        let bus = cluster.owner("levee:test:bus").await;
        bus.command(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
        eventually("it reconnects", async || {
            let cause = cache.health().cause.unwrap_or_default();
            assert!(!cause.contains("certificate"), "{cause}");
            cache.stats().connections == connections
        })
        .await;
    }
}

/// With two providers turned on, a program's own `rustls::ClientConfig::builder()` panics.
#[test]
fn the_tls_feature_leaves_the_choice_of_a_rustls_provider_to_the_program() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["tree", "--package", "tower-levee", "--all-features", "--edges", "normal"]);
    let output = cargo.args(["--prefix", "none", "--locked"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let packages = String::from_utf8(output.stdout).unwrap();
    let has = |name: &str| packages.lines().any(|line| line.starts_with(&format!("{name} v")));
    assert!(has("native-tls") && !has("rustls"), "{packages}");
}

#[tokio::test]
async fn a_tls_url_never_connects_in_plaintext() {
    let (redis, tls) = (Redis::start().await, trusting(&Certificates::generate()));
    let proxy = Proxy::start(&redis).await;
    for scheme in ["rediss", "valkeys", "REDISS", "rediss-cluster", "rediss-sentinel"] {
        let url = format!("{scheme}://:secret@{}?sentinelServiceName=any", proxy.addr());
        refusal(Cache::builder("test").redis(url).redis_tls(tls.clone())).await;
    }
    assert_eq!(proxy.count(|_| true), 0);
}

#[test]
fn unusable_tls_settings_are_refused_with_their_cause() {
    let (ours, other) = (Certificates::generate(), Certificates::generate());
    let identity = |key: &str| trusting(&ours).client_identity_pem(&*ours.client_certificate, key);
    for (scheme, tls, cause) in [
        ("redis", trusting(&ours), "the URL is plaintext"),
        ("rediss", RedisTls::new().ca_pem("junk"), "the CA is not"),
        ("rediss", identity("junk"), "the client key is not"),
        ("rediss", identity(&other.client_key), "certificate and key are unusable"),
    ] {
        let built = patient(format!("{scheme}://127.0.0.1:1")).redis_tls(tls).build();
        let error = built.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
