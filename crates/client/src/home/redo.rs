//! The redo files, through which a process syncs many journals at once.
//!
//! A process keeps its file locked. One that is not locked was left by a process that ended, perhaps in a power cut.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use vinelog_core::LogId;
use vinelog_disk::{FileName, Folder, Redo, Replayed};

use super::Home;
use super::lock::Lock;
use super::pins::log_path;

/// A redo file of this process.
pub(crate) struct HeldRedo {
    pub(crate) redo: Redo,
    pub(crate) made_at: Instant,
    folder: Folder,
    home: Folder,
    _lock: File,
}

impl Home {
    /// The folder of a log's journal, from the home's, as a redo file names it.
    pub(crate) fn journal_path(id: &LogId) -> String {
        log_path(id) + "/journal/"
    }

    pub(crate) fn create_redo(&self) -> io::Result<HeldRedo> {
        let folder = Folder::create(self.redo_folder())?;
        let _gate = self.pass_gate()?;
        let redo = Redo::create(&folder)?;
        let lock = File::open(self.redo_folder().join(redo.name().to_string()))?;
        lock.lock()?;
        Ok(HeldRedo { redo, made_at: Instant::now(), folder, home: Folder::create(&self.0)?, _lock: lock })
    }

    /// Completes the journals from the redo files that were left behind. This must succeed before that of `log` is read.
    pub(crate) fn replay_redos(&self, log: &LogId) -> io::Result<()> {
        if !self.redo_folder().try_exists()? {
            return Ok(());
        }
        let (folder, _gate) = (Folder::create(self.redo_folder())?, self.pass_gate()?);
        FileName::remove_drafts(&folder)?;
        for name in FileName::list(&folder, Redo::KIND)? {
            let Replayed { failed, is_damaged } = match self.replay_if_left(&folder, name) {
                // Its process has just retired it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                replayed => replayed?,
            };
            if let Some((_, error)) = failed.into_iter().find(|(path, _)| path.starts_with(&Self::journal_path(log))) {
                return Err(error);
            }
            if is_damaged {
                return Err(io::Error::other(
                    "a redo file was damaged, so the last records before a power cut may be lost, of any log\nhint: try again",
                ));
            }
        }
        Ok(())
    }

    fn replay_if_left(&self, folder: &Folder, name: FileName) -> io::Result<Replayed> {
        let file = File::open(self.redo_folder().join(name.to_string()))?;
        match file.try_lock() {
            Ok(()) => Redo::replay(folder, name, &Folder::create(&self.0)?),
            Err(TryLockError::WouldBlock) => Ok(Replayed::default()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Held while a file is made or replayed, since its own lock does not then tell whether it is in use.
    fn pass_gate(&self) -> io::Result<Lock> {
        Lock::wait_for(File::open(self.redo_folder())?)
    }

    fn redo_folder(&self) -> PathBuf {
        self.0.join("redo")
    }
}

impl HeldRedo {
    /// If this fails, the file is replayed when a journal is next opened.
    pub(crate) fn retire(self) {
        let _ = Redo::replay(&self.folder, self.redo.name(), &self.home);
    }
}
