//! Telling quickly that a database is as it was last synced.
//!
//! redb trusts the pages that it reads, and its own check walks every tree, which takes many times as long as reading the
//! file in order.

use std::io;
use std::sync::LazyLock;

use crate::backend::PAGE_BYTES;

const PAGE: usize = PAGE_BYTES as usize;
const PAGES_PER_READ: usize = 64;
/// The checksum of a page that was never written.
static ZEROS: LazyLock<u32> = LazyLock::new(|| crc32fast::hash(&[0; PAGE]));

/// How many pages there are, and the sum of their terms. No pages vouch for nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Fingerprint {
    pub(crate) pages: u32,
    pub(crate) sum: u64,
}

/// The checksum of each page up to the last that was written. The first has the header, and does not count.
#[derive(Default)]
pub(crate) struct Checksums {
    each: Vec<u32>,
    sum: u64,
}

impl Checksums {
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { pages: self.each.len() as u32, sum: self.sum }
    }

    /// Takes in the pages that it lacks, up to `count`.
    pub(crate) fn read_to(&mut self, count: usize, read: impl Fn(u64, &mut [u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; PAGES_PER_READ * PAGE];
        for first in (self.each.len()..count).step_by(PAGES_PER_READ) {
            let (offset, pages) =
                (first as u64 * PAGE_BYTES, &mut buffer[..(count - first).min(PAGES_PER_READ) * PAGE]);
            read(offset, pages)?;
            self.note_write(offset, pages);
        }
        Ok(())
    }

    /// Returns whether it could follow that, which it can for the header and for whole pages.
    pub(crate) fn note_write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let (first, (pages, rest)) = ((offset / PAGE_BYTES) as usize, bytes.as_chunks::<PAGE>());
        for (number, page) in (first..).zip(pages) {
            while self.each.len() <= number {
                self.sum = self.sum.wrapping_add(term(self.each.len(), *ZEROS));
                self.each.push(*ZEROS);
            }
            let new = crc32fast::hash(page);
            let old = std::mem::replace(&mut self.each[number], new);
            self.sum = self.sum.wrapping_add(term(number, new)).wrapping_sub(term(number, old));
        }
        offset + bytes.len() as u64 <= PAGE_BYTES || (offset.is_multiple_of(PAGE_BYTES) && rest.is_empty())
    }

    pub(crate) fn note_length(&mut self, length: u64) {
        let kept = self.each.len().min((length / PAGE_BYTES) as usize);
        for (number, checksum) in (kept..).zip(self.each.drain(kept..)) {
            self.sum = self.sum.wrapping_sub(term(number, checksum));
        }
    }
}

/// A CRC is linear, so in a plain sum of them, two pages that change alike or change places would often cancel out.
fn term(number: usize, checksum: u32) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(ODD);
    if number == 0 { 0 } else { stir(stir(stir((number as u64) << 32 | u64::from(checksum)))) }
}
