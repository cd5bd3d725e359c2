//! Appending to a frame file.

use std::io;
use std::time::{Duration, Instant};

use crate::{Disk, FRAME_HEADER_BYTES, FileName, FrameFile, Group};

/// Below this size, a group is written over zeros that are already on the disk. A sync then has no metadata to
/// write, which saves a third of its time. Larger groups would lose more by being written twice.
const SMALL_GROUP_BYTES: u64 = 16 << 10;
const MIN_PADDING_BYTES: u64 = 8 << 10;
const MAX_PADDING_BYTES: u64 = 256 << 10;
/// Handing a sync to another thread and back takes about a tenth of this.
const QUICK_SYNC: Duration = Duration::from_millis(1);
/// A disk is taken to be quick after this many such syncs in a row.
const QUICK_STREAK: u32 = 16;
/// A commit of more than this is worth a thread. So is one that makes the file longer.
pub const QUICK_BYTES: u64 = 4 << 10;

/// The one writer of a frame file. After any failure, the file ends where it was last synced.
pub struct Appender {
    file: FrameFile,
    end: u64,
    synced: u64,
    /// The file has content or zeros up to here.
    written: u64,
    /// All that is not yet durable, if that is one small group. It saves a redo file from reading it back.
    unsynced: Option<Vec<u8>>,
    /// A failed write may have left bytes past `synced`.
    dirty: bool,
    /// How many syncs in a row were quick.
    quick_syncs: u32,
    /// No redo file can name it.
    is_recyclable: bool,
}

