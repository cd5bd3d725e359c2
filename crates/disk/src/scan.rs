//! Reading a frame file in order, and telling a torn tail from damage.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use crate::frame::Header;
use crate::{FRAME_HEADER_BYTES, FrameFile};

const READ_AHEAD_BYTES: usize = 256 << 10;

/// Walks the frames of a file with bounded memory, and finds its way past damage.
pub struct Scanner {
    file: FrameFile,
    position: u64,
    end: u64,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

/// What a [`Scanner`] found.
#[derive(Debug, PartialEq)]
pub enum Item<'a> {
    /// An undamaged frame.
    Frame {
        /// Where it lies, header included.
        place: Range<u64>,
        /// Its content, which is never empty.
        body: &'a [u8],
    },
    /// Bytes that are no frame.
    Gap(Range<u64>),
}

impl Scanner {
    pub(crate) fn new(file: FrameFile, from: u64, to: u64) -> Self {
        Self { file, position: from, end: to, buffer: Vec::new(), buffer_offset: from }
    }

    /// The next frame or gap.
    pub fn next_item(&mut self) -> io::Result<Option<Item<'_>>> {
        loop {
            match self.step()? {
                None => return Ok(None),
                Some((place, None)) => return Ok(Some(Item::Gap(place))),
                // An empty frame is a marker, which only vouches for what lies before it.
                Some((_, Some(header))) if header.body_bytes == 0 => {}
                Some((place, Some(header))) => {
                    let body = self.bytes(place.start + FRAME_HEADER_BYTES as u64, header.body_bytes)?;
                    return Ok(Some(Item::Frame { place, body }));
                }
            }
        }
    }

    /// Where a torn tail starts, or else where the frames end. What lies before the scanner's start is known to have
    /// been synced.
    ///
    /// A gap is damage if a later frame says that it had been synced. Any other gap is a write that never finished,
    /// so nothing from its group on was acknowledged.
    pub fn valid_end(mut self) -> io::Result<u64> {
        let (mut synced, mut whole_groups_end) = (self.position, self.position);
        let mut doubtful_gaps: VecDeque<(u64, u64)> = VecDeque::new();
        while let Some((place, header)) = self.step()? {
            let Some(header) = header else {
                doubtful_gaps.push_back((place.end, whole_groups_end));
                continue;
            };
            synced = synced.max(header.synced);
            while doubtful_gaps.pop_front_if(|(gap_end, _)| *gap_end <= synced).is_some() {}
            if header.last_of_group {
                whole_groups_end = place.end;
            }
        }
        Ok(synced.max(doubtful_gaps.front().map_or(whole_groups_end, |(_, before)| *before)))
    }

    fn step(&mut self) -> io::Result<Option<(Range<u64>, Option<Header>)>> {
        let start = self.position;
        if start >= self.end {
            return Ok(None);
        }
        let Some(header) = self.header_at(start)? else {
            self.position = self.find_header(start + 1)?;
            return Ok(Some((start..self.position, None)));
        };
        let body_start = start + FRAME_HEADER_BYTES as u64;
        self.position = self.end.min(body_start + header.body_bytes as u64);
        let body = self.bytes(body_start, header.body_bytes)?;
        let intact = body.len() == header.body_bytes && crc32fast::hash(body) == header.body_crc;
        Ok(Some((start..self.position, intact.then_some(header))))
    }

    fn header_at(&mut self, offset: u64) -> io::Result<Option<Header>> {
        let name = self.file.name();
        Ok(Header::parse(name, offset, self.bytes(offset, FRAME_HEADER_BYTES)?))
    }

    fn find_header(&mut self, mut offset: u64) -> io::Result<u64> {
        let tag = self.file.name().tag.to_le_bytes();
        while offset + FRAME_HEADER_BYTES as u64 <= self.end {
            let window = self.bytes(offset, 4096)?;
            match memchr::memmem::find(window, &tag) {
                None => offset += (window.len() + 1 - tag.len()) as u64,
                Some(at) if self.header_at(offset + at as u64)?.is_some() => return Ok(offset + at as u64),
                Some(at) => offset += at as u64 + 1,
            }
        }
        Ok(self.end)
    }

    /// Up to `length` bytes from `offset`; fewer at the end.
    fn bytes(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        let left = usize::try_from(self.end - offset).unwrap_or(usize::MAX);
        let length = length.min(left);
        if offset < self.buffer_offset || offset + length as u64 > self.buffer_offset + self.buffer.len() as u64 {
            self.buffer.resize(length.max(READ_AHEAD_BYTES).min(left), 0);
            self.buffer_offset = offset;
            self.file.file.read_at(offset, &mut self.buffer).inspect_err(|_| self.buffer_offset = u64::MAX)?;
        }
        Ok(&self.buffer[(offset - self.buffer_offset) as usize..][..length])
    }
}
