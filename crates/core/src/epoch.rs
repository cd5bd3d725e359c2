//! Epoch keys: the secrets from which record keys come, wrapped for each reader with HPKE.

use borsh::{BorshDeserialize, BorshSerialize};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use zeroize::Zeroizing;

use crate::seal::{EpochKey, Keyring};
use crate::{Identity, LogId, PublicKey, Signature, SigningKey, VerifiedLog};

type Suite = X25519HkdfSha256;

/// One epoch key, wrapped for one reader and signed by the log's writer. Without the signature, a server could hand
/// the writer a key of its own making.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Grant {
    wrapped: Wrapped,
    signature: Signature,
}

#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
struct Wrapped {
    epoch: u32,
    reader: [u8; 32],
    encapsulated: [u8; 32],
    ciphertext: [u8; 48],
}

impl Grant {
    /// Draws the key of epoch 0 and wraps it for the log's owner.
    pub(crate) fn first(log: &LogId, owner: &Identity, writer: &SigningKey) -> Self {
        let key = Zeroizing::new(crate::random::<32>());
        let (_, reader) = reader_keys(owner);
        let (encapsulated, ciphertext) = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, Suite>(
            &OpModeS::Base,
            &reader,
            &info(log, 0),
            &*key,
            &[],
        )
        .expect("a derived key is a valid recipient");
        let wrapped = Wrapped {
            epoch: 0,
            reader: reader.to_bytes().into(),
            encapsulated: encapsulated.to_bytes().into(),
            ciphertext: ciphertext.try_into().expect("a key and a tag make 48 bytes"),
        };
        Self { signature: writer.sign(&wrapped.message(log)), wrapped }
    }

    pub(crate) fn is_signed(&self, log: &LogId, writer: &PublicKey) -> bool {
        writer.signed(&self.wrapped.message(log), &self.signature)
    }
}

impl Wrapped {
    fn message(&self, log: &LogId) -> Vec<u8> {
        [b"vinelog grant v1\0", &log.0[..], &crate::encode(self)].concat()
    }

    fn open(&self, log: &LogId, private: &<Suite as Kem>::PrivateKey) -> Option<EpochKey> {
        let encapsulated = <Suite as Kem>::EncappedKey::from_bytes(&self.encapsulated).ok()?;
        let key = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, Suite>(
            &OpModeR::Base,
            private,
            &encapsulated,
            &info(log, self.epoch),
            &self.ciphertext,
            &[],
        );
        let key = Zeroizing::new(key.ok()?);
        Some(EpochKey::new(self.epoch, key.as_slice().try_into().ok()?))
    }
}

/// The epoch keys of `log` that were wrapped for `reader`.
pub fn unwrap_keys(log: &VerifiedLog, reader: &Identity) -> Keyring {
    let (private, public) = reader_keys(reader);
    let public: [u8; 32] = public.to_bytes().into();
    let own = log.descriptor().grants.iter().filter(|grant| grant.wrapped.reader == public);
    Keyring::new(own.filter_map(|grant| grant.wrapped.open(&log.id(), &private)).collect())
}

fn reader_keys(identity: &Identity) -> (<Suite as Kem>::PrivateKey, <Suite as Kem>::PublicKey) {
    Suite::derive_keypair(&*identity.derive(b"vinelog reader key v1", &[]))
}

fn info(log: &LogId, epoch: u32) -> Vec<u8> {
    [b"vinelog epoch key v1\0", &log.0[..], &epoch.to_be_bytes()].concat()
}
