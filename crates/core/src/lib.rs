//! What a Vinelog log is: ids, names, records, trees, checkpoints, receipts and encryption. And what a
//! value is.
//!
//! This crate does no I/O and knows nothing of servers, files or async. Positions here are leaf indexes, from 0;
//! users see record numbers, from 1.

pub mod checkpoint;
pub mod descriptor;
pub mod epoch;
pub mod keys;
pub mod leaves;
pub mod limits;
pub mod metadata;
pub mod name;
pub mod passphrase;
pub mod password;
pub mod receipt;
pub mod seal;
pub mod tree;
pub mod value;
pub mod versioned;

pub use checkpoint::{Checkpoint, SignedCheckpoint, VerifiedCheckpoint};
pub use descriptor::{Descriptor, VerifiedLog};
pub use keys::{Identity, PublicKey, Signature, SigningKey};
pub use leaves::{Leaf, Leaves};
pub use metadata::{LogId, Metadata, Retention};
pub use name::{Name, Pattern};

/// The registry that a network starts with.
pub const MAIN_REGISTRY: &str = "main";

/// The version of the metadata, record, receipt and backup formats.
pub const FORMAT_VERSION: u8 = 1;

/// Why some bytes were not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    /// The bytes are not what they should be, or a signature or proof over them fails.
    #[error("{0}")]
    Content(&'static str),
    /// A later release wrote them.
    #[error("{what} has format version {version}, and this release reads {FORMAT_VERSION}\nhint: upgrade vinelog")]
    Newer {
        /// What carried the version.
        what: &'static str,
        /// The version that it carried.
        version: u64,
    },
}

fn check_version(what: &'static str, version: u64) -> Result<(), Invalid> {
    match version {
        0 => Err(Invalid::Content("there is no format version 0")),
        _ if version > u64::from(FORMAT_VERSION) => Err(Invalid::Newer { what, version }),
        _ => Ok(()),
    }
}

/// Bytes from the operating system's generator, asked anew each time so that a cloned process draws its own.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies random bytes");
    bytes
}

/// The Borsh encoding of a value.
pub fn encode(value: &impl borsh::BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("encoding to memory cannot fail")
}

/// The SHA-256 hash of some bytes.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    <sha2::Sha256 as sha2::Digest>::digest(bytes).into()
}
