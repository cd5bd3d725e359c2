//! Encryption of private records, each under a key of its own.
//!
//! A stored record is `epoch | salt | commitment | ciphertext`. The record's key is derived from the epoch key, the salt
//! and the leaf index. The salt is drawn anew for each batch, so a restored or copied writer never uses a key twice, and
//! AES-CTR can always count from zero.
//!
//! This is encrypt-then-sign: the writer's signature on the tree authenticates every stored byte, so **a record must be
//! verified before it is opened**. The commitment, a hash of the key, leaves a receipt only one content to open to. An
//! AEAD's tag would give neither, since whoever can check it can also make it.

use std::ops::Range;

use aes::Aes256Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit, KeyIvInit, StreamCipher};
use ctr::Ctr32BE;
use integer_encoding::VarInt;
use zeroize::Zeroizing;

use crate::leaves::{self, Leaf, Leaves};
use crate::tree::{Hash, hash_each};
use crate::{Invalid, keys};

/// The random part of the record keys of one batch.
pub type Salt = [u8; 12];

const FIXED_BYTES: usize = size_of::<Salt>() + size_of::<Hash>();
const KEY_BYTES: usize = 32;
const LACKS_KEY: Invalid = Invalid::Content("the record is under a key that the log lacks");

/// The secret of one epoch of a log.
pub struct EpochKey {
    epoch: u32,
    /// Encrypts the counter blocks that the records' keys are made of.
    deriver: Aes256Enc,
}

/// The epoch keys of one log, from epoch 0 on.
#[derive(Default)]
pub struct Keyring(Vec<EpochKey>);

/// The key of one record. It opens no other.
pub struct RecordKey(pub Zeroizing<[u8; KEY_BYTES]>);

/// The keys of several records, one after another.
struct RecordKeys(Zeroizing<Box<[u8]>>);

struct Sealed<'a> {
    epoch: u32,
    salt: &'a Salt,
    commitment: &'a Hash,
    ciphertext: &'a [u8],
}

impl EpochKey {
    pub(crate) fn new(epoch: u32, key: &[u8; KEY_BYTES]) -> Self {
        let derived = keys::expand(&keys::expander(key), &[b"vinelog record keys v1"]);
        Self { epoch, deriver: Aes256Enc::new((&*derived).into()) }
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
        let keys = self.record_keys((0..plain.count() as usize).map(|at| (salt, first + at as u64)));
        let mut out = Vec::with_capacity(plain.bytes().len() + plain.count() as usize * (overhead + 1));
        for (leaf, (key, commitment)) in plain.iter().zip(keys.each().iter().zip(commitments(keys.each()))) {
            leaves::push_header(&mut out, leaf.time_ns(), leaf.stored().len() + overhead);
            out.extend_from_slice(&epoch);
            out.extend_from_slice(salt);
            out.extend_from_slice(&commitment);
            push_crypted(&mut out, key, leaf.stored());
        }
        Leaves::counted(out.into(), plain.count())
    }

