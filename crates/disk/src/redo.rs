//! One sync for many files.
//!
//! What each has appended is copied into a redo file, and only that is synced. After a power cut, [`Redo::replay`] must
//! run before any of the files is opened. It writes only bytes that an [`Appender`] never changes again, so it does no
//! harm at any other time.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use crate::{Appender, Disk, FileName, FrameFile, Group, Item};

/// A redo file. Each frame holds an offset (8 bytes, little-endian), a file's path, a zero, and the bytes that lie there.
pub struct Redo {
    disk: Arc<dyn Disk>,
    file: Appender,
    /// The paths of the files that rely on it.
    covered: HashSet<String>,
    group: Group,
}

impl Redo {
    /// The kind of its [`FileName`].
    pub const KIND: &str = "redo";

    /// Makes one.
    pub fn create(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let file = Appender::create(&*disk, FileName::new(Self::KIND, 0, 0)?, |_| Ok(()))?;
        Ok(Self { disk, file, covered: HashSet::new(), group: Group::default() })
    }

    /// Its name.
    pub fn name(&self) -> FileName {
        self.file.file().name()
    }

    /// Its length.
    pub fn len_bytes(&self) -> u64 {
        self.file.end()
    }

    /// Makes all that these files have appended durable. Each comes with the path of its folder, which is empty or ends
    /// with a slash. After a failure they are as they were, and this must be retired.
    pub fn sync(&mut self, files: &mut [(String, &mut Appender)]) -> io::Result<()> {
        self.group.clear();
        for (folder, file) in files.iter() {
            let (path, (offset, bytes)) = (format!("{folder}{}", file.file().name()), file.unsynced()?);
            self.group.push(&[&offset.to_le_bytes(), path.as_bytes(), &[0], &bytes]);
            self.covered.insert(path);
        }
        self.file.commit(&mut self.group)?;
        files.iter_mut().for_each(|(_, file)| file.note_durable());
        Ok(())
    }

    /// Syncs the files that rely on it, whose paths start at `root`, and removes it. If this fails, it must be replayed.
    pub fn retire(self, root: &dyn Disk) -> io::Result<()> {
        remove(&*self.disk, self.name(), root, &self.covered)
    }

    /// Writes what a redo file holds into the files that still exist, and removes it.
    pub fn replay(disk: &dyn Disk, name: FileName, root: &dyn Disk) -> io::Result<()> {
        let (mut scanner, mut covered) = (FrameFile::open(disk, name)?.scan(0, u64::MAX)?, HashSet::new());
        while let Some(item) = scanner.next_item()? {
            // What damage has taken here is found missing there.
            let Item::Frame { body, .. } = item else { continue };
            let Some((offset, path, bytes)) = parse(body) else { continue };
            if_present(root.open(path).and_then(|file| file.write_at(offset, bytes)))?;
            covered.insert(path.to_owned());
        }
        remove(disk, name, root, &covered)
    }
}

fn parse(body: &[u8]) -> Option<(u64, &str, &[u8])> {
    let (offset, rest) = body.split_first_chunk()?;
    let (path, bytes) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
    let path = str::from_utf8(path).ok().filter(|path| !path.starts_with('/') && !path.contains(".."))?;
    Some((u64::from_le_bytes(*offset), path, &bytes[1..]))
}

fn remove(disk: &dyn Disk, name: FileName, root: &dyn Disk, covered: &HashSet<String>) -> io::Result<()> {
    covered.iter().try_for_each(|path| if_present(root.open(path).and_then(|file| file.sync())))?;
    disk.remove(&name.to_string())?;
    disk.sync_names()
}

fn if_present(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
