//! Checkpoints: a writer's signed statement of a log's size and root, as a C2SP signed note.

use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use borsh::{BorshDeserialize, BorshSerialize};
use signed_note::Note;

use crate::limits::MAX_LOG_RECORDS;
use crate::tree::{Hash, TimeRoot};
use crate::{Invalid, LogId, PublicKey, Signature, SigningKey};

/// The byte by which signed notes know Ed25519.
const ED25519: u8 = 1;

/// The state of a log at one size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Checkpoint {
    /// The number of records.
    pub size: u64,
    /// The RFC 6962 root.
    pub root: Hash,
    /// The root of the time index. Without one, the writer states that no time is earlier than the one before it.
    pub times: Option<TimeRoot>,
}

/// A checkpoint and a signature that has not been checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct SignedCheckpoint {
    /// What was signed.
    pub checkpoint: Checkpoint,
    /// The signature on its note text.
    pub signature: Signature,
}

/// A checkpoint that the log's writer signed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VerifiedCheckpoint(SignedCheckpoint);

impl Checkpoint {
    /// Signs the checkpoint as the writer of `log`.
    pub fn sign(self, log: &LogId, writer: &SigningKey) -> SignedCheckpoint {
        SignedCheckpoint { signature: writer.sign(self.text(&log.origin()).as_bytes()), checkpoint: self }
    }

    fn text(&self, origin: &str) -> String {
        let mut text = format!("{origin}\n{}\n{}\n", self.size, BASE64_STANDARD.encode(self.root));
        if let Some(times) = &self.times {
            text += &format!("times {} {}\n", times.start, BASE64_STANDARD.encode(times.root));
        }
        text
    }

    /// Reads note text. Only the one spelling that [`Self::text`] gives is a checkpoint.
    fn parse(text: &str, origin: &str) -> Option<Self> {
        let mut lines = text.lines().skip(1);
        let (size, root) = (lines.next()?.parse().ok()?, parse_hash(lines.next()?)?);
        let times = match lines.next() {
            Some(line) => {
                let (start, root) = line.strip_prefix("times ")?.split_once(' ')?;
                Some(TimeRoot { start: start.parse().ok()?, root: parse_hash(root)? })
            }
            None => None,
        };
        Some(Self { size, root, times }).filter(|checkpoint| checkpoint.text(origin) == text)
    }
}

impl SignedCheckpoint {
    /// Checks that `writer` signed this as a checkpoint of `log`.
    pub fn verify(self, log: &LogId, writer: &PublicKey) -> Result<VerifiedCheckpoint, Invalid> {
        self.verify_origin(&log.origin(), writer)
    }

    fn verify_origin(self, origin: &str, writer: &PublicKey) -> Result<VerifiedCheckpoint, Invalid> {
        if self.checkpoint.size > MAX_LOG_RECORDS {
            return Err(Invalid::Content("the checkpoint is larger than a log can be"));
        }
        if !writer.signed(self.checkpoint.text(origin).as_bytes(), &self.signature) {
            return Err(Invalid::Content("the log's writer did not sign the checkpoint"));
        }
        Ok(VerifiedCheckpoint(self))
    }

    /// The checkpoint as a signed note.
    pub fn to_note(&self, origin: &str, writer: &PublicKey) -> String {
        let signature = [&key_id(origin, writer).to_be_bytes()[..], &self.signature.0].concat();
        format!("{}\n\u{2014} {origin} {}\n", self.checkpoint.text(origin), BASE64_STANDARD.encode(signature))
    }
}

impl VerifiedCheckpoint {
    /// Reads a signed note and checks `writer`'s signature on it. Other signatures, such as witnesses', are ignored.
    pub fn from_note(note: &str, origin: &str, writer: &PublicKey) -> Result<Self, Invalid> {
        let malformed = Invalid::Content("the checkpoint is malformed, or of another log");
        let note_text = Note::from_bytes(note.as_bytes()).map_err(|_| malformed.clone())?.text().to_vec();
        let checkpoint = Checkpoint::parse(&note[..note_text.len()], origin).ok_or(malformed)?;
        let signature = note[note_text.len()..]
            .lines()
            .filter_map(|line| signed_note::Signature::from_bytes(line.as_bytes()).ok())
            .find(|line| line.name() == origin && line.id() == key_id(origin, writer))
            .and_then(|line| line.signature().try_into().ok())
            .ok_or(Invalid::Content("the checkpoint has no signature by the log's writer"))?;
        SignedCheckpoint { checkpoint, signature: Signature(signature) }.verify_origin(origin, writer)
    }

    /// The checkpoint with its signature.
    pub fn signed(&self) -> SignedCheckpoint {
        self.0
    }
}

impl Deref for VerifiedCheckpoint {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.0.checkpoint
    }
}

/// The writer's key in the form that signed-note tools take.
pub fn verifier_key(origin: &str, writer: &PublicKey) -> String {
    format!("{origin}+{:08x}+{}", key_id(origin, writer), BASE64_STANDARD.encode(typed_key(writer)))
}

fn key_id(origin: &str, writer: &PublicKey) -> u32 {
    signed_note::key_id(origin, &typed_key(writer))
}

fn typed_key(writer: &PublicKey) -> Vec<u8> {
    [&[ED25519], &writer.0[..]].concat()
}

pub(crate) fn parse_hash(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}
