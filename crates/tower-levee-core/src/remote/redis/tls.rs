//! TLS for the connections to Redis.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use fred::types::config::{Config, TlsConfig, TlsHostMapping};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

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

    /// Shows this certificate chain to a server that asks for one.
    pub fn client_identity_pem(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    pub(crate) fn apply(&self, config: &mut Config) -> Result<(), BuildError> {
        let client = self.client().map_err(|problem| BuildError::new("redis_tls", problem))?;
        // Cluster nodes announce addresses, while their certificates carry the seed's name.
        let by_address =
            config.server.hosts().iter().all(|seed| seed.host.parse::<IpAddr>().is_ok());
        let hostnames = if by_address { TlsHostMapping::None } else { TlsHostMapping::DefaultHost };
        config.tls = Some(TlsConfig { connector: client.into(), hostnames });
        Ok(())
    }

    fn client(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(pem) => certificates(pem, "the CA")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("there is no usable root certificate; give one with `ca_pem`".into());
        }
        // Named, because rustls panics when it has to choose between two providers.
        #[allow(deprecated, reason = "ring is not post-quantum, but builds without cmake")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the client key is not a PEM private key")?;
        builder
            .with_client_auth_cert(certificates(chain, "the client chain")?, key)
            .map_err(|error| format!("the client certificate and key are unusable: {error}"))
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    parsed
        .ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| format!("{what} is not a list of PEM certificates"))
}