impl Appender {
    /// Makes a file, which appears under its name only once `fill` has written it and it is durable.
    pub fn create(disk: &dyn Disk, name: FileName, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<Self> {
        Self::fill_draft(disk, FrameFile::new(name, disk.create(&name.draft())?), 0, fill)
    }

    /// The same over a file that is no longer needed, which saves allocating its blocks and its pages. Until they are
    /// overwritten or cut, its bytes lie past the end like a torn tail, since their tag is another.
    pub fn recycle(
        disk: &dyn Disk,
        old: FileName,
        name: FileName,
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<Self> {
        let file = disk.open(&old.to_string())?;
        let size = file.size()?;
        disk.rename(&old.to_string(), &name.draft())?;
        Self::fill_draft(disk, FrameFile::new(name, file), size, fill)
    }

    fn fill_draft(
        disk: &dyn Disk,
        file: FrameFile,
        written: u64,
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<Self> {
        let name = file.name();
        let mut appender = Self { is_recyclable: true, ..Self::at(file, 0, written) };
        let made = fill(&mut appender)
            .and_then(|()| appender.sync())
            .and_then(|()| disk.rename(&name.draft(), &name.to_string()))
            .and_then(|()| disk.sync_names());
        if made.is_err() {
            // The caller goes on with the file before this one, so this one must not be found later.
            let _ = disk.remove(&name.draft()).or_else(|_| disk.remove(&name.to_string()));
            let _ = disk.sync_names();
        }
        made.map(|()| appender)
    }

    /// Cuts a torn tail, and makes the rest durable: a process that was killed may have left it unsynced. All before
    /// `known_synced` is taken to have been synced.
    pub fn resume(file: FrameFile, known_synced: u64) -> io::Result<Self> {
        let end = file.scan(known_synced, u64::MAX)?.valid_end()?;
        let mut written = file.size()?;
        let is_padding = (end..=end + 2 * MAX_PADDING_BYTES).contains(&written)
            && file.read(end, (written - end) as usize)?.iter().all(|byte| *byte == 0);
        if !is_padding {
            file.file.resize(end)?;
            written = end;
        }
        file.file.sync()?;
        Ok(Self::at(file, end, written))
    }

    fn at(file: FrameFile, end: u64, written: u64) -> Self {
        Self { file, end, synced: end, written, unsynced: None, dirty: false, quick_syncs: 0, is_recyclable: false }
    }

    /// The file.
    pub fn file(&self) -> &FrameFile {
        &self.file
    }

    /// Where the next group will lie.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether writing `bytes` more would make the file longer.
    pub fn would_grow(&self, bytes: u64) -> bool {
        self.end + bytes > self.written
    }

    /// Takes disk space for `bytes` more, so that writing them will not fail for lack of room.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.clean()?;
        let needed = bytes + FRAME_HEADER_BYTES as u64;
        if self.would_grow(needed) {
            let target = self.end + needed + self.end.clamp(MIN_PADDING_BYTES, MAX_PADDING_BYTES);
            self.file.file.write_at(self.written, &vec![0; (target - self.written) as usize])?;
            self.written = target;
        }
        Ok(())
    }

    /// Writes a group without syncing it, and returns its offset.
    pub fn append(&mut self, group: &mut Group) -> io::Result<u64> {
        self.clean()?;
        if group.len_bytes() < SMALL_GROUP_BYTES {
            // On a disk too full for padding, the group itself may still fit.
            let _ = self.reserve(group.len_bytes());
        }
        let offset = self.end;
        let bytes = group.place(self.file.name(), offset, self.synced);
        self.undo_on_failure(self.file.file.write_at(offset, bytes))?;
        self.unsynced = (offset == self.synced && bytes.len() as u64 <= QUICK_BYTES).then(|| bytes.to_vec());
        self.end += group.len_bytes();
        self.written = self.written.max(self.end);
        Ok(offset)
    }

    /// Makes all that was appended durable.
    pub fn sync(&mut self) -> io::Result<()> {
        self.clean()?;
        if self.synced == self.end {
            return Ok(());
        }
        let started = Instant::now();
        let synced = self.file.file.sync();
        self.quick_syncs = if started.elapsed() < QUICK_SYNC { self.quick_syncs.saturating_add(1) } else { 0 };
        self.undo_on_failure(synced)?;
        self.note_durable();
        Ok(())
    }

    /// Whether a small commit is likely to take so little time that its caller can wait for it on any thread.
    pub fn is_quick(&self) -> bool {
        self.quick_syncs >= QUICK_STREAK && !self.dirty && !self.would_grow(QUICK_BYTES)
    }

    /// Whether the file may be given to [`Self::recycle`] once it is no longer needed.
    pub fn is_recyclable(&self) -> bool {
        self.is_recyclable
    }

    /// What is not yet durable and its offset, for a redo file.
    pub(crate) fn share_unsynced(&mut self) -> io::Result<(u64, Vec<u8>)> {
        self.is_recyclable = false;
        let read = || self.file.read(self.synced, (self.end - self.synced) as usize);
        Ok((self.synced, self.unsynced.take().map_or_else(read, Ok)?))
    }

    pub(crate) fn note_durable(&mut self) {
        (self.synced, self.unsynced) = (self.end, None);
        // Without the marker, damage to the last group would pass for a torn tail. The next group overwrites it.
        let _ = self.write_marker();
    }

    /// Appends a group and makes it durable.
    pub fn commit(&mut self, group: &mut Group) -> io::Result<u64> {
        let offset = self.append(group)?;
        self.sync()?;
        Ok(offset)
    }

    /// Gives back the padding and makes the marker durable, for a file that gets nothing more for now.
    pub fn finish(&mut self) -> io::Result<()> {
        self.sync()?;
        let marked = self.write_marker().is_ok();
        self.written = self.end + if marked { FRAME_HEADER_BYTES as u64 } else { 0 };
        self.file.file.resize(self.written)?;
        self.file.file.sync()
    }

    fn write_marker(&mut self) -> io::Result<()> {
        let mut marker = Group::default();
        marker.push(&[]);
        self.file.file.write_at(self.end, marker.place(self.file.name(), self.end, self.synced))?;
        self.written = self.written.max(self.end + marker.len_bytes());
        Ok(())
    }

    fn undo_on_failure(&mut self, result: io::Result<()>) -> io::Result<()> {
        if result.is_err() {
            (self.end, self.unsynced, self.dirty) = (self.synced, None, true);
            // If this fails too, the next write tries again first.
            let _ = self.clean();
        }
        result
    }

    fn clean(&mut self) -> io::Result<()> {
        if self.dirty {
            self.file.file.resize(self.synced)?;
            self.file.file.sync()?;
            (self.written, self.dirty) = (self.synced, false);
        }
        Ok(())
    }
}
