//! Named cursors: for each log, the leaf index at which a reader goes on.

use std::path::{Path, PathBuf};

use vinelog_core::limits::MAX_NAME_BYTES;
use vinelog_core::{LogId, Pattern};

use super::lock::Lock;
use super::{Cell, file_name};
use crate::{Error, Home, Result};

/// A cursor as one reader holds it. Its methods block.
pub(crate) struct Cursor {
    folder: PathBuf,
    /// Exists once the cursor has a place in every log that its pattern matched at the start.
    started: PathBuf,
    _lock: Lock,
}

impl Home {
    /// Takes the cursor `name` for reading one log.
    pub(crate) fn log_cursor(&self, name: &str, log: &LogId) -> Result<Cursor> {
        self.cursor(name, &log.to_string())
    }

    /// Takes the cursor `name` for reading a pattern.
    pub(crate) fn pattern_cursor(&self, name: &str, pattern: &Pattern) -> Result<Cursor> {
        self.cursor(name, &file_name(pattern.folded()))
    }

    /// Moves every cursor that is past `size` in a log back to it. Returns whether the log has any cursor.
    pub(crate) fn rewind_cursors(&self, log: &LogId, size: u64) -> Result<bool> {
        let mut has_any = false;
        for cursor in self.list("cursors")? {
            let mut place = place(&self.0.join("cursors").join(cursor), log);
            let Some(next) = place.get()? else { continue };
            has_any = true;
            place.set(next.min(size))?;
        }
        Ok(has_any)
    }

    fn cursor(&self, name: &str, source: &str) -> Result<Cursor> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Error::bad_input("a cursor's name has from 1 to 255 bytes"));
        }
        let folder = self.0.join("cursors").join(file_name(name));
        let lock = Lock::try_take(&folder.join(format!("{source}.lock")))?.ok_or_else(|| {
            Error::Failed(format!(
                "another reader is using the cursor {name:?}\nhint: give each reader a cursor of its own"
            ))
        })?;
        Ok(Cursor { started: folder.join(format!("{source}.started")), folder, _lock: lock })
    }
}

impl Cursor {
    pub(crate) fn get(&self, log: &LogId) -> Result<Option<u64>> {
        place(&self.folder, log).get()
    }

    pub(crate) fn set(&self, log: &LogId, next: u64) -> Result<()> {
        place(&self.folder, log).set(next)
    }

    pub(crate) fn has_started(&self) -> Result<bool> {
        Ok(Cell::<()>::new(self.started.clone()).get()?.is_some())
    }

    pub(crate) fn mark_started(&self) -> Result<()> {
        Cell::new(self.started.clone()).set(())
    }
}

fn place(folder: &Path, log: &LogId) -> Cell<u64> {
    Cell::new(folder.join(log.to_string()))
}
