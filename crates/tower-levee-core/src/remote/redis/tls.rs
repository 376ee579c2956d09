//! TLS for the connections to Redis, through the system's library.
//!
//! fred cannot use rustls without turning one of its two providers on for the whole program. In a
//! program that has chosen the other, rustls would then panic when it needs a default.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use fred::types::config::{Config, HostMapping, TlsConfig, TlsHostMapping};
use native_tls::{Certificate, Identity, Protocol, TlsConnector};

use crate::api::BuildError;

/// Certificates for a `rediss://` URL. Without any, the system's roots are trusted.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use tower_levee_core::{Cache, RedisTls};
/// let tls = RedisTls::new()
///     .ca_pem(std::fs::read("ca.pem")?)
///     .client_identity_pem(std::fs::read("client.pem")?, std::fs::read("client.key")?);
/// let cache = Cache::builder("shop").redis("rediss://127.0.0.1").redis_tls(tls).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RedisTls {
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl fmt::Debug for RedisTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTls")
            .field("has_ca", &self.ca.is_some())
            .field("has_client_identity", &self.identity.is_some())
            .finish()
    }
}

impl RedisTls {
    /// Trusts the system's roots and shows no client certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these certificates in place of the system's roots.
    pub fn ca_pem(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.ca = Some(certificates.into());
        self
    }

    /// Shows this certificate chain to a server that asks for one. On Windows and macOS, the key
    /// must be in PKCS #8.
    pub fn client_identity_pem(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    pub(crate) fn apply(&self, config: &mut Config) -> Result<(), BuildError> {
        let client = self.connector().map_err(|problem| BuildError::new("redis_tls", problem))?;
        // Cluster nodes announce addresses, while their certificates carry the seed's name.
        let mut seeds = config.server.hosts().into_iter();
        let hostnames = match seeds.find(|seed| seed.host.parse::<IpAddr>().is_err()) {
            Some(seed) => TlsHostMapping::Custom(Arc::new(SeedName(seed.host.to_string()))),
            None => TlsHostMapping::None,
        };
        config.tls = Some(TlsConfig { connector: client.into(), hostnames });
        Ok(())
    }

    fn connector(&self) -> Result<TlsConnector, String> {
        let mut builder = TlsConnector::builder();
        builder.min_protocol_version(Some(Protocol::Tlsv12));
        if let Some(pem) = &self.ca {
            builder.disable_built_in_roots(true);
            for root in certificates(pem, "the CA")? {
                builder.add_root_certificate(root);
            }
        }
        let unusable = |error| format!("the client certificate and key are unusable: {error}");
        if let Some((chain, key)) = &self.identity {
            certificates(chain, "the client chain")?;
            let key = to_pkcs8(key).ok_or("the client key is not a PEM private key")?;
            builder.identity(Identity::from_pkcs8(chain, &key).map_err(unusable)?);
        }
        let cause =
            |error| if self.identity.is_some() { unusable(error) } else { error.to_string() };
        builder.build().map_err(cause)
    }
}

/// fred's own mapping takes the host of the node that it asked, and that can be an address too.
#[derive(Debug)]
struct SeedName(String);

impl HostMapping for SeedName {
    fn map(&self, _: &IpAddr, _: &str) -> Option<String> {
        Some(self.0.clone())
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<Certificate>, String> {
    Certificate::stack_from_pem(pem)
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{what} is not a list of PEM certificates"))
}

/// native-tls takes only PKCS #8, while services also hand out keys in PKCS #1 and SEC 1.
#[cfg(not(any(windows, target_vendor = "apple")))]
fn to_pkcs8(pem: &[u8]) -> Option<Vec<u8>> {
    // Without a passphrase, OpenSSL would ask the terminal for that of an encrypted key.
    let key = openssl::pkey::PKey::private_key_from_pem_passphrase(pem, b"").ok()?;
    key.private_key_to_pem_pkcs8().ok()
}

#[cfg(any(windows, target_vendor = "apple"))]
fn to_pkcs8(pem: &[u8]) -> Option<Vec<u8>> {
    Some(pem.trim_ascii_start().to_vec())
}
