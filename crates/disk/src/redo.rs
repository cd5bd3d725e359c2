//! One sync for many files.
//!
//! What each has appended is copied into a redo file, and only that is synced. After a power cut, [`Redo::replay`] must
//! run before any of the files is opened. It does no harm at any other time, since an [`Appender`] never changes those
//! bytes again and such a file is never recycled.

use std::collections::BTreeMap;
use std::io;

use crate::{Appender, Disk, FileName, FrameFile, Group, Item};

/// A redo file. Each frame holds an offset (8 bytes, little-endian), a file's path, a zero, and the bytes that lie there.
pub struct Redo {
    file: Appender,
    group: Group,
}

/// What went wrong in a replay.
#[derive(Debug, Default)]
pub struct Replayed {
    /// The files that could not be written, by their paths. If there are any, the redo file is kept.
    pub failed: Vec<(String, io::Error)>,
    /// Whether damage has taken some of what had been synced. Nothing tells whose that was.
    pub is_damaged: bool,
}

impl Redo {
    /// The kind of its [`FileName`].
    pub const KIND: &str = "redo";

    /// Makes one.
    pub fn create(disk: &dyn Disk) -> io::Result<Self> {
        Ok(Self {
            file: Appender::create(disk, FileName::new(Self::KIND, 0, 0)?, |_| Ok(()))?,
            group: Group::default(),
        })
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
    /// with a slash. After a failure this must be replayed, before they go on.
    pub fn sync(&mut self, files: &mut [(String, &mut Appender)]) -> io::Result<()> {
        self.group.clear();
        for (folder, file) in files.iter_mut() {
            let (name, (offset, bytes)) = (file.file().name().to_string(), file.share_unsynced()?);
            self.group.push(&[&offset.to_le_bytes(), folder.as_bytes(), name.as_bytes(), &[0], &bytes]);
        }
        self.file.commit(&mut self.group)?;
        files.iter_mut().for_each(|(_, file)| file.note_durable());
        Ok(())
    }

    /// Writes what a redo file holds into those files below `root` that still exist, durably, and removes it.
    ///
    /// That is also how its owner ends it. Merely syncing the files would not do, since the kernel drops what it once
    /// failed to write.
    pub fn replay(disk: &dyn Disk, name: FileName, root: &dyn Disk) -> io::Result<Replayed> {
        let (file, mut replayed) = (FrameFile::open(disk, name)?, Replayed::default());
        let mut scanner = file.scan(0, file.scan(0, u64::MAX)?.valid_end()?)?;
        let mut runs = BTreeMap::<String, Vec<(u64, Vec<u8>)>>::new();
        while let Some(item) = scanner.next_item()? {
            let parsed = if let Item::Frame { body, .. } = item { parse(body) } else { None };
            let Some((offset, path, bytes)) = parsed else {
                replayed.is_damaged = true;
                continue;
            };
            let runs = runs.entry(path.to_owned()).or_default();
            match runs.last_mut().filter(|(start, run)| offset.checked_sub(*start) == Some(run.len() as u64)) {
                Some((_, run)) => run.extend_from_slice(bytes),
                None => runs.push((offset, bytes.to_vec())),
            }
        }
        for (path, runs) in runs {
            let written = root.open(&path).and_then(|file| {
                runs.iter().try_for_each(|(offset, bytes)| file.write_at(*offset, bytes)).and_then(|()| file.sync())
            });
            replayed.failed.extend(
                written.err().filter(|error| error.kind() != io::ErrorKind::NotFound).map(|error| (path, error)),
            );
        }
        if replayed.failed.is_empty() {
            disk.remove(&name.to_string())?;
            disk.sync_names()?;
        }
        Ok(replayed)
    }
}

fn parse(body: &[u8]) -> Option<(u64, &str, &[u8])> {
    let (offset, rest) = body.split_first_chunk()?;
    let (path, bytes) = rest.split_at(memchr::memchr(0, rest)?);
    let path = str::from_utf8(path).ok().filter(|path| !path.starts_with('/') && !path.contains(".."))?;
    Some((u64::from_le_bytes(*offset), path, &bytes[1..]))
}
