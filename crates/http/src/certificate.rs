//! The certificate that browsers, HTTP clients and mail programs are shown.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Why a certificate cannot be used or made.
#[derive(Debug)]
pub struct BadCertificate(pub String);

/// A chain and its key, in two PEM files. They are read again when they change, so a renewal needs no restart.
pub struct Certificate {
    files: [PathBuf; 2],
    loaded: Mutex<([Option<SystemTime>; 2], TlsAcceptor)>,
}

impl Certificate {
    /// The operator's.
    pub fn load(chain: PathBuf, key: PathBuf) -> Result<Self, BadCertificate> {
        let files = [chain, key];
        Ok(Self { loaded: (times(&files), read(&files).map_err(BadCertificate)?).into(), files })
    }

    /// One that signs itself, for this machine and these hosts. It is made once, and kept in these files.
    pub fn own(chain: PathBuf, key: PathBuf, hosts: impl IntoIterator<Item = String>) -> Result<Self, BadCertificate> {
        let make = || -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
            let own = ["localhost".to_owned(), rustix::system::uname().nodename().to_string_lossy().into_owned()];
            let ips = if_addrs::get_if_addrs()?.into_iter().map(|found| found.ip().to_string());
            let names: Vec<String> =
                hosts.into_iter().chain(own.into_iter().filter(|name| name.is_ascii())).chain(ips).collect();
            let (mut params, pair) = (CertificateParams::new(names)?, KeyPair::generate()?);
            params.distinguished_name.push(DnType::CommonName, "Vinelog");
            vinelog_disk::write_replacing(&key, pair.serialize_pem().as_bytes())?;
            Ok(vinelog_disk::write_replacing(&chain, params.self_signed(&pair)?.pem().as_bytes())?)
        };
        if !chain.exists() {
            make().map_err(|cause| BadCertificate(format!("cannot make {}: {cause}", chain.display())))?;
        }
        Self::load(chain, key)
    }

    /// Makes the handshakes, with the files as they are now.
    pub fn acceptor(&self) -> TlsAcceptor {
        let ((known, acceptor), now) = (&mut *self.loaded.lock(), times(&self.files));
        if std::mem::replace(known, now) != now {
            match read(&self.files) {
                Ok(renewed) => *acceptor = renewed,
                Err(cause) => tracing::warn!("the certificate from before stays in use: {cause}"),
            }
        }
        acceptor.clone()
    }
}

fn times(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|found| found.modified()).ok())
}

fn read([chain, key]: &[PathBuf; 2]) -> Result<TlsAcceptor, String> {
    let unread = |file: &Path, what: &str, cause: &dyn std::fmt::Display| {
        format!("{} is no {what} in PEM: {cause}", file.display())
    };
    let text = |file: &Path, what| vinelog_disk::read_credentials(file).map_err(|cause| unread(file, what, &cause));
    let certificates = CertificateDer::pem_slice_iter(&text(chain, "certificate")?).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.map_err(|cause| unread(chain, "certificate", &cause))?;
    let secret = PrivateKeyDer::from_pem_slice(&text(key, "private key")?)
        .map_err(|cause| unread(key, "private key", &cause) + "\nhint: give a key file that has no passphrase")?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
    let unfit = |cause| format!("{} is no certificate for the key {}: {cause}", chain.display(), key.display());
    Ok(Arc::new(config.map_err(unfit)?).into())
}
