//! Noticing that a server which was restored from a backup has forgotten whom this home removed.

use vinelog_registry::{Change, Id, Kind, Op};

use crate::{Client, Error, Notice, Result, blocking};

impl Client {
    /// Remembers a change that ended a right, unless an earlier one is missing and has yet to be told of.
    pub(super) async fn note_removal(&self, change: &Change, id: Id) -> Result<()> {
        let ends_right = change.op.removes() && !matches!(change.op, Op::Delete(entry) if entry.kind == Kind::Log);
        if !ends_right || self.has_lost_removal().await? {
            return Ok(());
        }
        let (home, registry) = (self.home().clone(), change.registry());
        blocking(move || home.record_removal(registry, id)).await
    }

    /// Fails if the server lacks this home's last removal in any registry.
    pub(super) async fn check_removals(&self) -> Result<()> {
        if !self.has_lost_removal().await? {
            return Ok(());
        }
        Err(Error::Altered {
            log: "the registry".to_owned(),
            record: None,
            detail: "it was rolled back, and users, devices, members or shares that this home removed are back\n\
                     hint: remove them again, and then run `vinelog trust '*'`"
                .to_owned(),
        })
    }

    /// Accepts that removals were lost, and says so.
    pub(crate) async fn forget_removals(&self) -> Result<()> {
        if self.has_lost_removal().await? {
            self.notify(Notice::RemovalsLost);
            self.home().forget_removals()?;
        }
        Ok(())
    }

    async fn has_lost_removal(&self) -> Result<bool> {
        for removal in self.home().removals()? {
            match self.fetch_records(&[removal], false).await {
                Ok((records, _)) if !records.iter().any(|record| record.signed.id() == removal.1) => return Ok(true),
                // Whatever depends on a registry that cannot be read fails by itself.
                Ok(_) | Err(Error::TryLater(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}
