//! redb's view of a file.
//!
//! redb overwrites its header in place, and a power cut that garbles that one sector would cost the whole database. So
//! the file starts with two checksummed slots for the header, and a write never touches the only one that is synced.
//! A slot also has the [`Fingerprint`] of all pages at that sync.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, io};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use vinelog_disk::File;

use crate::fingerprint::{Checksums, Fingerprint};

/// redb's header has 320 bytes.
const HEADER_BYTES: usize = 488;
const SLOT_BYTES: usize = 512;
pub(crate) const PAGE_BYTES: u64 = 4096;
/// Where redb's own offset 0 lies.
const START: u64 = 2 * PAGE_BYTES;

pub(crate) struct Backend {
    file: Arc<dyn File>,
    header: Mutex<Header>,
    /// `None` if the pages are not all known.
    checksums: Mutex<Option<Checksums>>,
    /// Until the database is known to be sound, no fingerprint vouches for it.
    pub(crate) is_sound: Arc<AtomicBool>,
}

struct Header {
    bytes: [u8; HEADER_BYTES],
    fingerprint: Fingerprint,
    generation: u64,
    /// The slot that is known to be on the disk.
    synced_slot: u64,
    is_changed: bool,
}

impl Backend {
    pub(crate) fn open(file: Arc<dyn File>) -> io::Result<Self> {
        let mut header = Header::parse(&[0; SLOT_BYTES], 0);
        if file.size()? >= START {
            // A process that was killed may have left the newer slot unsynced.
            file.sync()?;
            for place in [0, 1] {
                let mut slot = [0; SLOT_BYTES];
                file.read_at(place * PAGE_BYTES, &mut slot)?;
                let found = Header::parse(&slot, place);
                if found.slot() == slot && found.generation > header.generation {
                    header = found;
                }
            }
        }
        Ok(Self { file, header: Mutex::new(header), checksums: Mutex::default(), is_sound: Arc::default() })
    }

    /// Reads the pages, and finds the database sound if they are as they were last synced.
    pub(crate) fn survey(&mut self) -> io::Result<()> {
        let (expected, mut checksums) = (self.header.get_mut().fingerprint, Checksums::default());
        let count = (self.file.size()?.saturating_sub(START) / PAGE_BYTES) as usize;
        let read = |offset, pages: &mut [u8]| self.file.read_at(START + offset, pages);
        checksums.read_to(count.min(expected.pages as usize), read)?;
        if expected.pages > 0 && checksums.fingerprint() == expected {
            self.is_sound.store(true, Ordering::SeqCst);
        } else {
            checksums.read_to(count, read)?;
        }
        *self.checksums.get_mut() = Some(checksums);
        Ok(())
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.size()?.saturating_sub(START))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read_at(START + offset, out)?;
        let length = in_header(offset, out.len());
        if length > 0 {
            out[..length].copy_from_slice(&self.header.lock().bytes[offset as usize..][..length]);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.checksums.lock().iter_mut().for_each(|checksums| checksums.note_length(length));
        Ok(self.file.resize(START + length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut header = self.header.lock();
        let known = self.checksums.lock().as_ref().map(Checksums::fingerprint);
        let fingerprint = known.filter(|_| self.is_sound.load(Ordering::SeqCst)).unwrap_or_default();
        header.is_changed |= std::mem::replace(&mut header.fingerprint, fingerprint) != fingerprint;
        if !header.is_changed {
            return Ok(self.file.sync()?);
        }
        header.generation += 1;
        let (slot, spare) = (header.slot(), 1 - header.synced_slot);
        self.file.write_at(spare * PAGE_BYTES, &slot)?;
        self.file.sync()?;
        (header.synced_slot, header.is_changed) = (spare, false);
        // With a copy, later damage to one slot does not bring back an older state.
        let _ = self.file.write_at((1 - spare) * PAGE_BYTES, &slot);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.checksums.lock().take_if(|checksums| !checksums.note_write(offset, data));
        let (for_header, rest) = data.split_at(in_header(offset, data.len()));
        if !for_header.is_empty() {
            let mut header = self.header.lock();
            header.bytes[offset as usize..][..for_header.len()].copy_from_slice(for_header);
            header.is_changed = true;
        }
        if rest.is_empty() { Ok(()) } else { Ok(self.file.write_at(START + offset + for_header.len() as u64, rest)?) }
    }
}

impl Header {
    fn parse(slot: &[u8; SLOT_BYTES], place: u64) -> Self {
        fn field<const N: usize>(slot: &[u8], start: usize) -> [u8; N] {
            std::array::from_fn(|at| slot[start + at])
        }
        let (pages, sum) =
            (u32::from_le_bytes(field(slot, HEADER_BYTES)), u64::from_le_bytes(field(slot, HEADER_BYTES + 4)));
        Self {
            bytes: field(slot, 0),
            fingerprint: Fingerprint { pages, sum },
            generation: u64::from_le_bytes(field(slot, HEADER_BYTES + 12)),
            synced_slot: place,
            is_changed: false,
        }
    }

    fn slot(&self) -> Vec<u8> {
        let Fingerprint { pages, sum } = self.fingerprint;
        let content =
            [&self.bytes[..], &pages.to_le_bytes(), &sum.to_le_bytes(), &self.generation.to_le_bytes()].concat();
        [&content[..], &crc32fast::hash(&content).to_le_bytes()].concat()
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a database file")
    }
}

/// How many of the bytes from `offset` on belong to the header.
fn in_header(offset: u64, length: usize) -> usize {
    length.min((HEADER_BYTES as u64).saturating_sub(offset) as usize)
}
