//! TLS with a private CA and client certificates.

use levee_testkit::{Certificates, Proxy, Redis};
use levee_tests::fleet::patient;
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
