//! Puts redb on a [`File`], and opens it again after a failure.

mod backend;
mod fingerprint;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;
use redb::{Database, Durability, ReadTransaction, ReadableDatabase, WriteTransaction};
use vinelog_disk::File;

use crate::backend::Backend;

/// A database. redb refuses even reads once a write has failed, and a full disk must not stop reads.
pub struct Tables {
    file: Arc<dyn File>,
    cache_bytes: usize,
    database: RwLock<Option<Database>>,
}

impl Tables {
    /// Opens the database, and fails if any of it is damaged.
    pub fn open(file: Arc<dyn File>, cache_bytes: usize) -> Result<Self, redb::Error> {
        let mut backend = Backend::open(file.clone())?;
        // What cannot be read may be a free page, which redb's check does not need.
        let _ = backend.survey();
        let is_sound = backend.is_sound.clone();
        let database = open(backend, cache_bytes, !is_sound.load(Ordering::SeqCst))?;
        is_sound.store(true, Ordering::SeqCst);
        Ok(Self { database: RwLock::new(Some(database)), file, cache_bytes })
    }

    /// Reads from one snapshot. After a failure it opens the database again, and tries once more.
    pub fn read<T>(&self, read: impl Fn(&ReadTransaction) -> Result<T, redb::Error>) -> Result<T, redb::Error> {
        let attempt = || self.with(|database| read(&database.begin_read()?));
        attempt().or_else(|_| self.reopen().and_then(|()| attempt()))
    }

    /// Commits durably. After an error, the changes may or may not have been made.
    pub fn write<T>(&self, write: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>) -> Result<T, redb::Error> {
        self.commit(true, write)
    }

    /// Commits for readers to see. A crash or a failure may undo all such commits since the last durable one.
    pub fn write_unsynced<T>(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, redb::Error> {
        self.commit(false, write)
    }

    fn commit<T>(
        &self,
        is_durable: bool,
        write: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, redb::Error> {
        let result = self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_quick_repair(is_durable);
            transaction.set_durability(if is_durable { Durability::Immediate } else { Durability::None })?;
            let value = write(&transaction)?;
            transaction.commit()?;
            Ok(value)
        });
        result.inspect_err(|_| drop(self.reopen()))
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, redb::Error> {
        work(self.database.read().as_ref().ok_or(redb::Error::DatabaseClosed)?)
    }

    fn reopen(&self) -> Result<(), redb::Error> {
        let mut database = self.database.write();
        *database = None;
        *database = Some(open(Backend::open(self.file.clone())?, self.cache_bytes, false)?);
        Ok(())
    }
}

fn open(backend: Backend, cache_bytes: usize, check: bool) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(cache_bytes).set_check_integrity_on_open(check);
    Ok(builder.create_with_backend(backend)?)
}

/// An error as one of I/O. One that was that keeps its kind, so that a full disk can be told.
pub fn io_error(error: redb::Error) -> io::Error {
    if let redb::Error::Io(error) = error { error } else { io::Error::other(error) }
}

/// Whether an error is the disk's doing, so that the database itself may be sound.
pub fn is_disk_failure(error: &redb::Error) -> bool {
    let damage = [io::ErrorKind::InvalidData, io::ErrorKind::UnexpectedEof];
    matches!(error, redb::Error::Io(error) if !damage.contains(&error.kind()))
}
