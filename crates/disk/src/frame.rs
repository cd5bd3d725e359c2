//! Frames: checksummed entries in an append-only file.
//!
//! A header has five little-endian fields: the file's tag (8 bytes); the body's length, whose top bit marks the last
//! frame of a group (4); how many bytes before this frame were not yet synced when it was written (4); the body's
//! CRC-32 (4); and the CRC-32 of those fields and of the frame's offset (4).

use std::io;
use std::sync::Arc;

use crate::{Disk, File, FileName, Scanner};

/// The length of a frame's header.
pub const FRAME_HEADER_BYTES: usize = 24;
const LAST_OF_GROUP: u32 = 1 << 31;

/// An open file of frames.
#[derive(Clone)]
pub struct FrameFile {
    name: FileName,
    pub(crate) file: Arc<dyn File>,
}

/// Frames that are written together. After a power cut, either all of them are there or none is.
#[derive(Debug, Default)]
pub struct Group {
    bytes: Vec<u8>,
    /// The offset in `bytes`, body length and body checksum of each frame.
    frames: Vec<(usize, u32, u32)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub(crate) body_bytes: usize,
    pub(crate) last_of_group: bool,
    /// Everything before this offset was durable when the frame was written.
    pub(crate) synced: u64,
    pub(crate) body_crc: u32,
}

impl FrameFile {
    /// Opens a file that exists.
    pub fn open(disk: &dyn Disk, name: FileName) -> io::Result<Self> {
        Ok(Self { name, file: disk.open(&name.to_string())? })
    }

    pub(crate) fn new(name: FileName, file: Arc<dyn File>) -> Self {
        Self { name, file }
    }

    /// The file's name.
    pub fn name(&self) -> FileName {
        self.name
    }

    /// The file's length.
    pub fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    /// Reads bytes as they are. What lies past the end of a file that was cut short reads as zeros.
    pub fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.file.read_at(offset, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let present = self.size()?.saturating_sub(offset).min(length as u64) as usize;
                if present > 0 {
                    self.file.read_at(offset, &mut bytes[..present])?;
                }
            }
            result => result?,
        }
        Ok(bytes)
    }

    /// Whether `bytes`, read from `offset`, are exactly one undamaged frame.
    #[must_use]
    pub fn is_intact(&self, offset: u64, bytes: &[u8]) -> bool {
        Header::parse(self.name, offset, bytes).is_some_and(|header| {
            let body = &bytes[FRAME_HEADER_BYTES..];
            body.len() == header.body_bytes && crc32fast::hash(body) == header.body_crc
        })
    }

    /// Writes a group again where it lay, durably. Those of its frames that are undamaged are left alone.
    pub fn mend(&self, offset: u64, group: &mut Group) -> io::Result<()> {
        let frames = group.frames.clone();
        let bytes = group.place(self.name, offset, offset);
        for (start, body_bytes, _) in frames {
            let (at, frame) = (offset + start as u64, &bytes[start..][..FRAME_HEADER_BYTES + body_bytes as usize]);
            if !self.is_intact(at, &self.read(at, frame.len())?) {
                self.file.write_at(at, frame)?;
            }
        }
        self.file.sync()
    }

    /// Walks the frames that lie between two offsets.
    pub fn scan(&self, from: u64, to: u64) -> io::Result<Scanner> {
        Ok(Scanner::new(self.clone(), from, to.min(self.size()?)))
    }
}

impl Group {
    /// Adds a frame whose body is `parts`, one after another, and returns its offset in the group.
    pub fn push(&mut self, parts: &[&[u8]]) -> u64 {
        let start = self.bytes.len();
        self.bytes.resize(start + FRAME_HEADER_BYTES, 0);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let body = &self.bytes[start + FRAME_HEADER_BYTES..];
        assert!(body.len() < LAST_OF_GROUP as usize, "callers bound their frames");
        self.frames.push((start, body.len() as u32, crc32fast::hash(body)));
        start as u64
    }

    /// The length of all frames, headers included.
    pub fn len_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Whether it has no frames.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Removes all frames and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.frames.clear();
    }

    /// Fills in the headers for the place where the group will lie.
    pub(crate) fn place(&mut self, name: FileName, offset: u64, synced: u64) -> &[u8] {
        for (position, &(start, length, body_crc)) in self.frames.iter().enumerate() {
            let offset = offset + start as u64;
            let last = if position + 1 == self.frames.len() { LAST_OF_GROUP } else { 0 };
            let unsynced = u32::try_from(offset - synced).expect("callers sync long before 4 GiB");
            let header = &mut self.bytes[start..start + FRAME_HEADER_BYTES];
            header[..8].copy_from_slice(&name.tag.to_le_bytes());
            header[8..12].copy_from_slice(&(length | last).to_le_bytes());
            header[12..16].copy_from_slice(&unsynced.to_le_bytes());
            header[16..20].copy_from_slice(&body_crc.to_le_bytes());
            let crc = header_crc(header, offset);
            header[20..].copy_from_slice(&crc.to_le_bytes());
        }
        &self.bytes
    }
}

impl Header {
    pub(crate) fn parse(name: FileName, offset: u64, bytes: &[u8]) -> Option<Self> {
        let header: &[u8; FRAME_HEADER_BYTES] = bytes.first_chunk()?;
        let field = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        if header[..8] != name.tag.to_le_bytes() || field(20) != header_crc(header, offset) {
            return None;
        }
        Some(Self {
            body_bytes: (field(8) & !LAST_OF_GROUP) as usize,
            last_of_group: field(8) & LAST_OF_GROUP != 0,
            synced: offset.checked_sub(field(12).into())?,
            body_crc: field(16),
        })
    }
}

/// The offset is covered so that a copy of this very file, stored as a record, holds no valid frames.
fn header_crc(header: &[u8], offset: u64) -> u32 {
    let mut covered = [0; 28];
    covered[..20].copy_from_slice(&header[..20]);
    covered[20..].copy_from_slice(&offset.to_le_bytes());
    crc32fast::hash(&covered)
}
