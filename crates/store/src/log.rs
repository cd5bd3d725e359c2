//! One log's state in memory.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;
use vinelog_core::tree::{Completed, Tree};
use vinelog_core::{Descriptor, Invalid, LogId, Metadata, PublicKey, Retention, Signature, SignedCheckpoint};

use crate::format::{Extent, LogKey};

/// A stored log.
pub struct Log {
    id: LogId,
    pub(crate) key: LogKey,
    descriptor: Arc<Descriptor>,
    pub(crate) writer: PublicKey,
    pub(crate) keep: Retention,
    pub(crate) state: Mutex<State>,
}

/// All of it is durable.
pub(crate) struct State {
    pub(crate) tip: Tip,
    pub(crate) cut: Arc<Cut>,
    /// The batches and nodes that the index does not have yet, oldest first.
    pub(crate) extents: Vec<Extent>,
    pub(crate) nodes: Vec<Completed>,
    pub(crate) deleted: bool,
    /// The size at which retention was last applied, and when it must be again even if the size stays.
    pub(crate) trimmed_at: Option<(u64, u64)>,
}

/// The newest end of a log.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Tip {
    pub(crate) tree: Tree,
    pub(crate) head: SignedCheckpoint,
    /// The encoded length of all records that the log has ever had.
    pub(crate) total_bytes: u64,
    /// Later batches exist, but damage took the one that links them to the tree.
    pub(crate) severed: bool,
}

/// The oldest end of a log.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Cut {
    /// The oldest leaf index that is served.
    pub(crate) first: u64,
    /// The log up to the start of the batch that holds `first`. Its head is the one that was newest at the trim.
    pub(crate) base: Tip,
}

impl Log {
    pub(crate) fn new(descriptor: Arc<Descriptor>, cut: Option<Arc<Cut>>, tip: Option<Tip>) -> Result<Self, Invalid> {
        let (id, metadata) = (LogId::of(&descriptor.metadata), Metadata::decode(&descriptor.metadata)?);
        let empty = Tip { tree: Tree::default(), head: descriptor.empty_checkpoint(), total_bytes: 0, severed: false };
        let cut = cut.unwrap_or_else(|| Arc::new(Cut { first: 0, base: empty }));
        let tip = tip.filter(|tip| tip.tree.size() >= cut.base.tree.size()).unwrap_or_else(|| cut.base.clone());
        let state = State { tip, cut, extents: Vec::new(), nodes: Vec::new(), deleted: false, trimmed_at: None };
        let Metadata { writer, keep, .. } = metadata;
        Ok(Self { id, key: LogKey::of(&id), descriptor, writer, keep, state: Mutex::new(state) })
    }

    /// The log's id.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// The log's metadata and name.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// How many records are durable.
    pub fn size(&self) -> u64 {
        self.state.lock().tip.head.checkpoint.size
    }
}

impl State {
    /// Adds a durable batch that starts where the tree ends.
    pub(crate) fn link(&mut self, extent: Extent, signature: Signature) {
        self.tip.tree.extend_with(&extent.summary, |node| self.nodes.push(node));
        self.tip.total_bytes += extent.place.records_bytes();
        if self.tip.tree.size() > self.tip.head.checkpoint.size {
            self.tip.head = SignedCheckpoint { checkpoint: self.tip.tree.checkpoint(), signature };
        }
        self.extents.push(extent);
    }
}

impl Tip {
    /// Whether the tree reaches the newest batch that the log is known to have had.
    pub(crate) fn is_whole(&self) -> bool {
        !self.severed && self.tree.size() == self.head.checkpoint.size
    }
}
