//! Noticing that a server which was restored from a backup has forgotten whom this home removed.

use vinelog_core::encode;
use vinelog_proto::v1;
use vinelog_registry::{Change, Id, Kind, Op, Role};

use super::proofs::parse_records;
use crate::link::Channel;
use crate::route::Whom;
use crate::{Client, Error, Notice, Result, blocking};

impl Client {
    /// Remembers a change that ended a right, unless an earlier one is missing and has yet to be told of.
    pub(super) async fn note_removal(&self, change: &Change, id: Id) -> Result<()> {
        let ends_right = change.op.removes() && !matches!(change.op, Op::Delete(entry) if entry.kind == Kind::Log);
        // What a server holds is no right of a user.
        let is_of_servers = change.registry() == change.network
            && matches!(change.op, Op::Dismiss(_) | Op::Remove { role: Role::Member, .. });
        if !ends_right || is_of_servers || self.has_lost_removal().await.unwrap_or(false) {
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
            let request = v1::ProveRequest { changes: encode(&vec![removal]).into(), with_cited: false };
            let fetch = |channel: Channel| {
                let request = request.clone();
                async move { channel.registry().prove(request).await }
            };
            match self.call(Whom::Registry(removal.0), fetch).await.map_err(Error::from) {
                Ok((_, reply)) if parse_records(&reply)?.iter().any(|record| record.signed.id() == removal.1) => {}
                Ok((_, reply)) if reply.is_stale => {
                    return Err(Error::Overtaken(
                        "the registry's copies that answer lack a removal that this home made".to_owned(),
                    ));
                }
                Ok(_) => return Ok(true),
                // Whatever depends on a registry that cannot be read fails by itself.
                Err(Error::TryLater(_) | Error::Unreachable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}
