//! What an operator does with the folder of a server that is stopped: recovering and checking.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use vinelog_registry::Roster;
use vinelog_store::{Finding, Store};

use super::{Charter, DataDir, clock_mark};
use crate::{ServerError, Settings};

/// What a recovery did.
pub struct Recovered {
    /// The names of the servers that did not answer.
    pub lost: Vec<String>,
    /// Whether they are removed when this server starts. Otherwise `gv` still has a majority, and must be asked to.
    pub removes_lost: bool,
    /// The groups of the registries that now go on from this server's copy.
    pub taken_over: Vec<String>,
    /// Those of which another survivor has a newer copy, each with that server's name.
    pub newer_elsewhere: Vec<(String, String)>,
    /// Those that were only on the lost servers.
    pub stranded: Vec<String>,
}

/// What a check of a data folder found.
pub struct Audit {
    /// How many logs there are.
    pub logs: u64,
    /// How many records were verified.
    pub records: u64,
    /// What is wrong.
    pub faults: Vec<String>,
}

impl DataDir {
    /// Lets the stopped server in `path` go on without the servers that do not answer now, which it takes to be lost for
    /// good. The other survivors must be running.
    pub async fn recover(path: &Path) -> Result<Recovered, ServerError> {
        let (data, mut charter) = Self::lock_founded(path)?;
        let (registrar, _) = data.open_registrar(&charter, &Settings::default(), Arc::new(|_| {}))?;
        let (recovery, roster) = (registrar.recover().await.map_err(data.failed())?, registrar.roster());
        let leads_gv = roster.registry(&charter.network).is_some_and(|gv| recovery.taken_over.contains(&gv.name));
        if leads_gv {
            charter.lost.clone_from(&recovery.lost);
            data.save(&charter)?;
            // Its own copy of gv is the truth now, whatever it has heard of a later one.
            data.save_roster(&Roster { position: 0, ..Roster::clone(&roster) })?;
        }
        Ok(Recovered {
            lost: recovery.lost.iter().map(|server| roster.name_of(server)).collect(),
            removes_lost: recovery.lost.iter().all(|server| charter.lost.contains(server)),
            taken_over: recovery.taken_over,
            newer_elsewhere: recovery.newer_elsewhere,
            stranded: recovery.stranded,
        })
    }

    /// Checks all that is stored in the folder at `path`. Where only the index is at fault, it is rebuilt.
    pub fn check(path: &Path) -> Result<Audit, ServerError> {
        let (data, charter) = Self::lock_founded(path)?;
        let opened = data.open_registrar(&charter, &Settings::default(), Arc::new(|_| {}));
        let mut faults = opened.map_or_else(|error| vec![error.to_string()], |(all, _)| all.faults());
        let (mut store, at_start) = data.open_store()?;
        let mut audit = store.audit()?;
        if audit.blames_index() {
            tracing::warn!("rebuilding the index, which does not match the segments");
            drop(store);
            let (disk, sizes) = data.disk()?;
            store = Store::rebuild(disk, sizes)?.0;
            audit = store.audit()?;
        }
        let unseen: Vec<Finding> = at_start.into_iter().filter(|finding| !audit.findings.contains(finding)).collect();
        faults.extend(audit.findings.iter().chain(&unseen).map(ToString::to_string));
        let (values, of_values) = data.open_values(&store, &Settings::default())?;
        let (mail, mut of_mail) = data.open_mail(&Settings::default(), values.now(clock_mark(&store)))?;
        of_mail.extend(mail.audit().map_err(data.failed())?);
        faults.extend(of_values.into_iter().chain(BTreeSet::from_iter(of_mail)));
        Ok(Audit { logs: audit.logs, records: audit.records, faults })
    }

    fn lock_founded(path: &Path) -> Result<(Self, Charter), ServerError> {
        if !Self::is_founded(path) {
            return Err(ServerError::Empty(path.to_owned()));
        }
        let data = Self::lock(path)?;
        let charter = data.charter()?.ok_or_else(|| data.empty())?;
        Ok((data, charter))
    }
}
