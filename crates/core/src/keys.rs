//! Ed25519 keys, and the identity from which a home derives all of its own.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use borsh::{BorshDeserialize, BorshSerialize};
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroizing;

/// The y coordinates of the points of order 8.
const ORDER_EIGHT: [[u8; 32]; 2] = [
    [
        0x26, 0xe8, 0x95, 0x8f, 0xc2, 0xb2, 0x27, 0xb0, 0x45, 0xc3, 0xf4, 0x89, 0xf2, 0xef, 0x98, 0xf0, 0xd5, 0xdf,
        0xac, 0x05, 0xd3, 0xc6, 0x33, 0x39, 0xb1, 0x38, 0x02, 0x88, 0x6d, 0x53, 0xfc, 0x05,
    ],
    [
        0xc7, 0x17, 0x6a, 0x70, 0x3d, 0x4d, 0xd8, 0x4f, 0xba, 0x3c, 0x0b, 0x76, 0x0d, 0x10, 0x67, 0x0f, 0x2a, 0x20,
        0x53, 0xfa, 0x2c, 0x39, 0xcc, 0xc6, 0x4e, 0xc7, 0xfd, 0x77, 0x92, 0xac, 0x03, 0x7a,
    ],
];

/// An Ed25519 public key.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
pub struct PublicKey(#[serde(with = "hex")] pub [u8; 32]);

/// An Ed25519 signature.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Signature(pub [u8; 64]);

impl PublicKey {
    /// Whether this key signed `message`. Every signature on stored data is checked here, and strictly, so that no
    /// two parties can disagree about one.
    #[must_use]
    pub fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        !is_weak(&self.0)
            && !signature.0.first_chunk().is_some_and(is_weak)
            && UnparsedPublicKey::new(&ED25519, &self.0).verify(message, &signature.0).is_ok()
    }
}

/// Whether a point has small order, or is not in its one canonical form. AWS-LC checks all else that strictness needs.
fn is_weak(point: &[u8; 32]) -> bool {
    let mut y = *point;
    y[31] &= 0x7f;
    // From p - 1 up, where p is 2^255 - 19.
    let is_high = y[0] >= 0xec && y[1..31] == [0xff; 30] && y[31] == 0x7f;
    is_high || (y[0] <= 1 && y[1..] == [0; 31]) || ORDER_EIGHT.contains(&y)
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An Ed25519 private key.
pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// The key whose RFC 8032 seed is `seed`.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes"))
    }

    /// Signs `message`, which must start with a label that says what it is for.
    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.0.sign(message).as_ref().try_into().expect("an Ed25519 signature has 64 bytes"))
    }

    /// The key in PKCS #8 form, for TLS.
    pub fn to_pkcs8(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(self.0.to_pkcs8v1().expect("an Ed25519 key has a PKCS #8 form").as_ref().to_vec())
    }
}

/// The one secret of a home or a server. Every other private key is derived from it, so a backup of it also covers
/// the logs that are made later.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Identity(#[serde(with = "hex")] [u8; 32]);

impl Identity {
    /// A new identity.
    pub fn generate() -> Self {
        Self(crate::random())
    }

    /// The key that owns logs and authenticates connections.
    pub fn signing_key(&self) -> SigningKey {
        SigningKey::from_seed(&self.signing_seed())
    }

    /// Its RFC 8032 seed, for a library that keeps keys in a form of its own.
    pub fn signing_seed(&self) -> Zeroizing<[u8; 32]> {
        self.derive(b"vinelog signing key v1", &[])
    }

    /// The writer key of the log whose metadata holds `nonce`.
    pub fn writer_key(&self, nonce: &[u8; 16]) -> SigningKey {
        SigningKey::from_seed(&self.derive(b"vinelog writer key v1", nonce))
    }

    pub(crate) fn derive(&self, label: &[u8], context: &[u8]) -> Zeroizing<[u8; 32]> {
        expand(&expander(&self.0), &[label, context])
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        zeroize::Zeroize::zeroize(&mut self.0);
    }
}

/// HKDF-SHA256 over a key that is already uniformly random.
pub(crate) fn expander(key: &[u8; 32]) -> Hkdf<Sha256> {
    Hkdf::from_prk(key).expect("32 bytes are a whole SHA-256 block of key")
}

pub(crate) fn expand(expander: &Hkdf<Sha256>, info: &[&[u8]]) -> Zeroizing<[u8; 32]> {
    let mut key = Zeroizing::new([0; 32]);
    expander.expand_multi_info(info, &mut *key).expect("32 bytes are within HKDF's range");
    key
}

/// AES-256-GCM under a key that encrypts one message only.
pub(crate) fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("AES-256 takes 32 bytes"))
}

pub(crate) fn zero_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
