//! What a home keeps about the registry: the entry that each name stood for, each user's first device, and a folder for
//! each log.

use std::path::{Path, PathBuf};
use std::{fs, io};

use borsh::BorshDeserialize;
use serde::{Deserialize, Serialize};
use vinelog_core::{FORMAT_VERSION, Invalid, LogId, MAIN_REGISTRY, Name, PublicKey, SignedCheckpoint, encode, sha256};
use vinelog_registry::rows::{Entry, Epoch};
use vinelog_registry::{Id, Ref};

use super::{Cell, file_name, if_present, make_parent, read_if_present};
use crate::{Error, Home, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct Pin {
    pub(crate) name: String,
    pub(crate) at: Ref,
    /// For a log.
    pub(crate) owner: Option<Id>,
}

impl Home {
    /// What `name` stood for when this home last used it.
    pub(crate) fn pinned(&self, name: &Name) -> Result<Option<Pin>> {
        self.read(pin_path(name))
    }

    pub(crate) fn pins(&self) -> Result<Vec<Pin>> {
        self.list("names")?
            .into_iter()
            .filter_map(|file| self.read(Path::new("names").join(file)).transpose())
            .collect()
    }

    /// Pins an entry's name unless that has a pin, and keeps what is needed to write a log offline.
    pub(crate) fn remember(&self, entry: &Entry) -> Result<()> {
        if let Some(log) = &entry.log {
            let (id, content) = (entry.at.id.into(), encode(&(FORMAT_VERSION, entry)));
            let (path, content) = (self.log_folder(&id).join("entry"), [&content[..], &sha256(&content)].concat());
            if read_if_present(&path)?.as_ref() != Some(&content) {
                make_parent(&path)?;
                // Taking the room now lets the log be read on a full disk later.
                self.seen(&id).update(|seen| seen.or(Some(log.descriptor.empty_checkpoint())))?;
                self.epoch(&id).update(|epoch| epoch.or(Some(None)))?;
                vinelog_disk::write_replacing(&path, &content).map_err(Error::at(&path))?;
            }
        }
        let name = Name::parse(&entry.name, MAIN_REGISTRY).map_err(Error::bad_input)?;
        if self.pinned(&name)?.is_none() {
            let owner = entry.log.as_ref().map(|log| log.owner.id);
            self.write(pin_path(&name), &Pin { name: entry.name.clone(), at: entry.at, owner })?;
        }
        Ok(())
    }

    /// Drops the pin of `name` if it is to `at`.
    pub(crate) fn unpin(&self, name: &Name, at: &Ref) -> Result<()> {
        let path = self.0.join(pin_path(name));
        if self.pinned(name)?.is_some_and(|pin| pin.at == *at) {
            if_present(fs::remove_file(&path), &path)?;
        }
        Ok(())
    }

    /// Drops all that is kept about a log that no longer exists, its journal included.
    pub(crate) fn forget(&self, name: &Name, at: &Ref) -> Result<()> {
        self.unpin(name, at)?;
        let path = self.log_folder(&at.id.into());
        if_present(fs::remove_dir_all(&path), &path).map(drop)
    }

    /// The log with this id, as it was last proved.
    pub(crate) fn known_log(&self, id: &LogId) -> Result<Option<Entry>> {
        let path = self.log_folder(id).join("entry");
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        // A damaged copy is as good as none: the server has another.
        let whole = bytes.split_last_chunk().filter(|(content, hash)| sha256(content) == **hash);
        match whole.and_then(|(content, _)| content.split_first()) {
            Some((&version, _)) if version > FORMAT_VERSION => {
                Err(Error::at(&path)(io::Error::other(Invalid::Newer { what: "the file", version: version.into() })))
            }
            content => Ok(content.and_then(|(_, entry)| Entry::try_from_slice(entry).ok())),
        }
    }

    /// Returns whether `first` is the first device that this home knows of a user, and remembers it if it knows none.
    /// An administrator knows a user's invite, and with a server's help could otherwise join in their place later.
    pub(crate) fn keep_first_device(&self, user: Id, first: PublicKey) -> Result<bool> {
        if let Some(me) = self.network()?.and_then(|network| network.me).filter(|me| me.at.id == user) {
            return Ok(me.first == first);
        }
        let path = self.first_device_path(user);
        let mut cell = Cell::new(path.clone());
        let mut known = cell.get()?;
        if known.is_none() {
            make_parent(&path)?;
            cell.update(|stored| {
                known = stored;
                stored.is_none().then_some(first)
            })?;
        }
        Ok(known.is_none_or(|known| known == first))
    }

    /// Forgets a user's first device.
    pub(crate) fn distrust_first_device(&self, user: Id) -> Result<()> {
        let path = self.first_device_path(user);
        if_present(fs::remove_file(&path), &path).map(drop)
    }

    /// The owner for whom this home has agreed to write the log of this name.
    pub(crate) fn writes_for(&self, name: &Name) -> Result<Option<Id>> {
        Cell::new(self.writes_path(name)).get()
    }

    /// This outlasts the log, so that nobody gets its later records by taking over its name.
    pub(crate) fn agree_to_write(&self, name: &Name, owner: Id) -> Result<()> {
        let path = self.writes_path(name);
        if self.writes_for(name)? == Some(owner) {
            Ok(())
        } else {
            make_parent(&path).and_then(|()| Cell::new(path).set(owner))
        }
    }

    /// For each registry, the last change by which this home ended a right.
    pub(crate) fn removals(&self) -> Result<Vec<(Id, Id)>> {
        let cells = self.list("removals")?.into_iter().map(|file| Cell::new(self.0.join("removals").join(file)));
        cells.filter_map(|cell| cell.get().transpose()).collect()
    }

    pub(crate) fn record_removal(&self, registry: Id, change: Id) -> Result<()> {
        let path = self.0.join("removals").join(registry.to_string());
        make_parent(&path).and_then(|()| Cell::new(path).set((registry, change)))
    }

    pub(crate) fn forget_removals(&self) -> Result<()> {
        let path = self.0.join("removals");
        if_present(fs::remove_dir_all(&path), &path).map(drop)
    }

    /// How many changes this home knows a registry to have had.
    pub(crate) fn position(&self, registry: Id) -> Result<u64> {
        Ok(Cell::new(self.position_path(registry)).get()?.unwrap_or(0))
    }

    /// `change` is given what was known.
    pub(crate) fn update_position(&self, registry: Id, change: impl FnOnce(u64) -> u64) -> Result<()> {
        let path = self.position_path(registry);
        make_parent(&path).and_then(|()| Cell::new(path).update(|known| Some(change(known.unwrap_or(0)))))
    }

    /// The logs that this home has a journal for.
    pub(crate) fn journaled_logs(&self) -> Result<Vec<LogId>> {
        let ids = self.list("logs")?.into_iter().filter_map(|name| name.parse().ok());
        Ok(ids.filter(|id| self.journal_folder(id).is_dir()).collect())
    }

    pub(crate) fn knows_logs(&self) -> Result<bool> {
        Ok(!self.list("logs")?.is_empty())
    }

    /// The newest checkpoint that this home has seen of a log.
    pub(crate) fn seen(&self, id: &LogId) -> Cell<SignedCheckpoint> {
        Cell::new(self.log_folder(id).join("seen"))
    }

    /// The newest epoch that it has seen.
    pub(crate) fn epoch(&self, id: &LogId) -> Cell<Option<Epoch>> {
        Cell::new(self.log_folder(id).join("epoch"))
    }

    /// The server's count of rights, and the epoch, when exactly the log's readers were last found to have its key.
    pub(crate) fn reconciled(&self, id: &LogId) -> Cell<(u64, Epoch)> {
        Cell::new(self.log_folder(id).join("reconciled"))
    }

    pub(crate) fn journal_folder(&self, id: &LogId) -> PathBuf {
        self.0.join(Self::journal_path(id))
    }

    pub(crate) fn log_folder(&self, id: &LogId) -> PathBuf {
        self.0.join(log_path(id))
    }

    fn first_device_path(&self, user: Id) -> PathBuf {
        self.0.join("people").join(user.to_string())
    }

    fn position_path(&self, registry: Id) -> PathBuf {
        self.0.join("positions").join(registry.to_string())
    }

    fn writes_path(&self, name: &Name) -> PathBuf {
        self.0.join("writes").join(file_name(name.folded()))
    }
}

pub(super) fn log_path(id: &LogId) -> String {
    format!("logs/{id}")
}

fn pin_path(name: &Name) -> PathBuf {
    Path::new("names").join(file_name(name.folded()))
}
