//! What a home keeps about logs: the id that each name stood for, and a folder for each log.

use std::path::{Path, PathBuf};
use std::{fs, io};

use borsh::BorshDeserialize;
use serde::{Deserialize, Serialize};
use vinelog_core::{Descriptor, FORMAT_VERSION, Invalid, LogId, Name, SignedCheckpoint, VerifiedLog, encode};

use super::{Cell, file_name, if_present, make_parent, read_if_present};
use crate::{Error, Home, Result};

#[derive(Serialize, Deserialize)]
struct Pin {
    name: String,
    #[serde(with = "hex")]
    id: [u8; 32],
}

impl Home {
    /// The id that `name` stood for when this home last used it.
    pub(crate) fn pinned(&self, name: &Name) -> Result<Option<LogId>> {
        Ok(self.read(pin_path(name))?.map(|Pin { id, .. }| LogId(id)))
    }

    /// Every pinned name and its id.
    pub(crate) fn pins(&self) -> Result<Vec<(String, LogId)>> {
        let pins =
            self.list("names")?.into_iter().filter_map(|file| self.read(Path::new("names").join(file)).transpose());
        pins.map(|pin| pin.map(|Pin { name, id }| (name, LogId(id)))).collect()
    }

    /// Keeps what is needed to write `log` offline, and pins its name unless that has a pin.
    pub(crate) fn remember(&self, log: &VerifiedLog) -> Result<()> {
        let path = self.log_folder(&log.id()).join("descriptor");
        let content = encode(&(FORMAT_VERSION, log.descriptor()));
        if read_if_present(&path)?.as_ref() != Some(&content) {
            make_parent(&path)?;
            // Taking the room now lets the log be read on a full disk later.
            self.seen(&log.id()).update(|seen| seen.or(Some(log.descriptor().empty_checkpoint())))?;
            vinelog_disk::write_replacing(&path, &content).map_err(Error::at(&path))?;
        }
        if self.pinned(log.name())?.is_none() {
            self.write(pin_path(log.name()), &Pin { name: log.name().to_string(), id: log.id().0 })?;
        }
        Ok(())
    }

    /// Drops the pin of `name` if it is to `id`.
    pub(crate) fn unpin(&self, name: &Name, id: &LogId) -> Result<()> {
        let path = self.0.join(pin_path(name));
        if self.pinned(name)? == Some(*id) {
            if_present(fs::remove_file(&path), &path)?;
        }
        Ok(())
    }

    /// Drops all that is kept about a log that no longer exists, its journal included.
    pub(crate) fn forget(&self, log: &VerifiedLog) -> Result<()> {
        self.unpin(log.name(), &log.id())?;
        let path = self.log_folder(&log.id());
        if_present(fs::remove_dir_all(&path), &path).map(drop)
    }

    /// The log with this id, as it was last served.
    pub(crate) fn known_log(&self, id: &LogId) -> Result<Option<VerifiedLog>> {
        let path = self.log_folder(id).join("descriptor");
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        let log = match bytes.split_first() {
            Some((&version, _)) if version > FORMAT_VERSION => {
                let newer = Invalid::Newer { what: "the file", version: version.into() };
                return Err(Error::at(&path)(io::Error::other(newer)));
            }
            content => content.and_then(|(_, rest)| Descriptor::try_from_slice(rest).ok()?.verify().ok()),
        };
        // A damaged copy is as good as none: the server has another.
        Ok(log.filter(|log| log.id() == *id))
    }

    /// The logs that this home has a journal for.
    pub(crate) fn journaled_logs(&self) -> Result<Vec<LogId>> {
        let ids = self.list("logs")?.into_iter().filter_map(|name| name.parse().ok());
        Ok(ids.filter(|id| self.journal_folder(id).is_dir()).collect())
    }

    /// The newest checkpoint that this home has seen of a log.
    pub(crate) fn seen(&self, id: &LogId) -> Cell<SignedCheckpoint> {
        Cell::new(self.log_folder(id).join("seen"))
    }

    pub(crate) fn journal_folder(&self, id: &LogId) -> PathBuf {
        self.log_folder(id).join("journal")
    }

    pub(crate) fn log_folder(&self, id: &LogId) -> PathBuf {
        self.0.join("logs").join(id.to_string())
    }
}

fn pin_path(name: &Name) -> PathBuf {
    Path::new("names").join(file_name(name.folded()))
}
