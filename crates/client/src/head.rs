//! Accepting a server's head: the writer must have signed it, and it must extend all that this home has seen.
//!
//! What was seen is noted before each request. Only that is held against the server, since other tasks and processes
//! may see a newer head while the answer is on its way.

use bytes::Bytes;
use tonic::{Response, Status};
use vinelog_core::{Retention, SignedCheckpoint, VerifiedCheckpoint, tree};
use vinelog_proto::split_hashes;
use vinelog_proto::v1::{self, Reason};

use crate::home::Cell;
use crate::link::{ANSWER_TIMEOUT, Channel};
use crate::route::Whom;
use crate::{Error, Log, Notice, Result};

/// A head that was accepted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub(crate) checkpoint: VerifiedCheckpoint,
    /// The oldest leaf index that is kept.
    pub(crate) first: u64,
    /// The server had later records, which damage has cut off.
    pub(crate) severed: bool,
    /// The home had already seen a later one, so accepting this took a request.
    pub(crate) is_overtaken: bool,
}

/// How a checkpoint stands to an older one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Lineage {
    Extends,
    Diverges,
    /// What would tell was trimmed.
    Unprovable,
}

impl Head {
    pub(crate) fn size(&self) -> u64 {
        self.checkpoint.size
    }
}

impl Cell<SignedCheckpoint> {
    /// Remembers `new` if it is known to extend what was seen, and otherwise returns that.
    pub(crate) fn advance(
        &mut self,
        extends: impl FnOnce(&SignedCheckpoint) -> bool,
        new: SignedCheckpoint,
    ) -> Result<Option<SignedCheckpoint>> {
        let mut other = None;
        self.update(|seen| {
            other = seen.filter(|seen| seen.checkpoint.size > 0 && !extends(seen));
            other.is_none().then_some(new)
        })?;
        Ok(other)
    }
}

impl Log {
    /// The newest checkpoint that this home has seen.
    pub(crate) fn seen(&self) -> Result<SignedCheckpoint> {
        Ok(self.home().seen(&self.id()).get()?.unwrap_or_else(|| self.verified().descriptor().empty_checkpoint()))
    }

    /// The server's head, and its unverified account of the tree behind it.
    pub(crate) async fn head(&self) -> Result<(Head, Bytes)> {
        let known = &self.seen()?;
        let accept = |reply: v1::HeadReply| async move { Ok((self.accept(known, reply.head).await?, reply.tree)) };
        self.ask_checked(|channel| self.ask_head(channel, known.checkpoint.size), accept).await
    }

    /// The same, whatever this home has seen.
    pub(crate) async fn any_head(&self) -> Result<(Head, Bytes)> {
        let none = &self.verified().descriptor().empty_checkpoint();
        let check = |reply: v1::HeadReply| async move { Ok((self.check_head(none, reply.head)?, reply.tree)) };
        self.ask_checked(|channel| self.ask_head(channel, 0), check).await
    }

    /// Checks a head that came with a proof from `known`, and remembers it.
    pub(crate) async fn accept(&self, known: &SignedCheckpoint, head: Option<v1::Head>) -> Result<Head> {
        let mut head = self.check_head(known, head)?;
        if head.checkpoint.signed() != *known {
            head.is_overtaken = self.see(*known, head.checkpoint.signed()).await?;
        }
        Ok(head)
    }

    /// Fails unless the server's `new` extends `old`, which was seen before the server gave `new`.
    pub(crate) async fn check_extends(&self, old: &SignedCheckpoint, new: &SignedCheckpoint) -> Result<()> {
        self.check_size(old, new)?;
        if self.lineage(old, new).await? == Lineage::Diverges { Err(self.forked(old, new)) } else { Ok(()) }
    }

