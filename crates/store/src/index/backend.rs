//! Puts redb on the store's disk, and opens it again after a failure.

use std::fmt;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::{BackendError, Database, ReadTransaction, ReadableDatabase, StorageBackend, WriteTransaction};
use vinelog_disk::File;

const CACHE_BYTES: usize = 8 << 20;

/// redb refuses even reads once a write has failed, and a full disk must not stop reads.
pub(super) struct Reopening {
    file: Arc<dyn File>,
    database: RwLock<Option<Database>>,
}

struct Backend(Arc<dyn File>);

impl Reopening {
    /// Opens the database and checks all of its checksums.
    pub(super) fn open(file: Arc<dyn File>) -> Result<Self, redb::Error> {
        Ok(Self { database: RwLock::new(Some(open(&file, true)?)), file })
    }

    pub(super) fn read<T>(&self, read: impl Fn(&ReadTransaction) -> Result<T, redb::Error>) -> Result<T, redb::Error> {
        let attempt = || self.with(|database| read(&database.begin_read()?));
        attempt().or_else(|_| self.reopen().and_then(|()| attempt()))
    }

    /// Commits durably. After an error, the changes may or may not have been made.
    pub(super) fn write<T>(
        &self,
        write: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, redb::Error> {
        let result = self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_quick_repair(true);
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
        *database = Some(open(&self.file, false)?);
        Ok(())
    }
}

fn open(file: &Arc<dyn File>, check: bool) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(check);
    Ok(builder.create_with_backend(Backend(file.clone()))?)
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(offset, data)?)
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the index file")
    }
}

/// Whether an error is the disk's doing, so that the database itself may be sound.
pub(super) fn is_disk_failure(error: &redb::Error) -> bool {
    let damage = [io::ErrorKind::InvalidData, io::ErrorKind::UnexpectedEof];
    matches!(error, redb::Error::Io(error) if !damage.contains(&error.kind()))
}
