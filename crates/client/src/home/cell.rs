//! A small value in a file that several processes update in place.
//!
//! The file has two checksummed slots, and an update overwrites the older one. So a reader needs no lock, a power cut
//! leaves one of them whole, and an update needs no new room on the disk.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{FORMAT_VERSION, Invalid, encode, sha256};

use crate::{Error, Result};

const SLOT_BYTES: usize = 512;
const BODY_BYTES: usize = 224;

pub(crate) struct Cell<T> {
    path: PathBuf,
    /// Stays open from one update to the next.
    file: Option<File>,
    content: PhantomData<fn(T)>,
}

impl<T: BorshSerialize + BorshDeserialize> Cell<T> {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, file: None, content: PhantomData }
    }

    pub(crate) fn get(&self) -> Result<Option<T>> {
        match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(file.and_then(|file| newest(&file)).map_err(Error::at(&self.path))?.map(|(_, value)| value)),
        }
    }

    /// Stores what `change` makes of the value, if it makes anything. A power cut may undo this.
    pub(crate) fn update(&mut self, change: impl FnOnce(Option<T>) -> Option<T>) -> Result<()> {
        self.write(change).map(drop).map_err(Error::at(&self.path))
    }

    /// Stores a value durably. This blocks.
    pub(crate) fn set(&mut self, value: T) -> Result<()> {
        if !self.path.exists() {
            let mut slots = [0; 2 * SLOT_BYTES];
            slots[..SLOT_BYTES].copy_from_slice(&slot(0, &value));
            match vinelog_disk::write_new(&self.path, &slots) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                written => return written.map_err(Error::at(&self.path)),
            }
        }
        let synced = self.write(|_| Some(value)).and_then(File::sync_data);
        synced.map_err(Error::at(&self.path))
    }

    fn write(&mut self, change: impl FnOnce(Option<T>) -> Option<T>) -> io::Result<&File> {
        let open = || vinelog_disk::open_private(&self.path).inspect(vinelog_disk::ignore_access_times);
        let file = self.file.take().map_or_else(open, Ok)?;
        file.lock()?;
        let (generation, value) = newest(&file)?.unzip();
        if let Some(value) = change(value) {
            let generation = generation.map_or(0, |generation| generation + 1);
            file.write_all_at(&slot(generation, &value), generation % 2 * SLOT_BYTES as u64)?;
        }
        file.unlock()?;
        Ok(self.file.insert(file))
    }
}

fn slot(generation: u64, value: &impl BorshSerialize) -> [u8; SLOT_BYTES] {
    let (mut slot, body) = ([0; SLOT_BYTES], encode(&(FORMAT_VERSION, generation, value)));
    slot[..BODY_BYTES][..body.len()].copy_from_slice(&body);
    let checksum = sha256(&slot[..BODY_BYTES]);
    slot[BODY_BYTES..][..checksum.len()].copy_from_slice(&checksum);
    slot
}

fn newest<T: BorshDeserialize>(file: &File) -> io::Result<Option<(u64, T)>> {
    let mut slots = [0; 2 * SLOT_BYTES];
    let length = file.read_at(&mut slots, 0)?;
    let mut newest: Option<(u64, T)> = None;
    for slot in slots[..length].chunks_exact(SLOT_BYTES) {
        if !slot[BODY_BYTES..].starts_with(&sha256(&slot[..BODY_BYTES])) {
            continue;
        }
        if slot[0] != FORMAT_VERSION {
            return Err(io::Error::other(Invalid::Newer { what: "the file", version: slot[0].into() }));
        }
        let found = <(u64, T)>::deserialize(&mut &slot[1..BODY_BYTES])?;
        newest = newest.filter(|(generation, _)| *generation > found.0).or(Some(found));
    }
    Ok(newest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_update_leaves_the_value_before() {
        let folder = tempfile::tempdir().unwrap();
        let mut cell = Cell::<u64>::new(folder.path().join("cell"));
        assert_eq!(cell.get().unwrap(), None);
        for value in 1..5 {
            cell.set(value).unwrap();
            let before = std::fs::read(&cell.path).unwrap();
            cell.update(|old| old.map(|old| old + 100)).unwrap();
            let after = std::fs::read(&cell.path).unwrap();
            assert_eq!(cell.get().unwrap(), Some(value + 100));
            let torn = (0..after.len()).find(|at| before[*at] != after[*at]).unwrap() + 16;
            std::fs::write(&cell.path, [&after[..torn], &before[torn..]].concat()).unwrap();
            assert_eq!(cell.get().unwrap(), Some(value));
        }
    }
}
