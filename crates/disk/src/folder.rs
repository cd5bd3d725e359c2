//! The real file system. Everything made here is for its owner's eyes only.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use crate::{Disk, File, Space};

/// A folder on the real file system.
#[derive(Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// Opens the folder, making it if need be.
    pub fn create(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        create_private_folder(&path)?;
        Ok(Self(path))
    }
}

impl Disk for Folder {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private().create_new(true).open(self.0.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(private().open(self.0.join(name))?))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(&self.0)?;
        Ok(Space { total_bytes: stats.f_blocks * stats.f_frsize, free_bytes: stats.f_bavail * stats.f_frsize })
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Makes a folder and its missing parents, durably.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_private_folder(parent(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_parent(path)
}

/// Opens a file to read and write, making it if need be.
pub fn open_private(path: &Path) -> io::Result<fs::File> {
    private().create(true).truncate(false).open(path)
}

/// Spares a file that is read and written in turns the change to its inode that each read would make.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn ignore_access_times(file: &fs::File) {
    // Only its owner may ask for that.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::NOATIME);
}

/// Reads a file of certificates or keys. One that is longer than any such file is not read to its end.
pub fn read_credentials(path: &Path) -> io::Result<Vec<u8>> {
    const LIMIT_BYTES: usize = 4 << 20;
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LIMIT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > LIMIT_BYTES { Err(io::Error::other("it is longer than 4 MiB")) } else { Ok(bytes) }
}

/// Writes a whole file, durably and at once, or fails with [`io::ErrorKind::AlreadyExists`].
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, bytes)?.persist_noclobber(path)?;
    sync_parent(path)
}

/// Writes a whole file, durably and at once, in place of any that was there.
pub fn write_replacing(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, bytes)?.persist(path)?;
    sync_parent(path)
}

fn draft(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    fs::File::open(parent(path))?.sync_all()
}
