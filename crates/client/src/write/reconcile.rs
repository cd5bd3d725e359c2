//! Comparing a journal with the server's head, which a writer does before it signs anything on a connection.

use borsh::BorshDeserialize;
use vinelog_core::SignedCheckpoint;
use vinelog_core::tree::{Times, Tree};

use super::lease::Lease;
use crate::head::{Head, Lineage};
use crate::journal::State;
use crate::{Error, Log, Notice, Result};

/// Where the server stands.
pub(super) struct Standing {
    pub(super) head: Head,
    /// The size up to which the server has the journal's own batches.
    pub(super) own_size: u64,
    /// The tree behind the head, as the server gives it.
    tree: bytes::Bytes,
}

impl Standing {
    /// Asks the server, and fails if it has lost anything that it acknowledged.
    pub(super) async fn ask(log: &Log, state: &State) -> Result<Self> {
        let (head, tree) = log.head().await?;
        if let Some(acknowledged) = &state.acknowledged {
            log.check_extends(acknowledged, &head.checkpoint.signed()).await?;
        }
        Ok(Self { own_size: own_size(log, state, &head.checkpoint.signed()).await?, head, tree })
    }

    /// Whether the server has records that the journal did not sign.
    pub(super) fn is_foreign(&self) -> bool {
        self.head.size() != self.own_size
    }

    /// Makes the journal go on from the head. What waits there is set aside, or else is signed anew.
    pub(super) async fn adopt(&self, log: &Log, lease: &mut Lease, set_aside: bool) -> Result<()> {
        let (head, tree) = (self.head.checkpoint.signed(), self.verified_tree(log).await?);
        lease.work(move |journal| journal.rewrite(|state| state.restart(tree, head, set_aside))).await
    }

    async fn verified_tree(&self, log: &Log) -> Result<Tree> {
        let wrong = || log.altered("the server's tree is not the one that the writer signed");
        let tree = Tree::try_from_slice(&self.tree).ok().filter(|tree| tree.matches(&self.head.checkpoint));
        let tree = tree.ok_or_else(wrong)?;
        let Times::Ordered { last_ns } = tree.times else { return Ok(tree) };
        let Some(last) = tree.size().checked_sub(1) else { return Ok(Tree::default()) };
        match log.fetch(last).await {
            Ok(chunk) if chunk.leaves.iter().any(|leaf| leaf.time_ns() != last_ns) => Err(wrong()),
            // The order of later records with respect to a trimmed one matters to no reader.
            Ok(_) | Err(Error::Trimmed { .. }) => Ok(tree),
            Err(error) => Err(error),
        }
    }
}

/// Accepts whatever the server has of `log`.
pub(crate) async fn trust(log: &Log) -> Result<()> {
    let mut lease = if log.is_written_here() { Some(Lease::new(log).await?) } else { None };
    if let Some(lease) = &mut lease {
        lease.hold().await?;
    }
    let (head, tree) = log.any_head().await?;
    let (checkpoint, trusting) = (head.checkpoint.signed(), log.clone());
    let has_cursors = crate::blocking(move || {
        trusting.home().seen(&trusting.id()).set(checkpoint)?;
        trusting.home().epoch(&trusting.id()).set(None)?;
        trusting.home().rewind_cursors(&trusting.id(), head.size())
    })
    .await?;
    if has_cursors {
        log.client().notify(Notice::CursorsInDoubt { log: log.name().to_string() });
    }
    let Some(lease) = &mut lease else { return Ok(()) };
    let state = lease.journal().state();
    let acknowledged = state.acknowledged.unwrap_or_else(|| log.verified().descriptor().empty_checkpoint());
    // Batches that the server lacks may be under a key that it has lost too, so they are signed anew.
    let is_behind =
        head.size() < acknowledged.checkpoint.size || (checkpoint == acknowledged && !state.signed.is_empty());
    if is_behind || log.lineage(&acknowledged, &checkpoint).await? == Lineage::Diverges {
        // A server that is behind cannot have the records that wait.
        Standing { head, own_size: 0, tree }.adopt(log, lease, !is_behind).await?;
    }
    Ok(())
}

async fn own_size(log: &Log, state: &State, head: &SignedCheckpoint) -> Result<u64> {
    for batch in state.signed.iter().rev().filter(|batch| batch.checkpoint.checkpoint.size <= head.checkpoint.size) {
        if log.lineage(&batch.checkpoint, head).await? == Lineage::Extends {
            return Ok(batch.checkpoint.checkpoint.size);
        }
    }
    Ok(state.acknowledged.map_or(0, |signed| signed.checkpoint.size))
}
