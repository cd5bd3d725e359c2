//! A disk in memory that fills up, fails at a chosen step, and loses, tears or zeroes what was not synced.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use vinelog_disk::{Disk, File, Space};

const SECTOR_BYTES: usize = 512;

/// A simulated folder. Each call that changes or syncs anything is one step.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Content>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each unsynced change of names: what it removes, and what it adds.
    name_changes: Vec<NameChange>,
    capacity_bytes: Option<u64>,
    fault: Option<Fault>,
    failed: bool,
    bytes_read: u64,
    before_sync: Option<Arc<dyn Fn() + Send + Sync>>,
}

type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct Content {
    current: Vec<u8>,
    synced: Vec<u8>,
    changes: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

struct Fault {
    steps_left: u64,
    lasts: bool,
}

struct SimFile(SimDisk, usize);

impl SimDisk {
    /// Fails the step after the next `steps`, and all that follow.
    pub fn lose_power_at(&self, steps: u64) {
        self.0.lock().fault = Some(Fault { steps_left: steps, lasts: true });
    }

    /// Fails the step after the next `steps`, and no other.
    pub fn fail_once_at(&self, steps: u64) {
        self.0.lock().fault = Some(Fault { steps_left: steps, lasts: false });
    }

    /// Calls `meanwhile` before each sync of a file, as another thread might act then.
    pub fn before_each_sync(&self, meanwhile: impl Fn() + Send + Sync + 'static) {
        self.0.lock().before_sync = Some(Arc::new(meanwhile));
    }

    /// Whether a chosen step was reached.
    pub fn has_failed(&self) -> bool {
        self.0.lock().failed
    }

    /// Limits the total length of all files.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity_bytes = Some(bytes);
    }

    /// The total length of the files whose names start with `prefix`.
    pub fn used_bytes(&self, prefix: &str) -> u64 {
        self.0.lock().used_bytes(prefix)
    }

    /// How many bytes were ever read.
    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// Damages a file.
    pub fn flip_bit(&self, name: &str, offset: usize) {
        let state = &mut *self.0.lock();
        let content = &mut state.files[state.names[name]];
        content.current[offset] ^= 4;
        content.sync();
    }

    /// The content of a file.
    pub fn content(&self, name: &str) -> Vec<u8> {
        let state = self.0.lock();
        state.files[state.names[name]].current.clone()
    }

    /// One of the disks that a power cut could leave now.
    #[must_use]
    pub fn reboot(&self, rng: &mut fastrand::Rng) -> Self {
        let state = self.0.lock();
        let mut names = state.synced_names.clone();
        for change in state.name_changes.iter().filter(|_| rng.bool()) {
            change_names(&mut names, change);
        }
        let files = state.files.iter().map(|content| content.after_power_cut(rng));
        let files = files.map(|bytes| Content { current: bytes.clone(), synced: bytes, changes: Vec::new() }).collect();
        Self(Arc::new(Mutex::new(State { files, synced_names: names.clone(), names, ..State::default() })))
    }

    fn step(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        match &mut state.fault {
            Some(Fault { steps_left: 0, lasts }) => {
                if !*lasts {
                    state.fault = None;
                }
                state.failed = true;
                return Err(io::Error::other("simulated disk failure"));
            }
            Some(fault) => fault.steps_left -= 1,
            None => {}
        }
        Ok(state)
    }
}

impl State {
    fn used_bytes(&self, prefix: &str) -> u64 {
        let files = self.names.iter().filter(|(name, _)| name.starts_with(prefix));
        files.map(|(_, file)| self.files[*file].current.len() as u64).sum()
    }

    fn space(&self) -> Space {
        let total_bytes = self.capacity_bytes.unwrap_or(1 << 40);
        Space { total_bytes, free_bytes: total_bytes.saturating_sub(self.used_bytes("")) }
    }

    fn file(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: NameChange) {
        change_names(&mut self.names, &change);
        self.name_changes.push(change);
    }
}

fn change_names(names: &mut BTreeMap<String, usize>, (removed, added): &NameChange) {
    if let Some(name) = removed {
        names.remove(name);
    }
    names.extend(added.clone());
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(offset, new) => write(bytes, *offset, new),
            Self::Resize(size) => bytes.resize(*size, 0),
        }
    }
}

fn write(bytes: &mut Vec<u8>, offset: usize, new: &[u8]) {
    bytes.resize(bytes.len().max(offset + new.len()), 0);
    bytes[offset..offset + new.len()].copy_from_slice(new);
}

impl Content {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.current);
        self.changes.push(change);
    }

    fn sync(&mut self) {
        self.changes.clear();
        self.synced.clone_from(&self.current);
    }

    fn after_power_cut(&self, rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = self.synced.clone();
        for change in &self.changes {
            match (change, rng.u8(..5)) {
                (_, 0) => {}
                (Change::Write(offset, new), 1) => write(&mut bytes, *offset, &vec![0; new.len()]),
                (Change::Write(offset, new), 2) => write(&mut bytes, *offset, &new[..rng.usize(..=new.len())]),
                (Change::Write(offset, new), 3) => {
                    for (sector, part) in new.chunks(SECTOR_BYTES).enumerate().filter(|_| rng.bool()) {
                        write(&mut bytes, offset + sector * SECTOR_BYTES, part);
                    }
                }
                _ => change.apply(&mut bytes),
            }
        }
        bytes
    }
}

impl Disk for SimDisk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.step()?;
        if state.names.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let file = state.files.len();
        state.files.push(Content::default());
        state.change_names((None, Some((name.to_owned(), file))));
        Ok(Arc::new(SimFile(self.clone(), file)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SimFile(self.clone(), self.0.lock().file(name)?)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.step()?;
        let file = state.file(from)?;
        state.change_names((Some(from.to_owned()), Some((to.to_owned(), file))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.step()?;
        state.file(name)?;
        state.change_names((Some(name.to_owned()), None));
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.step()?;
        state.synced_names = state.names.clone();
        state.name_changes.clear();
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        Ok(self.0.lock().space())
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].current.len() as u64)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let mut state = self.0.0.lock();
        state.bytes_read += into.len() as u64;
        let bytes = state.files[self.1].current.get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.step()?;
        let reach = state.files[self.1].current.len() as u64 + state.space().free_bytes;
        let fits = bytes.len().min(reach.saturating_sub(offset) as usize);
        if fits > 0 {
            state.files[self.1].change(Change::Write(offset as usize, bytes[..fits].to_vec()));
        }
        if fits < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut state = self.0.step()?;
        if size > state.files[self.1].current.len() as u64 + state.space().free_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.files[self.1].change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let meanwhile = self.0.0.lock().before_sync.clone();
        meanwhile.iter().for_each(|meanwhile| meanwhile());
        self.0.step()?.files[self.1].sync();
        Ok(())
    }
}
