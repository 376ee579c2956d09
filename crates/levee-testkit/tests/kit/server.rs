use std::sync::Arc;

use levee_testkit::{Certificates, Connection, Redis, Reply};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

use crate::is_silent;

#[tokio::test]
async fn a_restart_keeps_the_port_and_loads_the_snapshot() {
    let redis = Redis::start().await;
    redis.command(&["SET", "saved", "1"]).await;
    redis.command(&["SAVE"]).await;
    redis.command(&["SET", "unsaved", "1"]).await;

    redis.kill();
    assert!(TcpStream::connect(redis.addr()).await.is_err());
    redis.restart().await;

    assert_eq!(redis.keys("*").await, ["saved"]);
    let mut client = Connection::open(redis.addr()).await;
    assert_eq!(client.command(&["GET", "saved"]).await.unwrap().text(), "1");
}

#[tokio::test]
async fn a_reserved_server_listens_from_its_start_until_it_is_dropped() {
    let redis = Redis::builder().reserve();
    assert!(TcpStream::connect(redis.addr()).await.is_err());
    redis.restart().await;
    let mut client = Connection::open(redis.addr()).await;
    drop(redis);
    assert_eq!(client.receive().await, None);
}

#[tokio::test]
async fn a_frozen_server_answers_once_it_is_thawed() {
    let redis = Redis::start().await;
    redis.freeze();
    let mut client = Connection::open(redis.addr()).await;
    client.send(&["PING"]).await;
    assert!(is_silent(&mut client).await);
    redis.thaw();
    assert_eq!(client.receive().await.unwrap().text(), "PONG");
}

#[tokio::test]
async fn a_password_locks_out_clients_but_not_the_kit() {
    let redis = Redis::builder().config("requirepass secret").start().await;
    let reply = Connection::open(redis.addr()).await.command(&["PING"]).await;
    assert!(matches!(reply, Some(Reply::Error(error)) if error.starts_with("NOAUTH")));
    assert_eq!(redis.info("role").await.unwrap(), "master");
}

#[tokio::test]
#[should_panic(expected = "no-such-setting")]
async fn a_bad_setting_panics_with_the_servers_complaint() {
    Redis::builder().config("no-such-setting 1").start().await;
}

async fn answers_over_tls(redis: &Redis, certificates: &Certificates, identify: bool) -> bool {
    let parse = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(parse(&certificates.ca)).unwrap();
    #[allow(deprecated, reason = "ring builds without cmake")]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = if identify {
        let key = PrivateKeyDer::from_pem_slice(certificates.client_key.as_bytes()).unwrap();
        let chain = vec![parse(&certificates.client_certificate)];
        config.with_client_auth_cert(chain, key).unwrap()
    } else {
        config.with_no_client_auth()
    };
    let stream = TcpStream::connect(redis.addr()).await.unwrap();
    let connector = TlsConnector::from(Arc::new(config));
    match connector.connect(redis.addr().ip().into(), stream).await {
        Ok(stream) => Connection::over(stream).command(&["PING"]).await.is_some(),
        Err(_) => false,
    }
}

#[tokio::test]
async fn a_tls_server_is_trusted_through_its_own_authority_only() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().tls(&certificates).start().await;
    assert!(redis.url().starts_with("rediss://"));
    assert!(answers_over_tls(&redis, &certificates, false).await);
    assert!(!answers_over_tls(&redis, &Certificates::generate(), false).await);
}

#[tokio::test]
async fn mutual_tls_needs_the_client_certificate() {
    let certificates = Certificates::generate();
    let redis = Redis::builder().mutual_tls(&certificates).start().await;
    assert!(answers_over_tls(&redis, &certificates, true).await);
    assert!(!answers_over_tls(&redis, &certificates, false).await);
}

#[tokio::test]
#[should_panic(expected = "already in use")]
async fn a_stranger_on_the_port_is_not_taken_for_the_server() {
    let redis = Redis::builder().reserve();
    let _stranger = std::net::TcpListener::bind(redis.addr()).unwrap();
    redis.restart().await;
}
