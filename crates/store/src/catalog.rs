//! The catalog: which logs exist, where each is trimmed or rewound, and which were deleted.
//!
//! A lost entry would cost a whole log, so the catalog is written to two files. Changes can be applied in any order
//! and any number of times, so reading it is merging whatever is whole in all of its files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{Descriptor, LogId, encode};
use vinelog_disk::{Appender, Disk, FileName, FrameFile, Group, Item};

use crate::format::{LogKey, Stamp};
use crate::log::{Cut, Standing, Tip};
use crate::{ClockMark, Finding};

const KIND: &str = "catalog";
const COPIES: usize = 2;
/// The files are rewritten when they have doubled and grown by this much.
const SLACK_BYTES: u64 = 256 << 10;

pub(crate) struct Catalog {
    disk: Arc<dyn Disk>,
    contents: Contents,
    copies: Vec<Appender>,
    /// A copy is missing, damaged or behind.
    uneven: bool,
    rewritten_bytes: u64,
}

#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub(crate) enum Change {
    Create(Arc<Descriptor>),
    Trim(LogKey, Arc<Cut>),
    Delete(LogKey),
    Clock(ClockMark),
    Rewind(LogKey, Arc<Rewind>),
    /// Of two, the one with the larger number holds.
    Standing(LogKey, u64, Standing),
}

/// The start of a log's next life.
#[derive(Debug, Clone, BorshSerialize, BorshDeserialize)]
pub(crate) struct Rewind {
    /// The batches of earlier lives that end after this are dead.
    pub(crate) keep: u64,
    pub(crate) tip: Tip,
}

#[derive(Default)]
struct Contents {
    logs: HashMap<LogKey, Arc<Descriptor>>,
    cuts: HashMap<LogKey, Arc<Cut>>,
    deletions: HashSet<LogKey>,
    clock: Option<ClockMark>,
    rewinds: HashMap<LogKey, BTreeMap<u32, Arc<Rewind>>>,
    standings: HashMap<LogKey, (u64, Standing)>,
}

impl Catalog {
    pub(crate) fn open(disk: Arc<dyn Disk>, findings: &mut Vec<Finding>) -> io::Result<Self> {
        let (mut contents, mut copies, mut uneven) = (Contents::default(), Vec::new(), false);
        for name in FileName::list(&*disk, KIND)? {
            let copy = Appender::resume(FrameFile::open(&*disk, name)?, 0)?;
            let mut scanner = copy.file().scan(0, copy.end())?;
            while let Some(item) = scanner.next_item()? {
                match item {
                    Item::Frame { body, .. } => contents.apply(Change::try_from_slice(body)?),
                    Item::Gap(bytes) => {
                        findings.push(Finding::Bytes { file: name.to_string(), bytes });
                        uneven = true;
                    }
                }
            }
            copies.push(copy);
        }
        uneven |= copies.len() != COPIES || copies[0].end() != copies[1].end();
        let rewritten_bytes = contents.changes().map(|change| encode(&change).len() as u64).sum();
        Ok(Self { disk, contents, copies, uneven, rewritten_bytes })
    }

    /// Makes changes durable. One copy is enough for that, and [`Catalog::tidy`] restores the other.
    pub(crate) fn record(&mut self, changes: Vec<Change>) -> io::Result<()> {
        if self.copies.is_empty() {
            self.rewrite()?;
        }
        let mut group = Group::default();
        for change in &changes {
            group.push(&[&encode(change)]);
        }
        let mut errors: Vec<_> = self.copies.iter_mut().filter_map(|copy| copy.commit(&mut group).err()).collect();
        if errors.len() == self.copies.len() {
            return Err(errors.remove(0));
        }
        self.uneven |= !errors.is_empty();
        changes.into_iter().for_each(|change| self.contents.apply(change));
        Ok(())
    }

