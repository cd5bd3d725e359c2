//! A log's immutable metadata, and the id that is its hash.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::limits::MAX_METADATA_BYTES;
use crate::{Invalid, PublicKey, versioned};

/// What is fixed about a log when it is made. It is encoded as JSON, and those bytes are never encoded anew.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// The format version of the log.
    pub version: u8,
    /// The key that signs checkpoints.
    pub writer: PublicKey,
    /// The key of the device on which the log's owner made it.
    pub owner: PublicKey,
    /// The log's home registry.
    pub registry: String,
    /// Whether records are stored unencrypted.
    pub public: bool,
    /// What servers must keep.
    pub keep: Retention,
    /// Makes the id unique.
    #[serde(with = "hex")]
    pub nonce: [u8; 16],
    /// The user's fields.
    pub meta: BTreeMap<String, String>,
}

/// What servers must keep of a log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    /// Every record, for ever.
    #[default]
    All,
    /// Each record for this many seconds after it arrives.
    Seconds(u64),
    /// The newest records that make up at least this many bytes, as stored.
    Bytes(u64),
}

/// The SHA-256 hash of a log's metadata. It is all that one needs to verify the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize)]
pub struct LogId(pub [u8; 32]);

impl Metadata {
    /// That of a private log that keeps everything.
    pub fn new(owner: PublicKey, writer: PublicKey, registry: &str, nonce: [u8; 16]) -> Self {
        let (registry, keep, meta) = (registry.to_owned(), Retention::All, BTreeMap::new());
        Self { version: crate::FORMAT_VERSION, writer, owner, registry, public: false, keep, nonce, meta }
    }

    /// The bytes whose hash is the id.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("metadata has only text keys")
    }

    /// Reads encoded metadata.
    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        if bytes.len() > MAX_METADATA_BYTES {
            return Err(Invalid::Content("the log's metadata is longer than 16 KiB"));
        }
        versioned::decode_named("the log", bytes)
    }
}

impl LogId {
    /// The id of the log that has this encoded metadata.
    pub fn of(metadata: &[u8]) -> Self {
        Self(crate::sha256(metadata))
    }

    /// The origin line of the log's checkpoints, which is also the name of its key.
    pub fn origin(&self) -> String {
        format!("vinelog/{self}")
    }
}

impl FromStr for LogId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| Invalid::Content("a log's id is 64 hex digits"))
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
