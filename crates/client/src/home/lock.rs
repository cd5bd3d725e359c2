//! A lock on a file of the home.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use super::make_parent;
use crate::{Error, Result};

/// It ends when it is dropped. Closing the file would not be enough, since the child of a fork has it open too.
pub(super) struct Lock {
    file: File,
    process: u32,
}

impl Lock {
    /// `None` if another has it.
    pub(super) fn try_take(path: &Path) -> Result<Option<Self>> {
        make_parent(path)?;
        let file = vinelog_disk::open_private(path).map_err(Error::at(path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, process: std::process::id() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::at(path)(error)),
        }
    }

    /// This blocks.
    pub(super) fn wait_for(file: File) -> io::Result<Self> {
        file.lock().map(|()| Self { file, process: std::process::id() })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = self.file.unlock();
        }
    }
}
