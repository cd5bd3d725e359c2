//! Epoch keys: the secrets from which record keys come.
//!
//! A log moves to a new epoch when a reader is removed. Only the newest key is wrapped for each reader, with HPKE. Each
//! key opens the one before it, so a reader has the whole history, and one who was removed has nothing later.

use aws_lc_rs::aead::Aad;
use borsh::{BorshDeserialize, BorshSerialize};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use zeroize::Zeroizing;

use crate::keys::{cipher, zero_nonce};
use crate::seal::{EpochKey, Keyring};
use crate::{Identity, LogId, SigningKey, keys};

type Suite = X25519HkdfSha256;

/// An epoch's key under that of the next.
pub type Link = [u8; 48];

/// The public key to which a device's secrets are wrapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct ReaderKey([u8; 32]);

/// 32 secret bytes: an epoch's key, or the seed of a log's key.
#[derive(Clone)]
pub struct Secret(Zeroizing<[u8; 32]>);

/// A secret that only one device can open.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Wrapped {
    encapsulated: [u8; 32],
    ciphertext: [u8; 48],
}

/// What a secret is wrapped as. It opens as nothing else.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// The key of this epoch of this log.
    Epoch(LogId, u32),
    /// The seed of the key that signs this log.
    Writer(LogId),
}

impl Identity {
    /// The public key to which this identity's secrets are wrapped.
    pub fn reader_key(&self) -> ReaderKey {
        ReaderKey(reader_keys(self).1.to_bytes().into())
    }
}

impl Secret {
    /// A new secret.
    pub fn generate() -> Self {
        Self(crate::random().into())
    }

    /// The signing key of which this is the seed.
    pub fn signing_key(&self) -> SigningKey {
        SigningKey::from_seed(&self.0)
    }

    /// Tells this secret from any other, and gives nothing of it away.
    pub fn commitment(&self) -> [u8; 32] {
        *self.derive(b"vinelog epoch commitment v1")
    }

    /// Wraps the secret for one device. One whose key is degenerate gets zeros, so that it holds up nobody else.
    pub fn wrap(&self, reader: &ReaderKey, purpose: Purpose) -> Wrapped {
        let sealed = <Suite as Kem>::PublicKey::from_bytes(&reader.0).and_then(|reader| {
            hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, Suite>(
                &OpModeS::Base,
                &reader,
                &purpose.info(),
                &*self.0,
                &[],
            )
        });
        sealed.map_or(Wrapped { encapsulated: [0; 32], ciphertext: [0; 48] }, |(encapsulated, ciphertext)| Wrapped {
            encapsulated: encapsulated.to_bytes().into(),
            ciphertext: ciphertext.try_into().expect("a key and a tag make 48 bytes"),
        })
    }

    /// Encrypts the key of the epoch before. Do it once for each secret.
    pub fn link(&self, before: &Self) -> Link {
        let mut link = before.0.to_vec();
        let sealed = cipher(&self.derive(b"vinelog link key v1")).seal_in_place_append_tag(
            zero_nonce(),
            Aad::empty(),
            &mut link,
        );
        sealed.ok().and_then(|()| link.try_into().ok()).expect("a key and a tag make 48 bytes")
    }

    /// The keys of all epochs up to this one. `links` are those of the epochs from 1 to this.
    pub fn keyring(&self, links: &[Link]) -> Option<Keyring> {
        let (mut secret, mut keys) = (self.clone(), Vec::new());
        for epoch in (0..=u32::try_from(links.len()).ok()?).rev() {
            keys.push(EpochKey::new(epoch, &secret.0));
            if let Some(before) = epoch.checked_sub(1) {
                let (mut link, key) =
                    (Zeroizing::new(links[before as usize]), cipher(&secret.derive(b"vinelog link key v1")));
                secret = Self::from_slice(key.open_in_place(zero_nonce(), Aad::empty(), &mut *link).ok()?)?;
            }
        }
        keys.reverse();
        Some(Keyring::new(keys))
    }

    fn derive(&self, label: &[u8]) -> Zeroizing<[u8; 32]> {
        keys::expand(&keys::expander(&self.0), &[label])
    }

    fn from_slice(bytes: &[u8]) -> Option<Self> {
        Some(Self(Zeroizing::new(bytes.try_into().ok()?)))
    }
}

impl Wrapped {
    /// The secret, if it was wrapped for this device and purpose.
    pub fn open(&self, reader: &Identity, purpose: Purpose) -> Option<Secret> {
        let (private, encapsulated) =
            (reader_keys(reader).0, <Suite as Kem>::EncappedKey::from_bytes(&self.encapsulated).ok()?);
        let opened = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, Suite>(
            &OpModeR::Base,
            &private,
            &encapsulated,
            &purpose.info(),
            &self.ciphertext,
            &[],
        );
        Secret::from_slice(&Zeroizing::new(opened.ok()?))
    }
}

impl Purpose {
    fn info(self) -> Vec<u8> {
        match self {
            Self::Epoch(log, epoch) => [b"vinelog epoch key v1\0", &log.0[..], &epoch.to_be_bytes()].concat(),
            Self::Writer(log) => [b"vinelog writer seed v1\0", &log.0[..]].concat(),
        }
    }
}

fn reader_keys(identity: &Identity) -> (<Suite as Kem>::PrivateKey, <Suite as Kem>::PublicKey) {
    Suite::derive_keypair(&*identity.derive(b"vinelog reader key v1", &[]))
}
