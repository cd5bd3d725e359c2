//! The files of values. Each frame is one version, and the newest file is appended to.
//!
//! Space is freed by writing again what is still kept of the oldest file, and removing that. Always taking the oldest
//! means that no frame outlasts the one that replaced it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use borsh::BorshDeserialize;
use vinelog_core::encode;
use vinelog_core::value::{Content, Kept, Slot};
use vinelog_disk::{Appender, Disk, FRAME_HEADER_BYTES, FileName, FrameFile, Group, Item};

use crate::index::{Index, Location};
use crate::{Limits, Now, Shelf, Summary, client_of};

const KIND: &str = "values";
const SMALLEST_FILE_BYTES: u64 = 64 << 10;
const LARGEST_FILE_BYTES: u64 = 256 << 20;
/// Puts wait for no more than this of a compaction.
const MOVED_AT_ONCE_BYTES: u64 = 256 << 10;
const SWEPT_AT_ONCE: usize = 4096;
const SWEEPS_PER_ROUND: usize = 16;

/// Each file by its number, with its length.
pub(crate) type Names = BTreeMap<u32, (FileName, u64)>;

#[derive(Default)]
pub(crate) struct Writer {
    active: Option<Appender>,
    next_number: u32,
}

impl Shelf {
    /// Opens the shelf on `disk`, or starts one there, and returns it with the damage that it came across.
    pub fn open(disk: Arc<dyn Disk>, limits: Limits, now: Now) -> io::Result<(Self, Vec<String>)> {
        FileName::remove_drafts(&*disk)?;
        // A process that was killed may have left a name unsynced.
        disk.sync_names()?;
        let (files, mut index) = (FileName::list(&*disk, KIND)?, Index::new(limits));
        let (mut writer, mut names, mut faults) = (Writer::default(), Names::new(), Vec::new());
        index.allocator(now);
        for name in &files {
            let file = FrameFile::open(&*disk, *name)?;
            writer.active = (files.last() == Some(name)).then(|| Appender::resume(file.clone(), 0)).transpose()?;
            let end = writer.active.as_ref().map_or_else(|| file.size(), |active| Ok(active.end()))?;
            let take = |kept: Kept, location| {
                let version = Summary::of(&kept.signed, kept.until_ms);
                if version.until_ms > now.floor_ms {
                    index.merge(&client_of(&kept.signed.author), &version, location);
                }
                Ok(())
            };
            faults.extend(walk(&file, end, take)?);
            writer.next_number = name.number + 1;
            names.insert(name.number, (*name, end));
        }
        let (writer, names, index) = (writer.into(), names.into(), index.into());
        Ok((Self { disk, limits, writer, names, index, staged: Vec::new().into() }, faults))
    }

