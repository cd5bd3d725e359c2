//! Files that survive power cuts, for the server's segments and the writer's journal.
//!
//! What we assume of a disk: a sync that succeeds makes all earlier writes to that file durable, and syncing a folder
//! does the same for its names. Until then a power cut may lose, tear, zero or reorder them, but it leaves the bytes
//! around them alone. After a sync that fails, nothing unsynced is trusted.

mod append;
mod folder;
mod frame;
mod name;
mod redo;
mod scan;

use std::io;
use std::sync::Arc;

pub use append::{Appender, QUICK_BYTES};
pub use folder::{
    Folder, create_private_folder, ignore_access_times, open_private, read_credentials, write_new, write_replacing,
};
pub use frame::{FRAME_HEADER_BYTES, FrameFile, Group};
pub use name::FileName;
pub use redo::{Redo, Replayed};
pub use scan::{Item, Scanner};

/// One flat folder. Storage goes through this trait so that a test can fail any call or lose unsynced bytes.
pub trait Disk: Send + Sync {
    /// Makes a new, empty file.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Renames a file.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file. Those who have it open can still read it.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes all creations, renamings and removals durable.
    fn sync_names(&self) -> io::Result<()>;
    /// The room on the file system.
    fn space(&self) -> io::Result<Space>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `into`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`. After a failure, any part of them may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Makes its content and length durable.
    fn sync(&self) -> io::Result<()>;
}

/// The room on a file system.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    /// Its size.
    pub total_bytes: u64,
    /// What an ordinary user can still write.
    pub free_bytes: u64,
}

/// Whether an error says that there is no room.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}