    /// How `new` stands to `old`, which is no larger.
    pub(crate) async fn lineage(&self, old: &SignedCheckpoint, new: &SignedCheckpoint) -> Result<Lineage> {
        let (old_size, new_size) = (old.checkpoint.size, new.checkpoint.size);
        if old_size == 0 || old_size == new_size {
            return self.judge(old, new, &v1::Consistency::default());
        }
        let ask = |channel: Channel| async move {
            channel.logs().get_consistency(v1::ConsistencyRequest { log: self.wire_id(), old_size, new_size }).await
        };
        // One good proof settles it, so a replica that has none is not the last word.
        let (mut tour, mut verdict) = (self.client().tour(Whom::Log(self)), None);
        let failure = loop {
            let channel = match tour.next().await {
                Ok(channel) => channel,
                Err(failure) => break failure,
            };
            match self.link().wait(&channel, ANSWER_TIMEOUT, ask(channel.clone())).await {
                Ok(consistency) => match self.judge(old, new, consistency.get_ref()) {
                    Ok(Lineage::Extends) => return Ok(Lineage::Extends),
                    other => verdict = Some(other),
                },
                Err(failure) => {
                    if let Err(failure) = tour.note(failure) {
                        break failure;
                    }
                }
            }
        };
        match verdict {
            Some(verdict) => verdict,
            None if failure.reason() == Some(Reason::Conflict) => {
                self.check_size(new, &self.any_head().await?.0.checkpoint.signed())?;
                Err(self.altered("the server will not prove its checkpoint"))
            }
            None => Err(self.failed(failure).await),
        }
    }

    async fn ask_head(&self, channel: Channel, known_size: u64) -> Result<Response<v1::HeadReply>, Status> {
        channel.logs().get_head(v1::HeadRequest { log: self.wire_id(), known_size }).await
    }

    fn check_head(&self, known: &SignedCheckpoint, head: Option<v1::Head>) -> Result<Head> {
        let v1::Head { checkpoint, consistency, first, severed } = head.unwrap_or_default();
        let checkpoint = checkpoint.unwrap_or_default().parse();
        let checkpoint = checkpoint.and_then(|signed| signed.verify(&self.id(), &self.metadata().writer));
        let checkpoint = checkpoint.map_err(|invalid| self.altered(invalid))?;
        self.check_size(known, &checkpoint.signed())?;
        if first > checkpoint.size || (first > 0 && self.metadata().keep == Retention::All) {
            return Err(self.altered_at(0, "the server has dropped records that it must keep"));
        }
        match self.judge(known, &checkpoint.signed(), &consistency.unwrap_or_default())? {
            Lineage::Extends => {}
            Lineage::Unprovable if first > known.checkpoint.size => {
                self.client().notify(Notice::Unprovable { log: self.name().to_string(), seen: known.checkpoint.size });
            }
            _ => return Err(self.forked(known, &checkpoint.signed())),
        }
        Ok(Head { checkpoint, first, severed, is_overtaken: false })
    }

    fn check_size(&self, seen: &SignedCheckpoint, served: &SignedCheckpoint) -> Result<()> {
        let (seen, served) = (seen.checkpoint.size, served.checkpoint.size);
        if served < seen { Err(Error::RolledBack { log: self.name().to_string(), seen, served }) } else { Ok(()) }
    }

    fn judge(&self, old: &SignedCheckpoint, new: &SignedCheckpoint, evidence: &v1::Consistency) -> Result<Lineage> {
        let (old, new) = (&old.checkpoint, &new.checkpoint);
        let extends = if old.size == 0 || old.size == new.size {
            old.size == 0 || old == new
        } else if evidence.trimmed && self.metadata().keep != Retention::All {
            return Ok(Lineage::Unprovable);
        } else {
            let proof = split_hashes(&evidence.proof).map_err(|invalid| self.altered(invalid))?;
            tree::check_consistency(proof, (old.size, &old.root), (new.size, &new.root)).is_ok()
        };
        Ok(if extends { Lineage::Extends } else { Lineage::Diverges })
    }

    /// Remembers `new`, which extends `base`. If the home has seen another checkpoint meanwhile, the two must agree.
    /// Returns whether that was a later one.
    async fn see(&self, mut base: SignedCheckpoint, new: SignedCheckpoint) -> Result<bool> {
        loop {
            let Some(other) =
                self.home().seen(&self.id()).advance(|seen| *seen == base, new)?.filter(|other| *other != new)
            else {
                return Ok(false);
            };
            if other.checkpoint.size > new.checkpoint.size {
                let diverges = self.lineage(&new, &other).await? == Lineage::Diverges;
                return if diverges { Err(self.forked(&other, &new)) } else { Ok(true) };
            }
            self.check_extends(&other, &new).await?;
            base = other;
        }
    }

    fn forked(&self, seen: &SignedCheckpoint, served: &SignedCheckpoint) -> Error {
        Error::Forked { log: self.name().to_string(), seen: Box::new(*seen), served: Box::new(*served) }
    }
}
