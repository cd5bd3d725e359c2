//! What an owner signs about a log: that it exists under a name, and that it is deleted.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::epoch::Grant;
use crate::tree::Tree;
use crate::{
    FORMAT_VERSION, Identity, Invalid, LogId, Metadata, Name, PublicKey, Retention, Signature, SignedCheckpoint,
    SigningKey,
};

/// All that a server keeps about a log besides its records. None of it is trusted until [`Descriptor::verify`].
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Descriptor {
    /// The encoded [`Metadata`].
    pub metadata: Vec<u8>,
    /// The log's full name.
    pub name: String,
    /// The owner's signature on the id and the name.
    pub naming: Signature,
    /// The writer's signature on the checkpoint of size 0.
    pub empty: Signature,
    /// The wrapped epoch keys of a private log.
    pub grants: Vec<Grant>,
}

/// A log whose owner and writer have signed all that is said of it here.
#[derive(Debug, Clone)]
pub struct VerifiedLog {
    id: LogId,
    name: Name,
    metadata: Metadata,
    descriptor: Descriptor,
}

/// An owner's order to delete a log. Servers keep it, as their proof that the log did not just vanish.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Deletion {
    /// The deleted log.
    pub log: LogId,
    /// The owner's signature.
    pub signature: Signature,
}

impl Descriptor {
    /// Makes a new log that `owner` owns and writes.
    pub fn create(
        owner: &Identity,
        name: &Name,
        registry: &str,
        public: bool,
        keep: Retention,
        meta: BTreeMap<String, String>,
    ) -> Self {
        let nonce = crate::random();
        let (owner_key, writer_key) = (owner.signing_key(), owner.writer_key(&nonce));
        let metadata = Metadata {
            version: FORMAT_VERSION,
            writer: writer_key.public(),
            owner: owner_key.public(),
            registry: registry.to_owned(),
            public,
            keep,
            nonce,
            meta,
        }
        .encode();
        let id = LogId::of(&metadata);
        Self {
            metadata,
            name: name.to_string(),
            naming: owner_key.sign(&naming_message(&id, name.as_str())),
            empty: Tree::default().checkpoint().sign(&id, &writer_key).signature,
            grants: if public { Vec::new() } else { vec![Grant::first(&id, owner, &writer_key)] },
        }
    }

    /// Checks every signature against the keys in the metadata. Whether that owner may use the name is for the
    /// caller to decide.
    pub fn verify(self) -> Result<VerifiedLog, Invalid> {
        let id = LogId::of(&self.metadata);
        let metadata = Metadata::decode(&self.metadata)?;
        if !metadata.owner.signed(&naming_message(&id, &self.name), &self.naming) {
            return Err(Invalid::Content("the log's owner did not sign its name"));
        }
        let name = Name::parse(&self.name, &metadata.registry)
            .ok()
            .filter(|name| name.is_in(&metadata.registry))
            .ok_or(Invalid::Content("the log's name is not a name in its registry"))?;
        if metadata.public != self.grants.is_empty() {
            return Err(Invalid::Content("a private log has keys, and a public log has none"));
        }
        if !self.grants.iter().all(|grant| grant.is_signed(&id, &metadata.writer)) {
            return Err(Invalid::Content("the log's writer did not sign its keys"));
        }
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

impl Deletion {
    /// Orders that `log` be deleted.
    pub fn sign(log: LogId, owner: &SigningKey) -> Self {
        Self { log, signature: owner.sign(&deletion_message(&log)) }
    }

    /// Whether `owner` gave this order.
    #[must_use]
    pub fn is_by(&self, owner: &PublicKey) -> bool {
        owner.signed(&deletion_message(&self.log), &self.signature)
    }
}

fn naming_message(id: &LogId, name: &str) -> Vec<u8> {
    [b"vinelog name v1\0", &id.0[..], name.as_bytes()].concat()
}

fn deletion_message(id: &LogId) -> Vec<u8> {
    [b"vinelog delete v1\0", &id.0[..]].concat()
}
