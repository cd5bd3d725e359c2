//! What is fixed about a log, as it is passed around and stored.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::tree::Tree;
use crate::{Invalid, LogId, Metadata, Name, Signature, SignedCheckpoint, SigningKey};

/// A log's metadata, name and first checkpoint. None of it is trusted until [`Descriptor::verify`].
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Descriptor {
    /// The encoded [`Metadata`].
    pub metadata: Vec<u8>,
    /// The log's full name.
    pub name: String,
    /// The writer's signature on the checkpoint of size 0.
    pub empty: Signature,
}

/// A well-formed log whose writer has signed its first checkpoint. Whether it has its name is for the registry to say.
#[derive(Debug, Clone)]
pub struct VerifiedLog {
    id: LogId,
    name: Name,
    metadata: Metadata,
    descriptor: Descriptor,
}

impl Descriptor {
    /// Describes a new log. `writer` is the key that its metadata names.
    pub fn create(name: &Name, metadata: &Metadata, writer: &SigningKey) -> Self {
        let metadata = metadata.encode();
        let empty = Tree::default().checkpoint().sign(&LogId::of(&metadata), writer).signature;
        Self { metadata, name: name.to_string(), empty }
    }

    /// Checks the descriptor against itself.
    pub fn verify(self) -> Result<VerifiedLog, Invalid> {
        let (id, metadata) = (LogId::of(&self.metadata), Metadata::decode(&self.metadata)?);
        let name = Name::parse(&self.name, &metadata.registry)
            .ok()
            .filter(|name| name.is_in(&metadata.registry))
            .ok_or(Invalid::Content("the log's name is not a name in its registry"))?;
        self.empty_checkpoint().verify(&id, &metadata.writer)?;
        Ok(VerifiedLog { id, name, metadata, descriptor: self })
    }

    /// The checkpoint of the log before its first record.
    pub fn empty_checkpoint(&self) -> SignedCheckpoint {
        SignedCheckpoint { checkpoint: Tree::default().checkpoint(), signature: self.empty }
    }
}

impl VerifiedLog {
    /// The log's id.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// The log's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The log's metadata.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// What was verified.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }
}
