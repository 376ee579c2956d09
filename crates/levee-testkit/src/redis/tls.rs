//! A private certificate authority, made at run time.

use std::fmt;
use std::fs;
use std::path::Path;

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A new authority, with a certificate for a server on loopback and one for a client, all in PEM.
#[derive(Clone)]
pub struct Certificates {
    /// The authority's certificate, for a client to trust.
    pub ca: String,
    /// The client's certificate.
    pub client_certificate: String,
    /// The client's private key, in PKCS #8.
    pub client_key: String,
    /// The server's certificate.
    pub server_certificate: String,
    /// The server's private key, in PKCS #8.
    pub server_key: String,
}

impl Certificates {
    /// Makes a set that shares nothing with any other.
    pub fn generate() -> Self {
        Self::generate_for(&["localhost", "127.0.0.1"])
    }

    /// The same, for a server with only these names.
    pub fn generate_for(names: &[&str]) -> Self {
        Self::try_generate(names).expect("cannot generate certificates")
    }

    fn try_generate(names: &[&str]) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.distinguished_name).push(DnType::CommonName, "levee test authority");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let issue = |purposes| -> Result<_, rcgen::Error> {
            let mut params =
                CertificateParams::new(Vec::from_iter(names.iter().map(|&it| it.into())))?;
            params.extended_key_usages = purposes;
            let key = KeyPair::generate()?;
            Ok((params.signed_by(&key, &ca)?.pem(), key.serialize_pem()))
        };
        // Servers are each other's clients.
        let (server_certificate, server_key) = issue(vec![ServerAuth, ClientAuth])?;
        let (client_certificate, client_key) = issue(vec![ClientAuth])?;
        Ok(Self { ca: ca.pem(), client_certificate, client_key, server_certificate, server_key })
    }

    /// Writes the server's files into `dir`, and returns the configuration that uses them.
    pub(super) fn install(&self, dir: &Path, port: u16) -> Vec<String> {
        let settings = ["port 0", "tls-auth-clients no", "tls-replication yes", "tls-cluster yes"];
        let mut lines = Vec::from(settings.map(str::to_owned));
        lines.push(format!("tls-port {port}"));
        for (setting, pem) in [
            ("tls-ca-cert-file", &self.ca),
            ("tls-cert-file", &self.server_certificate),
            ("tls-key-file", &self.server_key),
        ] {
            let path = dir.join(setting);
            fs::write(&path, pem).expect("cannot write a certificate");
            lines.push(format!("{setting} {path:?}"));
        }
        lines
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}
