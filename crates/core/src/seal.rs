//! Encryption of private records, each under a key of its own.
//!
//! A stored record is `epoch | salt | commitment | ciphertext | tag`. The record's key is derived from the epoch key,
//! the salt and the leaf index. The salt is drawn anew for each batch, so a restored or copied writer never uses a key
//! twice, and AES-GCM can take a fixed nonce. AES-GCM does not commit to its key, so the record carries a hash of it:
//! a receipt cannot be opened to a second content.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use hkdf::Hkdf;
use integer_encoding::VarInt;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::leaves::{self, Leaf, Leaves};
use crate::{Invalid, keys};

/// The random part of the record keys of one batch.
pub type Salt = [u8; 12];

const TAG_BYTES: usize = 16;
const FIXED_BYTES: usize = size_of::<Salt>() + 32 + TAG_BYTES;

/// The secret of one epoch of a log.
pub struct EpochKey {
    epoch: u32,
    expander: Hkdf<Sha256>,
}

/// The epoch keys of one log, from epoch 0 on.
#[derive(Default)]
pub struct Keyring(Vec<EpochKey>);

/// The key of one record. It opens no other.
pub struct RecordKey(pub Zeroizing<[u8; 32]>);

struct Sealed<'a> {
    epoch: u32,
    salt: &'a Salt,
    commitment: &'a [u8; 32],
    ciphertext_and_tag: &'a [u8],
}

impl EpochKey {
    pub(crate) fn new(epoch: u32, key: &[u8; 32]) -> Self {
        Self { epoch, expander: keys::expander(key) }
    }

    /// The epoch's number.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Encrypts records that will stand from leaf index `first`. The same arguments give the same bytes; a salt must
    /// never be used again for other records.
    pub fn seal(&self, salt: &Salt, first: u64, plain: &Leaves) -> Leaves {
        let epoch = self.epoch.encode_var_vec();
        let overhead = epoch.len() + FIXED_BYTES;
        let mut out = Vec::with_capacity(plain.bytes().len() + plain.count() as usize * (overhead + 1));
        for (index, leaf) in (first..).zip(plain.iter()) {
            let key = self.record_key(salt, index);
            leaves::push_header(&mut out, leaf.time_ns(), leaf.stored().len() + overhead);
            out.extend_from_slice(&epoch);
            out.extend_from_slice(salt);
            out.extend_from_slice(&key.commitment());
            let start = out.len();
            out.extend_from_slice(leaf.stored());
            let tag = cipher(&key.0)
                .seal_in_place_separate_tag(zero_nonce(), Aad::from(leaf.time_ns().to_be_bytes()), &mut out[start..])
                .expect("a record is far below AES-GCM's limit");
            out.extend_from_slice(tag.as_ref());
        }
        Leaves::counted(out.into(), plain.count())
    }

    fn record_key(&self, salt: &Salt, index: u64) -> RecordKey {
        RecordKey(keys::expand(&self.expander, &[b"vinelog record key v1", salt, &index.to_be_bytes()]))
    }
}

impl Keyring {
    pub(crate) fn new(keys: Vec<EpochKey>) -> Self {
        Self(keys)
    }

    /// The key under which new records are encrypted.
    pub fn newest(&self) -> Option<&EpochKey> {
        self.0.last()
    }

    /// The key of `epoch`.
    pub fn get(&self, epoch: u32) -> Option<&EpochKey> {
        self.0.get(epoch as usize)
    }

    /// Whether a record says that it is of a later epoch than these.
    pub fn is_behind(&self, leaf: Leaf<'_>) -> bool {
        Sealed::parse(leaf.stored()).is_ok_and(|sealed| self.get(sealed.epoch).is_none())
    }

    /// The key of the record at leaf index `index`.
    pub fn record_key(&self, index: u64, leaf: Leaf<'_>) -> Result<RecordKey, Invalid> {
        let sealed = Sealed::parse(leaf.stored())?;
        let key = self.get(sealed.epoch).ok_or(Invalid::Content("the record is under a key that the log lacks"))?;
        Ok(key.record_key(sealed.salt, index))
    }
}

impl RecordKey {
    /// Decrypts `leaf` onto the end of `out`.
    pub fn open(&self, leaf: Leaf<'_>, out: &mut Vec<u8>) -> Result<(), Invalid> {
        let sealed = Sealed::parse(leaf.stored())?;
        if *sealed.commitment != self.commitment() {
            return Err(Invalid::Content("the key is not the one that the record commits to"));
        }
        let start = out.len();
        out.extend_from_slice(sealed.ciphertext_and_tag);
        let time = Aad::from(leaf.time_ns().to_be_bytes());
        let opened = cipher(&self.0).open_in_place(zero_nonce(), time, &mut out[start..]).map(|plain| plain.len());
        out.truncate(start + opened.unwrap_or(0));
        opened.map(drop).map_err(|_| Invalid::Content("the record does not decrypt"))
    }

    fn commitment(&self) -> [u8; 32] {
        Sha256::new().chain_update(b"vinelog commitment v1").chain_update(&self.0[..]).finalize().into()
    }
}

impl<'a> Sealed<'a> {
    fn parse(stored: &'a [u8]) -> Result<Self, Invalid> {
        let parts = u32::decode_var(stored).and_then(|(epoch, length)| {
            let (salt, rest) = stored[length..].split_first_chunk()?;
            let (commitment, ciphertext_and_tag) = rest.split_first_chunk()?;
            Some(Self { epoch, salt, commitment, ciphertext_and_tag })
        });
        parts.ok_or(Invalid::Content("the record is too short to be encrypted"))
    }
}

/// AES-256-GCM under a key that encrypts one message only.
pub(crate) fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("AES-256 takes 32 bytes"))
}

pub(crate) fn zero_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