    /// Each is the 32 bytes at 32 times the leaf index in the AES-CTR stream of its salt. The counter has 32 bits and
    /// wraps, which no batch is long enough to notice.
    fn record_keys<'a>(&self, records: impl ExactSizeIterator<Item = (&'a Salt, u64)>) -> RecordKeys {
        let mut blocks = Vec::with_capacity(records.len() * KEY_BYTES);
        for (salt, index) in records {
            for counter in [2 * index, 2 * index + 1] {
                blocks.extend_from_slice(salt);
                blocks.extend_from_slice(&(counter as u32).to_be_bytes());
            }
        }
        let mut blocks = Zeroizing::new(blocks.into_boxed_slice());
        self.deriver.encrypt_blocks(Array::slice_as_chunks_mut(&mut blocks).0);
        RecordKeys(blocks)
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
        let keys = self.get(sealed.epoch).ok_or(LACKS_KEY)?.record_keys([(sealed.salt, index)].into_iter());
        Ok(RecordKey(keys.each()[0].into()))
    }

    /// Decrypts verified records, each given with its leaf index, onto the end of `out`. Returns where each lies there,
    /// or the leaf index of one that does not open.
    pub fn open(&self, records: &[(u64, Leaf<'_>)], out: &mut Vec<u8>) -> Result<Vec<Range<usize>>, (u64, Invalid)> {
        let (mut all, mut places) = (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        for (index, leaf) in records {
            all.push((*index, Sealed::parse(leaf.stored()).map_err(|invalid| (*index, invalid))?));
        }
        for run in all.chunk_by(|(_, a), (_, b)| a.epoch == b.epoch) {
            let key = self.get(run[0].1.epoch).ok_or((run[0].0, LACKS_KEY))?;
            let keys = key.record_keys(run.iter().map(|(index, sealed)| (sealed.salt, *index)));
            for ((index, sealed), (key, commitment)) in run.iter().zip(keys.each().iter().zip(commitments(keys.each())))
            {
                places.push(sealed.open(key, &commitment, out).map_err(|invalid| (*index, invalid))?);
            }
        }
        Ok(places)
    }
}

impl RecordKey {
    /// Decrypts a verified record onto the end of `out`.
    pub fn open(&self, leaf: Leaf<'_>, out: &mut Vec<u8>) -> Result<(), Invalid> {
        let commitment = commitments(std::slice::from_ref(&self.0))[0];
        Sealed::parse(leaf.stored())?.open(&self.0, &commitment, out).map(drop)
    }
}

impl RecordKeys {
    fn each(&self) -> &[[u8; KEY_BYTES]] {
        self.0.as_chunks().0
    }
}

impl<'a> Sealed<'a> {
    fn parse(stored: &'a [u8]) -> Result<Self, Invalid> {
        let parts = u32::decode_var(stored).and_then(|(epoch, length)| {
            let (salt, rest) = stored[length..].split_first_chunk()?;
            let (commitment, ciphertext) = rest.split_first_chunk()?;
            Some(Self { epoch, salt, commitment, ciphertext })
        });
        parts.ok_or(Invalid::Content("the record is too short to be encrypted"))
    }

    fn open(&self, key: &[u8; KEY_BYTES], commitment: &Hash, out: &mut Vec<u8>) -> Result<Range<usize>, Invalid> {
        if self.commitment != commitment {
            return Err(Invalid::Content("the key is not the one that the record commits to"));
        }
        Ok(push_crypted(out, key, self.ciphertext))
    }
}

fn commitments(keys: &[[u8; KEY_BYTES]]) -> Vec<Hash> {
    hash_each(b"vinelog commitment v2", keys.iter().map(|key| &key[..]))
}

/// Encrypts or decrypts `text` onto the end of `out`, and returns where it lies.
fn push_crypted(out: &mut Vec<u8>, key: &[u8; KEY_BYTES], text: &[u8]) -> Range<usize> {
    let start = out.len();
    out.extend_from_slice(text);
    Ctr32BE::<Aes256Enc>::new(key.into(), &Array::default()).apply_keystream(&mut out[start..]);
    start..out.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are worked out from docs/formats.md, with OpenSSL.
    #[test]
    fn a_record_is_sealed_as_the_format_says() {
        let mut plain = leaves::LeavesBuilder::default();
        plain.push(0, b"more than one block of text");
        let sealed = EpochKey::new(3, &[1; 32]).seal(&[2; 12], 5, &plain.finish());
        let parts = [
            "03020202020202020202020202",
            "54d6198548a77853b08047644b0aa2d515463c89648b46099fc497cac8535341",
            "41ff7325268c3b640a54c3cfe8a713da0d30f5243ad96ee9059810",
        ];
        assert_eq!(hex::encode(sealed.iter().next().unwrap().stored()), parts.concat());
    }
}
