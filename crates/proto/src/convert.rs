//! Between messages and `vinelog-core`'s types.

use bytes::Bytes;
use prost::Message;
use tonic::{Code, Status};
use vinelog_core::tree::{Hash, TimeRoot};
use vinelog_core::{Checkpoint, Invalid, LogId, Signature, SignedCheckpoint};

use crate::v1::{self, Reason, Refusal};

impl From<SignedCheckpoint> for v1::Checkpoint {
    fn from(SignedCheckpoint { checkpoint, signature }: SignedCheckpoint) -> Self {
        Self {
            size: checkpoint.size,
            root: Bytes::copy_from_slice(&checkpoint.root),
            times_start: checkpoint.times.map_or(0, |times| times.start),
            times_root: checkpoint.times.map_or(Bytes::new(), |times| Bytes::copy_from_slice(&times.root)),
            signature: Bytes::copy_from_slice(&signature.0),
        }
    }
}

impl v1::Checkpoint {
    /// The checkpoint, not yet verified.
    pub fn parse(&self) -> Result<SignedCheckpoint, Invalid> {
        let times = if self.times_root.is_empty() {
            None
        } else {
            Some(TimeRoot { start: self.times_start, root: array(&self.times_root)? })
        };
        let checkpoint = Checkpoint { size: self.size, root: array(&self.root)?, times };
        Ok(SignedCheckpoint { checkpoint, signature: Signature(array(&self.signature)?) })
    }
}

impl Refusal {
    /// The error status that carries this refusal.
    pub fn status(&self, message: impl Into<String>) -> Status {
        let code = match self.reason() {
            Reason::Failed | Reason::TryLater | Reason::Moved => Code::Unavailable,
            Reason::Invalid => Code::InvalidArgument,
            Reason::NotAllowed => Code::PermissionDenied,
            Reason::NotFound => Code::NotFound,
            Reason::NameTaken => Code::AlreadyExists,
            Reason::Conflict => Code::Aborted,
            Reason::Damaged => Code::DataLoss,
            Reason::Full | Reason::OverShare => Code::ResourceExhausted,
            Reason::Unsupported => Code::Unimplemented,
        };
        Status::with_details(code, message, self.encode_to_vec().into())
    }

    /// The refusal that a status carries. A broken connection has none, and reads as [`Reason::Failed`].
    pub fn of(status: &Status) -> Self {
        Self::decode(status.details()).unwrap_or_default()
    }
}

impl Reason {
    /// An error status with this reason and nothing more.
    pub fn status(self, message: impl Into<String>) -> Status {
        Refusal { reason: self.into(), ..Refusal::default() }.status(message)
    }
}

impl crate::v1::PutReply {
    /// The reply to the put that has this number.
    pub fn to(number: u64, outcome: Result<Option<u64>, Status>) -> Self {
        match outcome {
            Ok(newer) => Self { number, newer, ..Self::default() },
            Err(status) => {
                Self { number, newer: None, refusal: Some(Refusal::of(&status)), message: status.message().to_owned() }
            }
        }
    }

    /// What it was made from.
    pub fn outcome(self) -> Result<Option<u64>, Status> {
        self.refusal.map_or(Ok(self.newer), |refusal| Err(refusal.status(self.message)))
    }
}

/// Reads a log's id.
pub fn log_id(bytes: &[u8]) -> Result<LogId, Invalid> {
    array(bytes).map(LogId)
}

/// A proof's hashes, one after another.
pub fn join_hashes(hashes: Vec<Hash>) -> Bytes {
    hashes.into_flattened().into()
}

/// Reads what [`join_hashes`] made.
pub fn split_hashes(bytes: &[u8]) -> Result<&[Hash], Invalid> {
    match bytes.as_chunks() {
        (hashes, []) => Ok(hashes),
        _ => Err(Invalid::Content("a proof is not made of whole hashes")),
    }
}

/// Reads an id, key, hash or signature.
pub fn array<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Invalid> {
    bytes.try_into().map_err(|_| Invalid::Content("an id, hash or signature has the wrong length"))
}
