//! redb's view of a file.
//!
//! redb overwrites its header in place, and a power cut that garbles that one sector would cost the whole database. So
//! the file starts with two checksummed slots for the header, and a write never touches the only one that is synced.

use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use vinelog_disk::File;

/// redb's header has 320 bytes.
const HEADER_BYTES: usize = 500;
const SLOT_BYTES: usize = HEADER_BYTES + size_of::<u64>() + size_of::<u32>();
const PAGE_BYTES: u64 = 4096;
/// Where redb's own offset 0 lies.
const START: u64 = 2 * PAGE_BYTES;

pub(crate) struct Backend {
    file: Arc<dyn File>,
    header: Mutex<Header>,
}

struct Header {
    bytes: [u8; HEADER_BYTES],
    generation: u64,
    /// The slot that is known to be on the disk.
    synced_slot: u64,
    is_changed: bool,
}

impl Backend {
    pub(crate) fn open(file: Arc<dyn File>) -> io::Result<Self> {
        let mut header = Header { bytes: [0; HEADER_BYTES], generation: 0, synced_slot: 0, is_changed: false };
        if file.size()? >= START {
            // A process that was killed may have left the newer slot unsynced.
            file.sync()?;
            for place in [0, 1] {
                let mut slot = [0; SLOT_BYTES];
                file.read_at(place * PAGE_BYTES, &mut slot)?;
                let bytes = std::array::from_fn(|at| slot[at]);
                let generation = u64::from_le_bytes(std::array::from_fn(|at| slot[HEADER_BYTES + at]));
                let found = Header { bytes, generation, synced_slot: place, is_changed: false };
                if found.slot() == slot && generation > header.generation {
                    header = found;
                }
            }
        }
        Ok(Self { file, header: Mutex::new(header) })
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
        Ok(self.file.resize(START + length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut header = self.header.lock();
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
    fn slot(&self) -> Vec<u8> {
        let content = [&self.bytes[..], &self.generation.to_le_bytes()].concat();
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
