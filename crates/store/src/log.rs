//! One log's state in memory.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;
use vinelog_core::tree::{Completed, Tree};
use vinelog_core::{Descriptor, Invalid, LogId, Metadata, PublicKey, Retention, Signature, SignedCheckpoint};

use crate::format::{Extent, LogKey};

/// About what the index takes for a batch, and what it and the catalog take for a log besides its metadata.
const INDEXED_BATCH_BYTES: u64 = 250;
const EMPTY_LOG_BYTES: u64 = 1000;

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
    /// `None` stands for [`Cut::none`], which most logs have.
    pub(crate) cut: Option<Arc<Cut>>,
    /// The batches and nodes that the index does not have yet, oldest first.
    pub(crate) extents: Vec<Extent>,
    pub(crate) nodes: Vec<Completed>,
    pub(crate) deleted: bool,
    /// A rewind is under way, or has failed and must be made again.
    pub(crate) is_rewinding: bool,
    pub(crate) standing: Standing,
    /// The size at which retention was last applied, and when it must be again even if the size stays.
    pub(crate) trimmed_at: Option<(u64, u64)>,
}

/// What a replica has promised about a log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Standing {
    /// Requests of an older generation are refused.
    pub generation: u64,
    /// Records that it acknowledged may be missing, so it counts in no majority.
    pub is_refilling: bool,
}

/// The newest end of a log, at one moment.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Tip {
    /// How often the log has been rewound.
    pub(crate) life: u32,
    pub(crate) tree: Tree,
    pub(crate) head: SignedCheckpoint,
    /// The encoded length of all records that the log has ever had.
    pub(crate) total_bytes: u64,
    /// What their batches have taken of the disk.
    pub(crate) stored_bytes: u64,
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
    /// The writer's signature on that tree, from which another replica can start. Damage may have taken it.
    pub(crate) signature: Option<Signature>,
}

impl Log {
    pub(crate) fn new(descriptor: Arc<Descriptor>, cut: Option<Arc<Cut>>, tip: Option<Tip>) -> Result<Self, Invalid> {
        let (id, metadata) = (LogId::of(&descriptor.metadata), Metadata::decode(&descriptor.metadata)?);
        let base = cut.as_ref().map_or_else(|| Cut::none(&descriptor).base, |cut| cut.base.clone());
        let tip = tip.filter(|tip| tip.tree.size() >= base.tree.size()).unwrap_or(base);
        let state = State {
            tip,
            cut,
            extents: Vec::new(),
            nodes: Vec::new(),
            deleted: false,
            is_rewinding: false,
            standing: Standing::default(),
            trimmed_at: None,
        };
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
        self.head().checkpoint.size
    }

    /// The newest checkpoint that is durable.
    pub fn head(&self) -> SignedCheckpoint {
        self.state.lock().tip.head
    }

    /// The newest end of what is durable.
    pub fn tip(&self) -> Tip {
        self.state.lock().tip.clone()
    }

    /// How often the log has been rewound.
    pub fn life(&self) -> u32 {
        self.state.lock().tip.life
    }

    /// About what it takes of the disk, once the space of what was trimmed is freed.
    pub fn stored_bytes(&self) -> u64 {
        let (state, own) = (self.state.lock(), EMPTY_LOG_BYTES + 2 * self.descriptor.metadata.len() as u64);
        own + state.tip.stored_bytes.saturating_sub(state.cut.as_ref().map_or(0, |cut| cut.base.stored_bytes))
    }

    /// Whether no damage has cut batches off.
    pub fn is_whole(&self) -> bool {
        self.state.lock().is_whole()
    }

    /// What was last [promised](crate::Store::set_standing).
    pub fn standing(&self) -> Standing {
        self.state.lock().standing
    }

    pub(crate) fn cut(&self, state: &State) -> Arc<Cut> {
        state.cut.clone().unwrap_or_else(|| Arc::new(Cut::none(&self.descriptor)))
    }

    /// The key that signs the log's checkpoints.
    pub fn writer(&self) -> &PublicKey {
        &self.writer
    }
}

impl Cut {
    /// That of a log that was never trimmed.
    pub(crate) fn none(descriptor: &Descriptor) -> Self {
        let (tree, head) = (Tree::default(), descriptor.empty_checkpoint());
        let base = Tip { life: 0, tree, head, total_bytes: 0, stored_bytes: 0, severed: false };
        Self { first: 0, base, signature: Some(head.signature) }
    }
}

impl State {
    pub(crate) fn is_whole(&self) -> bool {
        self.tip.is_whole() && !self.is_rewinding
    }

    /// Adds a durable batch that starts where the tree ends.
    pub(crate) fn link(&mut self, extent: Extent, signature: Signature) {
        self.tip.tree.extend_with(&extent.summary, |node| self.nodes.push(node));
        self.tip.count(&extent);
        if self.tip.tree.size() > self.tip.head.checkpoint.size {
            self.tip.head = SignedCheckpoint { checkpoint: self.tip.tree.checkpoint(), signature };
        }
        self.extents.push(extent);
    }
}

impl Tip {
    /// Its checkpoint.
    pub fn head(&self) -> SignedCheckpoint {
        self.head
    }

    /// The tree that the next batch extends.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Adds a batch to the lengths.
    pub(crate) fn count(&mut self, extent: &Extent) {
        self.total_bytes += extent.place.records_bytes();
        self.stored_bytes += u64::from(extent.place.both_frames_bytes) + INDEXED_BATCH_BYTES;
    }

    /// Whether the tree reaches the newest batch that the log is known to have had.
    pub(crate) fn is_whole(&self) -> bool {
        !self.severed && self.tree.size() == self.head.checkpoint.size
    }
}
