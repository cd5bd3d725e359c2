//! The segment files, of which only a few are open at once.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use vinelog_disk::{Disk, FileName, FrameFile};

use crate::format::SegmentId;

const KIND: &str = "segment";
const MAX_OPEN_FILES: usize = 32;

pub(crate) struct Segments {
    disk: Arc<dyn Disk>,
    files: Mutex<Files>,
}

struct Files {
    names: BTreeMap<SegmentId, FileName>,
    /// The most recently used is last.
    open: VecDeque<FrameFile>,
}

impl SegmentId {
    pub(crate) fn of(name: FileName) -> Self {
        Self { number: name.number, generation: name.generation }
    }

    pub(crate) fn new_name(self) -> io::Result<FileName> {
        FileName::new(KIND, self.number, self.generation)
    }
}

impl Segments {
    pub(crate) fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let names = FileName::list(&*disk, KIND)?.into_iter().map(|name| (SegmentId::of(name), name)).collect();
        Ok(Self { disk, files: Mutex::new(Files { names, open: VecDeque::new() }) })
    }

    /// All segments, oldest first.
    pub(crate) fn ids(&self) -> Vec<SegmentId> {
        self.files.lock().names.keys().copied().collect()
    }

    /// The file of a segment, unless it is missing.
    pub(crate) fn file(&self, id: SegmentId) -> io::Result<Option<FrameFile>> {
        let mut files = self.files.lock();
        let Some(name) = files.names.get(&id).copied() else { return Ok(None) };
        let cached = files.open.iter().rposition(|file| file.name() == name).and_then(|at| files.open.remove(at));
        let file = match cached.map_or_else(|| FrameFile::open(&*self.disk, name), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        if files.open.len() == MAX_OPEN_FILES {
            files.open.pop_front();
        }
        files.open.push_back(file.clone());
        Ok(Some(file))
    }

    pub(crate) fn add(&self, name: FileName) {
        self.files.lock().names.insert(SegmentId::of(name), name);
    }

    pub(crate) fn remove(&self, id: SegmentId) -> io::Result<()> {
        let Some(name) = self.files.lock().names.get(&id).copied() else { return Ok(()) };
        self.disk.remove(&name.to_string())?;
        let mut files = self.files.lock();
        files.names.remove(&id);
        files.open.retain(|file| file.name() != name);
        Ok(())
    }
}
