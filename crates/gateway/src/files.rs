//! The small files and the locks that the gateway, the bridge and aggregates keep in the home.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use vinelog_client::{Error, Result};
use vinelog_core::versioned;

pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::File { path: path.to_owned(), error: error.into() }
}

/// Reads a small file of the home, if it is there.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            bytes.and_then(|bytes| versioned::decode(&bytes).map_err(io::Error::other)).map(Some).map_err(at(path))
        }
    }
}

/// Writes one, durably. This blocks.
pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    make_parent(path).and_then(|()| vinelog_disk::write_replacing(path, &versioned::encode(value))).map_err(at(path))
}

/// Opens a file that is there to be locked.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    make_parent(path).and_then(|()| vinelog_disk::open_private(path)).map_err(at(path))
}

/// Locks it for this process alone, or fails with `taken`.
pub(crate) fn lock_alone(path: &Path, taken: impl FnOnce() -> String) -> Result<File> {
    let file = lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Failed(taken())),
        Err(TryLockError::Error(error)) => Err(at(path)(error)),
    }
}

pub(crate) fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), vinelog_disk::create_private_folder)
}
