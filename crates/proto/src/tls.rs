//! TLS 1.3 in which each side is known by its Ed25519 key alone. Certificates are self-signed and only carry the key.
//!
//! These configurations check that the peer holds the key that it shows. Whether that is the right key is for the
//! caller to decide, with [`peer_key`], before it sends anything.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::{
    CertificateError, ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use vinelog_core::{PublicKey, SigningKey};

/// What comes before the key in an Ed25519 SubjectPublicKeyInfo (RFC 8410).
const KEY_INFO_PREFIX: &[u8] = &[0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];
const NAME: &str = "vinelog";

/// The configuration of a server. A client need not show a key.
pub fn server_config(key: &SigningKey) -> Arc<ServerConfig> {
    let (provider, (chain, key)) = (Arc::new(aws_lc_rs::default_provider()), credentials(key));
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| builder.with_client_cert_verifier(Arc::new(AnyKey(provider))).with_single_cert(chain, key))
        .expect("the provider has TLS 1.3 and Ed25519");
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config)
}

/// The configuration of a client, and the server name to use with it.
pub fn client_config(key: &SigningKey) -> (Arc<ClientConfig>, ServerName<'static>) {
    let (provider, (chain, key)) = (Arc::new(aws_lc_rs::default_provider()), credentials(key));
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| {
            let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyKey(provider)));
            builder.with_client_auth_cert(chain, key)
        })
        .expect("the provider has TLS 1.3 and Ed25519");
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.resumption = rustls::client::Resumption::disabled();
    (Arc::new(config), ServerName::try_from(NAME).expect("this is a DNS name"))
}

/// The key that the other side of a finished handshake proved to hold.
pub fn peer_key(connection: &CommonState) -> Option<PublicKey> {
    key_of(connection.peer_certificates()?.first()?).ok()
}

fn key_of(certificate: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    let info = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    let key = info.strip_prefix(KEY_INFO_PREFIX).and_then(|key| key.try_into().ok());
    key.map(PublicKey).ok_or(CertificateError::BadEncoding.into())
}

fn credentials(key: &SigningKey) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let key = PrivatePkcs8KeyDer::from(key.to_pkcs8().to_vec());
    let certificate = rcgen::KeyPair::try_from(&key)
        .and_then(|pair| rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&pair))
        .expect("an Ed25519 key can sign its own certificate");
    (vec![certificate.into()], key.into())
}

#[derive(Debug)]
struct AnyKey(Arc<CryptoProvider>);

/// The half of a verifier that is the same on both sides.
macro_rules! verify_handshake {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }
    };
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        key_of(certificate).map(|_| ServerCertVerified::assertion())
    }

    verify_handshake!();
}

impl ClientCertVerifier for AnyKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        key_of(certificate).map(|_| ClientCertVerified::assertion())
    }

    verify_handshake!();
}