    /// Writes all that is staged with one sync, shows it to readers, and only then reports on it.
    pub fn commit(&self) {
        let (versions, waiting): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.staged.lock()).into_iter().unzip();
        let mut writer = self.writer.lock();
        let news = self.news(versions.into_iter().flatten());
        let written = news.and_then(|news| self.write(&mut writer, news, |_, _| true)).map_err(Arc::new);
        drop(writer);
        waiting.into_iter().for_each(|done| done(written.clone()));
    }

    /// Reads the versions in those of the slots that have one. A damaged one is dropped, for another server to hand
    /// over again. This blocks.
    pub fn load(&self, slots: impl IntoIterator<Item = Slot>) -> io::Result<Vec<Kept>> {
        let (mut open, mut versions) = (None::<FrameFile>, Vec::new());
        for slot in slots {
            let names = self.names.read();
            let Some((version, location)) = self.index.lock().locate(&slot) else { continue };
            if open.as_ref().is_none_or(|file| file.name().number != location.file) {
                open = names.get(&location.file).map(|(name, _)| FrameFile::open(&*self.disk, *name)).transpose()?;
            }
            drop(names);
            match open.as_ref().map(|file| read(file, location)).transpose()?.flatten() {
                Some(kept) => versions.push(Kept { until_ms: version.until_ms, ..kept }),
                None => {
                    tracing::error!("a value is damaged on this disk");
                    self.forget(&version);
                }
            }
        }
        Ok(versions)
    }

    /// Drops what has lapsed, and frees its space. Call it about once a second.
    pub fn maintain(&self, now: Now) -> io::Result<()> {
        self.index.lock().end_reservations(now);
        (0..SWEEPS_PER_ROUND).find(|_| self.index.lock().sweep(now, SWEPT_AT_ONCE));
        let files: Vec<FileName> = self.names.read().values().map(|(name, _)| *name).collect();
        let is_wasteful =
            |_: &FileName| self.file_bytes() > self.index.lock().live_bytes() / 2 * 3 + SMALLEST_FILE_BYTES;
        files.into_iter().take_while(is_wasteful).try_for_each(|name| self.compact(now, name))
    }

    /// What the files take.
    pub fn file_bytes(&self) -> u64 {
        self.names.read().values().map(|(_, bytes)| bytes).sum()
    }

    /// For each slot that these versions change, the one to write. A frame says for itself how long it is kept, so an old
    /// version that extends a slot has the newest written again.
    fn news(&self, versions: impl Iterator<Item = Kept>) -> io::Result<Vec<(Summary, Kept)>> {
        let mut news = HashMap::<Slot, (Summary, Kept)>::new();
        for kept in versions {
            let new = Summary::of(&kept.signed, kept.until_ms);
            let old = news.get(&new.slot).map(|(staged, _)| *staged).or_else(|| self.index.lock().get(&new.slot));
            let newest = match old {
                Some(old) if !new.adds_to(&old) => continue,
                Some(old) if old.stamp > new.stamp => match news.remove(&new.slot) {
                    Some((_, staged)) => staged,
                    None => self.load([new.slot])?.pop().unwrap_or(kept),
                },
                _ => kept,
            };
            let until_ms = old.map_or(0, |old| old.until_ms).max(new.until_ms);
            let version = if newest.signed.stamp == new.stamp { new } else { Summary::of(&newest.signed, 0) };
            news.insert(new.slot, (Summary { until_ms, ..version }, newest));
        }
        Ok(news.into_values().collect())
    }

    fn compact(&self, now: Now, name: FileName) -> io::Result<()> {
        let mut writer = self.writer.lock();
        if writer.next_number == name.number + 1 {
            writer.close()?;
        }
        drop(writer);
        let (mut found, mut bytes) = (Vec::new(), 0);
        let take = |kept: Kept, location: Location| {
            let slot = kept.signed.slot();
            if self.index.lock().locate(&slot).is_some_and(|(_, current)| current == location) {
                bytes += u64::from(location.length);
                found.push((slot, location, kept));
            }
            if bytes < MOVED_AT_ONCE_BYTES {
                return Ok(());
            }
            bytes = 0;
            self.write_again(now, std::mem::take(&mut found))
        };
        let faults = walk(&FrameFile::open(&*self.disk, name)?, u64::MAX, take)?;
        self.write_again(now, found)?;
        self.names.write().remove(&name.number);
        if faults.is_empty() {
            self.disk.remove(&name.to_string())?;
        } else {
            tracing::error!("{}; the file is kept as damaged-{name}", faults[0]);
            self.disk.rename(&name.to_string(), &format!("damaged-{name}"))?;
        }
        self.disk.sync_names()
    }

    fn write_again(&self, now: Now, found: Vec<(Slot, Location, Kept)>) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let (mut index, mut versions) = (self.index.lock(), Vec::new());
        for (slot, location, mut kept) in found {
            let Some((mut version, _)) = index.locate(&slot).filter(|(_, current)| *current == location) else {
                continue;
            };
            if version.until_ms <= now.floor_ms {
                index.remove(&slot);
                continue;
            }
            if version.stamp.expires_ms <= now.floor_ms {
                (kept.signed.content, version.data_bytes) = (Content::Digest(kept.signed.content.digest()), 0);
            }
            versions.push((version, kept));
        }
        drop(index);
        // One that is forgotten during the sync must not come back.
        self.write(&mut writer, versions, |index, slot| index.get(slot).is_some())
    }

    fn write(
        &self,
        writer: &mut Writer,
        versions: Vec<(Summary, Kept)>,
        is_wanted: fn(&Index, &Slot) -> bool,
    ) -> io::Result<()> {
        if versions.is_empty() {
            return Ok(());
        }
        let full_bytes = (self.limits.capacity_bytes / 16).clamp(SMALLEST_FILE_BYTES, LARGEST_FILE_BYTES);
        if writer.active.as_ref().is_some_and(|active| active.end() >= full_bytes) {
            writer.close()?;
        }
        let active = match &mut writer.active {
            Some(active) => active,
            none => {
                let active = Appender::create(&*self.disk, FileName::new(KIND, writer.next_number, 0)?, |_| Ok(()))?;
                writer.next_number += 1;
                self.names.write().insert(active.file().name().number, (active.file().name(), 0));
                none.insert(active)
            }
        };
        let mut group = Group::default();
        let mut push = |(version, kept): (Summary, Kept)| {
            let client = client_of(&kept.signed.author);
            let start = group.push(&[&encode(&Kept { until_ms: version.until_ms, ..kept })]);
            (client, version, start, group.len_bytes() - start)
        };
        let frames: Vec<_> = versions.into_iter().map(&mut push).collect();
        let (offset, name) = (active.commit(&mut group)?, active.file().name());
        self.names.write().insert(name.number, (name, active.end()));
        let mut index = self.index.lock();
        for (client, version, start, length) in frames {
            if is_wanted(&index, &version.slot) {
                let location = Location { file: name.number, offset: (offset + start) as u32, length: length as u32 };
                index.merge(&client, &version, location);
            }
        }
        Ok(())
    }
}

impl Writer {
    fn close(&mut self) -> io::Result<()> {
        self.active.as_mut().map_or(Ok(()), Appender::finish)?;
        self.active = None;
        Ok(())
    }
}

/// Gives each version before `end` to `take`, and returns what is damaged.
fn walk(file: &FrameFile, end: u64, mut take: impl FnMut(Kept, Location) -> io::Result<()>) -> io::Result<Vec<String>> {
    let (mut scanner, mut faults) = (file.scan(0, end)?, Vec::new());
    while let Some(item) = scanner.next_item()? {
        match item {
            Item::Frame { place, body } => {
                let (offset, length) = (place.start as u32, (place.end - place.start) as u32);
                take(Kept::try_from_slice(body)?, Location { file: file.name().number, offset, length })?;
            }
            Item::Gap(bytes) => {
                faults.push(format!("{}: bytes {} to {} are damaged", file.name(), bytes.start, bytes.end))
            }
        }
    }
    Ok(faults)
}

fn read(file: &FrameFile, location: Location) -> io::Result<Option<Kept>> {
    let frame = file.read(location.offset.into(), location.length as usize)?;
    file.is_intact(location.offset.into(), &frame)
        .then(|| Kept::try_from_slice(&frame[FRAME_HEADER_BYTES..]))
        .transpose()
}
