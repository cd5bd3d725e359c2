//! The values of the put/get store, each signed by its author.
//!
//! An author's value under a key has one [`Slot`]. Putting it again and removing it are later versions in that slot.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{PublicKey, Signature, SigningKey, encode, sha256};

/// What values are put under.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct Key(pub [u8; 20]);

/// A place among a key's values: 8 bytes for the author, so that theirs lie together, then 16 for the value.
pub type Place = [u8; 24];

/// Where all versions of one value are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct Slot {
    /// Its key.
    pub key: Key,
    /// Its place under that.
    pub place: Place,
}

/// Who signs a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Author {
    /// The id of the user's registry.
    pub registry: [u8; 32],
    /// The user's id.
    pub user: [u8; 32],
    /// The key that signs.
    pub device: PublicKey,
}

/// Of two versions, the one with the greater stamp holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct Stamp {
    /// Microseconds since 1970, or more if an earlier version had that.
    pub version: u64,
    /// Milliseconds since 1970. A removal has 0.
    pub expires_ms: u64,
}

/// A value's bytes, or what is left of them once it is removed or has expired.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Content {
    /// The bytes.
    Data(Vec<u8>),
    /// Their SHA-256 hash.
    Digest([u8; 32]),
}

/// One version of a value.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Signed {
    /// Its key.
    pub key: Key,
    /// Who signed it.
    pub author: Author,
    /// Which version it is.
    pub stamp: Stamp,
    /// The signature covers its hash.
    pub content: Content,
    signature: Signature,
}

/// A version as servers keep it.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Kept {
    /// The version.
    pub signed: Signed,
    /// The id of the change that gave the author their device.
    pub joined: [u8; 32],
    /// The latest expiry of any version in the slot. Until then an older one could come back, so this one stays.
    pub until_ms: u64,
}

impl Key {
    /// The key that users call `name`.
    pub fn named(name: &[u8]) -> Self {
        Self(hash(&(b"vinelog key v1", name)))
    }

    /// The key of one node in the tree of the service that a group provides.
    pub fn of_service(group: &[u8; 32], level: u32, node: u64) -> Self {
        Self(hash(&(b"vinelog service v1", group, level, node)))
    }

    /// Values are on the servers for which this is least.
    pub fn distance(&self, server: &PublicKey) -> [u8; 20] {
        std::array::from_fn(|at| self.0[at] ^ server.0[at])
    }
}

impl Slot {
    /// The first of all.
    pub const FIRST: Self = Self { key: Key([0; 20]), place: [0; 24] };
    /// The last of all.
    pub const LAST: Self = Self { key: Key([u8::MAX; 20]), place: [u8::MAX; 24] };
}

/// The first and last places that a user's values can have, or else anyone's.
pub fn places_of(user: Option<&[u8; 32]>) -> (Place, Place) {
    let fill = |byte| std::array::from_fn(|at| user.filter(|_| at < 8).map_or(byte, |user| user[at]));
    (fill(0), fill(u8::MAX))
}

impl Signed {
    /// Signs a version for the network that has this id. `device` is the author's.
    pub fn new(
        network: &[u8; 32],
        device: &SigningKey,
        key: Key,
        author: Author,
        stamp: Stamp,
        content: Content,
    ) -> Self {
        let unsigned = Self { key, author, stamp, content, signature: Signature([0; 64]) };
        Self { signature: device.sign(&unsigned.message(network)), ..unsigned }
    }

    /// Whether the author's device signed it. Whether that is the user's is for their registry to show.
    #[must_use]
    pub fn is_signed(&self, network: &[u8; 32]) -> bool {
        self.author.device.signed(&self.message(network), &self.signature)
    }

    /// Its slot.
    pub fn slot(&self) -> Slot {
        let (Author { registry, user, .. }, mut place) = (self.author, places_of(Some(&self.author.user)).0);
        place[8..].copy_from_slice(&hash::<16>(&(b"vinelog slot v1", registry, user, self.content.digest())));
        Slot { key: self.key, place }
    }

    fn message(&self, network: &[u8; 32]) -> Vec<u8> {
        encode(&(b"vinelog value v1\0", network, self.key, self.author, self.stamp, self.content.digest()))
    }
}

impl Content {
    /// The hash of the bytes.
    pub fn digest(&self) -> [u8; 32] {
        match self {
            Self::Data(data) => sha256(data),
            Self::Digest(digest) => *digest,
        }
    }

    /// The bytes, if they are here.
    pub fn data(&self) -> Option<&[u8]> {
        if let Self::Data(data) = self { Some(data) } else { None }
    }
}

fn hash<const N: usize>(content: &impl BorshSerialize) -> [u8; N] {
    let whole = sha256(&encode(content));
    std::array::from_fn(|at| whole[at])
}
