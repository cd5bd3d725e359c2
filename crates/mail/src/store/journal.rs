//! The journal, which is the truth: files of frames, of which the newest is appended to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::RwLock;
use vinelog_core::encode;
use vinelog_disk::{Appender, Disk, FRAME_HEADER_BYTES, FileName, FrameFile, Group, Item};
use vinelog_registry::mail::{Addressee, Letter, MessageId};

use crate::Parcel;

const KIND: &str = "mail";

/// Stored data depends on the order of the variants.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Frame {
    /// Rows that were news, and the letter if that was.
    Keep(Parcel),
    /// With the next frame, all that is known of a message, written again so that its earlier frames can go.
    Whole(Parcel),
    /// Rows that other servers hold now, or receipts that have lapsed.
    Drop(MessageId, Vec<Addressee>),
}

#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct Location {
    pub(super) file: u32,
    pub(super) offset: u64,
    pub(super) length: u32,
}

pub(super) struct Journal {
    pub(super) disk: Arc<dyn Disk>,
    /// Each by its number, with its length.
    files: RwLock<BTreeMap<u32, (FileName, u64)>>,
}

/// The end of the journal, and the frames that are about to be added.
pub(super) struct Tail {
    active: Appender,
    group: Group,
}

impl Journal {
    /// Cuts a torn tail. There is no tail until something has been written.
    pub(super) fn open(disk: Arc<dyn Disk>, indexed: (u32, u64)) -> io::Result<(Self, Option<Tail>)> {
        FileName::remove_drafts(&*disk)?;
        // A process that was killed may have left a name unsynced.
        disk.sync_names()?;
        let (names, mut files, mut tail) = (FileName::list(&*disk, KIND)?, BTreeMap::new(), None);
        for name in &names {
            let file = FrameFile::open(&*disk, *name)?;
            let mut length = file.size()?;
            if names.last() == Some(name) {
                let active = Appender::resume(file, if indexed.0 == name.number { indexed.1.min(length) } else { 0 })?;
                (length, tail) = (active.end(), Some(Tail { active, group: Group::default() }));
            }
            files.insert(name.number, (*name, length));
        }
        Ok((Self { disk, files: files.into() }, tail))
    }

    pub(super) fn end(&self) -> (u32, u64) {
        self.files.read().last_key_value().map_or((0, 0), |(number, (_, length))| (*number, *length))
    }

    pub(super) fn oldest(&self) -> Option<FileName> {
        self.files.read().values().next().map(|(name, _)| *name)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.read().values().map(|(_, length)| length).sum()
    }

    /// Starts a new file.
    pub(super) fn roll(&self, tail: &mut Option<Tail>) -> io::Result<()> {
        tail.iter_mut().try_for_each(|tail| tail.active.finish())?;
        let name = FileName::new(KIND, self.end().0 + 1, 0)?;
        *tail = Some(Tail { active: Appender::create(&*self.disk, name, |_| Ok(()))?, group: Group::default() });
        self.files.write().insert(name.number, (name, 0));
        Ok(())
    }

    /// Makes the frames that were pushed durable.
    pub(super) fn commit(&self, tail: &mut Tail) -> io::Result<()> {
        let mut group = std::mem::take(&mut tail.group);
        if !group.is_empty() {
            tail.active.commit(&mut group)?;
            self.files.write().insert(tail.active.file().name().number, (tail.active.file().name(), tail.active.end()));
        }
        Ok(())
    }

    /// The letter there, unless it is damaged or its file is gone.
    pub(super) fn letter(&self, location: Location) -> io::Result<Option<Arc<Letter>>> {
        let file = self.files.read().get(&location.file).map(|(name, _)| FrameFile::open(&*self.disk, *name));
        let Some(file) = file.transpose()? else { return Ok(None) };
        let bytes = file.read(location.offset, location.length as usize)?;
        Ok(
            match file
                .is_intact(location.offset, &bytes)
                .then(|| Frame::try_from_slice(&bytes[FRAME_HEADER_BYTES..]))
                .transpose()?
            {
                Some(Frame::Keep(parcel) | Frame::Whole(parcel)) => parcel.letter,
                _ => None,
            },
        )
    }

    /// Gives `take` each frame from `start` on while that wants more, and returns where it stopped. Damage goes to `faults`.
    pub(super) fn walk<E: From<io::Error>>(
        &self,
        start: (u32, u64),
        faults: &mut Vec<String>,
        mut take: impl FnMut(Frame, Location) -> Result<bool, E>,
    ) -> Result<(u32, u64), E> {
        let files: Vec<_> = self.files.read().range(start.0..).map(|(_, file)| *file).collect();
        for (name, length) in files {
            let from = if name.number == start.0 { start.1 } else { 0 };
            let mut scanner = FrameFile::open(&*self.disk, name)?.scan(from, length)?;
            while let Some(item) = scanner.next_item()? {
                match item {
                    Item::Gap(bytes) => {
                        faults.push(format!("{name}: bytes {} to {} are damaged", bytes.start, bytes.end))
                    }
                    Item::Frame { place, body } => {
                        let location = Location {
                            file: name.number,
                            offset: place.start,
                            length: (place.end - place.start) as u32,
                        };
                        if !take(Frame::try_from_slice(body)?, location)? {
                            return Ok((name.number, place.end));
                        }
                    }
                }
            }
        }
        Ok(self.end())
    }

    /// Removes a file, or sets it aside.
    pub(super) fn retire(&self, name: FileName, is_damaged: bool) -> io::Result<()> {
        let mut files = self.files.write();
        if is_damaged {
            tracing::error!("{name} has damage, and is kept as damaged-{name}");
            self.disk.rename(&name.to_string(), &format!("damaged-{name}"))?;
        } else {
            self.disk.remove(&name.to_string())?;
        }
        files.remove(&name.number);
        drop(files);
        self.disk.sync_names()
    }
}

impl Tail {
    /// Returns where the frame will lie.
    pub(super) fn push(&mut self, frame: &Frame) -> Location {
        let start = self.group.push(&[&encode(frame)]);
        let (file, offset) = (self.active.file().name().number, self.active.end() + start);
        Location { file, offset, length: (self.group.len_bytes() - start) as u32 }
    }

    pub(super) fn pushed_bytes(&self) -> u64 {
        self.group.len_bytes()
    }

    pub(super) fn discard(&mut self) {
        self.group = Group::default();
    }
}
