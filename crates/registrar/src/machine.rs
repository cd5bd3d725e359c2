//! Raft's state machine: the registry's rows. They are synced before a change is answered, so they are their own
//! snapshot, and reading them needs no Raft.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, WriteTransaction};
use tokio::sync::watch;
use vinelog_registry::{Command, Id, Refusal, Roster, View};
use vinelog_tables::Tables;

use crate::Hearsay;
use crate::snapshot::{OneRegistry, unreadable};
use crate::types::{Entry, INCOMING, LogId, ROWS, Types, blocking, mark, set_mark};

pub(crate) const APPLIED: &str = "applied";
pub(crate) const MEMBERSHIP: &str = "membership";

/// The rows at one moment.
pub(crate) type Frozen = ReadOnlyTable<&'static [u8], &'static [u8]>;

#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) tables: Arc<Tables>,
    pub(crate) network: Id,
    pub(crate) registry: Id,
    pub(crate) hearsay: Arc<Hearsay>,
    /// The voters as far as is applied. It is marked as changed whenever anything is.
    pub(crate) voters: watch::Sender<Vec<BTreeSet<u64>>>,
}

impl Machine {
    /// Reads this registry alone. This blocks.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let table = self.rows()?;
        read(&View::new(&OneRegistry { registry: self.registry, table: &table }, self.network))
    }

    pub(crate) fn rows(&self) -> Result<Frozen, Refusal> {
        self.tables.read(|transaction| Ok(transaction.open_table(ROWS)?)).map_err(unreadable)
    }

    /// Passes on what the file now says of the voters and the roster. This blocks.
    pub(crate) fn publish(&self) {
        let applied = self.tables.read(|transaction| mark::<StoredMembershipOf<Types>>(transaction, MEMBERSHIP));
        if let Ok(Some(applied)) = applied {
            self.voters.send_replace(applied.membership().get_joint_config().clone());
        }
        if self.registry == self.network {
            self.read(Roster::read).into_iter().for_each(|roster| self.hearsay.hear(roster));
        }
    }

    fn apply_all(
        &self,
        transaction: &WriteTransaction,
        entries: &[Entry],
    ) -> Result<Vec<Result<(), Refusal>>, redb::Error> {
        let mut outcomes = Vec::new();
        for Entry { log_id, payload } in entries {
            outcomes.push(match payload {
                EntryPayload::Blank => Ok(()),
                EntryPayload::Normal(proposal) => self.apply_one(transaction, &proposal.0)?,
                EntryPayload::Membership(membership) => Ok(set_mark(
                    transaction,
                    MEMBERSHIP,
                    &StoredMembershipOf::<Types>::new(Some(*log_id), membership.clone()),
                )?),
            });
        }
        entries.last().map_or(Ok(()), |last| set_mark(transaction, APPLIED, &last.log_id))?;
        Ok(outcomes)
    }

    fn apply_one(&self, transaction: &WriteTransaction, command: &Command) -> Result<Result<(), Refusal>, redb::Error> {
        let mut table = transaction.open_table(ROWS)?;
        let rows = OneRegistry { registry: self.registry, table: &table };
        let writes = match vinelog_registry::apply(&View::new(&rows, self.network), self.registry, command) {
            // This copy cannot tell what the others decide, and must not go on.
            Err(Refusal::Unknown(cause)) => return Err(io::Error::other(cause).into()),
            Err(refusal) => return Ok(Err(refusal)),
            Ok(writes) => writes,
        };
        for (key, value) in writes {
            match value {
                Some(value) => drop(table.insert(&key[..], &value[..])?),
                None => drop(table.remove(&key[..])?),
            }
        }
        Ok(Ok(()))
    }

    async fn freeze(&self) -> io::Result<SnapshotOf<Types, Frozen>> {
        let tables = self.tables.clone();
        let freeze = |transaction: &ReadTransaction| {
            let (last_log_id, last_membership) =
                (mark(transaction, APPLIED)?, mark(transaction, MEMBERSHIP)?.unwrap_or_default());
            Ok(SnapshotOf::<Types, _> {
                meta: SnapshotMetaOf::<Types> { last_log_id, last_membership },
                snapshot: transaction.open_table(ROWS)?,
            })
        };
        blocking(move || tables.read(freeze)).await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Frozen;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.freeze().await.map(|frozen| (frozen.meta.last_log_id, frozen.meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<Entry>, Vec<_>) = entries.try_collect().await?;
        let machine = self.clone();
        let outcomes = blocking(move || {
            let outcomes = machine.tables.write(|transaction| machine.apply_all(transaction, &entries));
            // A commit that failed may have taken effect too.
            machine.publish();
            for entry in &entries {
                if let EntryPayload::Normal(proposal) = &entry.payload {
                    proposal.0.change().iter().for_each(|change| (machine.hearsay.on_change)(Some(change)));
                }
            }
            outcomes
        });
        for (responder, outcome) in responders.into_iter().zip(outcomes.await?) {
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Frozen) -> io::Result<()> {
        let (machine, meta) = (self.clone(), meta.clone());
        let install = move |transaction: &WriteTransaction| {
            transaction.delete_table(INCOMING)?;
            transaction.delete_table(ROWS)?;
            let mut table = transaction.open_table(ROWS)?;
            for row in snapshot.iter()? {
                let (key, value) = row?;
                table.insert(key.value(), value.value())?;
            }
            meta.last_log_id.iter().try_for_each(|applied| set_mark(transaction, APPLIED, applied))?;
            set_mark(transaction, MEMBERSHIP, &meta.last_membership)
        };
        blocking(move || {
            let installed = machine.tables.write(install);
            machine.publish();
            (machine.hearsay.on_change)(None);
            installed
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Frozen>>> {
        Ok(Some(self.freeze().await?).filter(|frozen| frozen.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Frozen;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Frozen>> {
        self.freeze().await
    }
}
