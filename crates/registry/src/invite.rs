//! The text of an invite, for a user's device or for a server.
//!
//! It holds the private half of a key whose public half its maker signed into the registry. Whoever joins has that key
//! vouch for their own, so no server can put another in its place.

use std::fmt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use vinelog_core::{FORMAT_VERSION, Invalid, PublicKey, Signature, SigningKey, encode, sha256};

use crate::{Id, voucher_message};

const PREFIX: &str = "vinelog";
const CHECK_BYTES: usize = 4;

/// All that is needed to join.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Invitation {
    /// The network's id.
    pub network: Id,
    /// Some of its servers.
    pub contacts: Vec<Contact>,
    /// The registry that is joined, which for a server is `gv`.
    pub registry: Id,
    /// The change that made the invite.
    pub change: Id,
    /// The seed of its key.
    pub seed: [u8; 32],
}

/// Where a server was last known to be.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize, Serialize, Deserialize)]
pub struct Contact {
    /// As `HOST:PORT`.
    pub address: String,
    /// Its key.
    pub key: PublicKey,
}

impl Invitation {
    /// Reads an invite. A mail program or a terminal may have broken its line.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let text: String = text.split_whitespace().collect();
        let broken =
            || Invalid::Content("this is not a whole invite\nhint: paste all of the line, from `vinelog1.` on");
        let (version, content) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')).ok_or_else(broken)?;
        let version = version.parse().map_err(|_| broken())?;
        if version > u64::from(FORMAT_VERSION) {
            return Err(Invalid::Newer { what: "the invite", version });
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(content).map_err(|_| broken())?;
        let whole = bytes.split_last_chunk::<CHECK_BYTES>().filter(|(bytes, check)| sha256(bytes).starts_with(*check));
        Self::try_from_slice(whole.ok_or_else(broken)?.0).map_err(|_| broken())
    }

    /// Lets the holder of `key` in.
    pub fn voucher(&self, key: &PublicKey) -> Signature {
        SigningKey::from_seed(&self.seed).sign(&voucher_message(&self.change, key))
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = encode(self);
        let text = BASE64_URL_SAFE_NO_PAD.encode([&bytes, &sha256(&bytes)[..CHECK_BYTES]].concat());
        write!(f, "{PREFIX}{FORMAT_VERSION}.{text}")
    }
}