    /// Rewrites the files if they are uneven, or mostly outdated.
    pub(crate) fn tidy(&mut self) -> io::Result<()> {
        let bloated = self.copies.iter().any(|copy| copy.end() > 2 * self.rewritten_bytes + SLACK_BYTES);
        if self.uneven || bloated { self.rewrite() } else { Ok(()) }
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let old = FileName::list(&*self.disk, KIND)?;
        let number = old.last().map_or(0, |name| name.number + 1);
        let write = |copy: &mut Appender| {
            let mut group = Group::default();
            for change in self.contents.changes() {
                group.push(&[&encode(&change)]);
                if group.len_bytes() > SLACK_BYTES {
                    copy.append(&mut std::mem::take(&mut group))?;
                }
            }
            copy.append(&mut group).map(drop)
        };
        let first = Appender::create(&*self.disk, FileName::new(KIND, number, 0)?, write)?;
        let second = Appender::create(&*self.disk, FileName::new(KIND, number + 1, 0)?, write);
        // Repeated failures must not pile up copies.
        let second = second.inspect_err(|_| drop(self.disk.remove(&first.file().name().to_string())))?;
        (self.rewritten_bytes, self.uneven) = (first.end(), false);
        self.copies = vec![first, second];
        old.iter().try_for_each(|name| self.disk.remove(&name.to_string()))
    }

    /// Each log, and its cut if it has been trimmed.
    pub(crate) fn logs(&self) -> impl Iterator<Item = (LogKey, Arc<Descriptor>, Option<Arc<Cut>>)> {
        self.contents.logs.iter().map(|(key, log)| (*key, log.clone(), self.contents.cuts.get(key).cloned()))
    }

    pub(crate) fn knows(&self, key: LogKey) -> bool {
        self.contents.logs.contains_key(&key) || self.contents.deletions.contains(&key)
    }

    pub(crate) fn is_deleted(&self, key: LogKey) -> bool {
        self.contents.deletions.contains(&key)
    }

    /// Whether a batch may be dropped. None may be of a log that the catalog lacks.
    pub(crate) fn is_dead(&self, batch: &Stamp) -> bool {
        let trimmed = self.contents.cuts.get(&batch.log).map_or(0, |cut| cut.base.tree.size());
        let mut rewinds = self.contents.rewinds.get(&batch.log).into_iter().flatten();
        self.is_deleted(batch.log)
            || batch.end <= trimmed
            || rewinds.any(|(life, rewind)| *life > batch.life && batch.end > rewind.keep)
    }

    pub(crate) fn last_rewind(&self, key: LogKey) -> Option<&Rewind> {
        Some(self.contents.rewinds.get(&key)?.last_key_value()?.1)
    }

    /// A log's standing, and how often it was set.
    pub(crate) fn standing(&self, key: LogKey) -> (u64, Standing) {
        self.contents.standings.get(&key).copied().unwrap_or_default()
    }

    pub(crate) fn clock_mark(&self) -> Option<ClockMark> {
        self.contents.clock
    }
}

impl Contents {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Create(log) => {
                let key = LogKey::of(&LogId::of(&log.metadata));
                if !self.deletions.contains(&key) {
                    self.logs.insert(key, log);
                }
            }
            Change::Trim(key, cut) => {
                let later =
                    self.cuts.get(&key).is_none_or(|known| (known.base.life, known.first) < (cut.base.life, cut.first));
                if later && !self.deletions.contains(&key) {
                    self.cuts.insert(key, cut);
                }
            }
            Change::Delete(key) => {
                self.logs.remove(&key);
                self.cuts.remove(&key);
                self.rewinds.remove(&key);
                self.standings.remove(&key);
                self.deletions.insert(key);
            }
            Change::Rewind(key, _) | Change::Standing(key, ..) if self.deletions.contains(&key) => {}
            Change::Rewind(key, rewind) => drop(self.rewinds.entry(key).or_default().insert(rewind.tip.life, rewind)),
            Change::Standing(key, count, standing) => {
                if self.standings.get(&key).is_none_or(|known| known.0 <= count) {
                    self.standings.insert(key, (count, standing));
                }
            }
            Change::Clock(mark) => {
                if self.clock.is_none_or(|known| known.age_ms <= mark.age_ms) {
                    self.clock = Some(mark);
                }
            }
        }
    }

    fn changes(&self) -> impl Iterator<Item = Change> {
        let logs = self.logs.values().cloned().map(Change::Create);
        let cuts = self.cuts.iter().map(|(key, cut)| Change::Trim(*key, cut.clone()));
        let rewinds =
            self.rewinds.iter().flat_map(|(key, all)| all.values().map(|one| Change::Rewind(*key, one.clone())));
        let standings = self.standings.iter().map(|(key, (count, standing))| Change::Standing(*key, *count, *standing));
        logs.chain(cuts)
            .chain(rewinds)
            .chain(standings)
            .chain(self.deletions.iter().copied().map(Change::Delete))
            .chain(self.clock.map(Change::Clock))
    }
}
