//! The journal on a disk that loses power, fills up and rots.

use vinelog_core::epoch::Secret;
use vinelog_core::leaves::LeavesBuilder;
use vinelog_core::tree::{Summary, Tree};
use vinelog_disk::FileName;
use vinelog_testkit::{SimDisk, for_seeds};

use super::*;

/// A writer's keys, and a server that has every batch that ever left the journal.
struct World {
    log: LogId,
    key: SigningKey,
    secrets: Keyring,
    sent: Vec<Outgoing>,
    tree: Tree,
    /// Each record holds its own serial number. This many are known to be durable.
    stored: u64,
}

impl World {
    fn new() -> Self {
        let (key, secrets) = (Secret::generate().signing_key(), Secret::generate().keyring(&[]).unwrap());
        Self { log: LogId([1; 32]), key, secrets, sent: Vec::new(), tree: Tree::default(), stored: 0 }
    }

    fn signer(&self) -> Signer<'_> {
        Signer { log: self.log, key: &self.key, secrets: Some(&self.secrets) }
    }

    fn store(&mut self, journal: &mut Journal, count: u64, bytes: usize, signs: bool) -> io::Result<()> {
        let (mut records, start) = (LeavesBuilder::with_capacity(0), journal.state().end.records);
        (start..start + count).for_each(|serial| records.push(serial as i64, &vec![serial as u8; bytes]));
        let bookmark = Some(Bookmark { source: [1; 32], position: start + count, check: [0; 32] });
        let parcel = Parcel { records: records.finish(), bookmark };
        let outgoing = journal.commit(vec![parcel], signs.then(|| self.signer()).as_ref())?;
        self.stored = start + count;
        self.send(outgoing);
        Ok(())
    }

    /// A batch must be the very same as one sent before, or else continue the one history.
    fn send(&mut self, outgoing: Vec<Outgoing>) {
        for batch in outgoing {
            if batch.checkpoint.checkpoint.size <= self.tree.size() {
                assert!(self.sent.contains(&batch), "a second history was signed");
                continue;
            }
            self.tree.extend(&Summary::of(self.tree.size(), &batch.records));
            assert!(self.tree.matches(&batch.checkpoint.checkpoint), "a second history was signed");
            self.sent.push(batch);
        }
    }

    fn drain(&mut self, journal: &mut Journal) -> io::Result<()> {
        self.send(journal.unacknowledged(&self.signer())?.expect("nothing is damaged"));
        journal.acknowledge(self.tree.size());
        while journal.can_sign() {
            self.send(journal.commit(Vec::new(), Some(&self.signer()))?);
            journal.acknowledge(self.tree.size());
        }
        journal.settle(false)
    }

    fn work(&mut self, disk: &SimDisk, rng: &mut fastrand::Rng) -> io::Result<()> {
        let mut journal = open(disk)?;
        for _ in 0..14 {
            match rng.u8(..8) {
                0..=4 => self.store(&mut journal, rng.u64(1..5), rng.usize(..700), rng.bool())?,
                5 => self.drain(&mut journal)?,
                6 => journal.acknowledge(self.sent.last().map_or(0, |batch| batch.checkpoint.checkpoint.size)),
                _ => {
                    journal.settle(rng.bool())?;
                    journal = open(disk)?;
                    self.send(journal.unacknowledged(&self.signer())?.expect("nothing is damaged"));
                }
            }
        }
        Ok(())
    }

    /// A writer that never rests writes over its old files.
    fn stream(&mut self, disk: &SimDisk, rng: &mut fastrand::Rng) -> io::Result<()> {
        let (mut journal, mut has_recycled) = (open(disk)?, false);
        for _ in 0..16 {
            self.store(&mut journal, rng.u64(2..4), rng.usize(600..900), true)?;
            journal.acknowledge(self.tree.size());
            has_recycled |= journal.files.is_recycled;
        }
        journal.settle(true)?;
        assert!(disk.has_failed() || (has_recycled && FileName::list(disk, "journal")?.len() == 1));
        Ok(())
    }

    /// The serial numbers of the records that were sent, whose payloads are checked on the way.
    fn serials(&self) -> Vec<u64> {
        let leaves = self.sent.iter().flat_map(|batch| batch.records.iter());
        let serials = (0..).zip(leaves).map(|(index, leaf)| {
            let mut plain = Vec::new();
            self.secrets.record_key(index, leaf).unwrap().open(leaf, &mut plain).unwrap();
            assert!(plain.iter().all(|byte| *byte == leaf.time_ns() as u8));
            leaf.time_ns() as u64
        });
        serials.collect()
    }

    fn check_recovery(&mut self, disk: &SimDisk) {
        let mut journal = open(disk).unwrap();
        assert_eq!(journal.take_damage(), None, "a torn tail passed for damage");
        let end = journal.state().end.records;
        assert!(end >= self.stored, "{end} records are left of {}", self.stored);
        assert_eq!(journal.state().bookmarks.all.first().map_or(0, |bookmark| bookmark.position), end);
        self.drain(&mut journal).unwrap();
        self.store(&mut journal, 1, 10, true).unwrap();
        assert_eq!(self.serials(), (0..=end).collect::<Vec<_>>());
    }
}

impl Journal {
    fn commit(&mut self, parcels: Vec<Parcel>, signer: Option<&Signer<'_>>) -> io::Result<Vec<Outgoing>> {
        self.stage(parcels, signer).and_then(|staged| self.finish(staged))
    }
}

fn open(disk: &SimDisk) -> io::Result<Journal> {
    Ok(Journal { file_bytes: 4000, ..Journal::open(Arc::new(disk.clone()))? })
}

fn fail_each_step(seeds: u64, fail: fn(&SimDisk, u64), recover: fn(&SimDisk, &mut fastrand::Rng) -> SimDisk) {
    for_seeds(seeds, |rng| {
        let (seed, work) = (rng.u64(..), if rng.u8(..3) == 0 { World::stream } else { World::work });
        for step in 0.. {
            let (disk, mut world) = (SimDisk::default(), World::new());
            fail(&disk, step);
            let _ = work(&mut world, &disk, &mut fastrand::Rng::with_seed(seed));
            if !disk.has_failed() {
                assert!(step > 20);
                break;
            }
            world.check_recovery(&recover(&disk, rng));
        }
    });
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_and_signs_one_history() {
    fail_each_step(18, SimDisk::lose_power_at, SimDisk::reboot);
}

#[test]
fn nor_does_one_failed_call() {
    fail_each_step(6, SimDisk::fail_once_at, |disk, _| disk.clone());
    fail_each_step(6, SimDisk::fail_once_at, SimDisk::reboot);
}

#[test]
fn a_journal_that_filled_its_disk_still_drains_and_then_takes_more() {
    for_seeds(12, |rng| {
        let (disk, mut world) = (SimDisk::default(), World::new());
        disk.set_capacity(rng.u64(100_000..900_000));
        let mut journal = Journal::open(Arc::new(disk.clone())).unwrap();
        let (count, bytes) = (rng.u64(1..40), rng.usize(..2000));
        let error = std::iter::repeat_with(|| world.store(&mut journal, count, bytes, false)).find_map(Result::err);
        assert!(vinelog_disk::is_full(&error.unwrap()));

        let mut journal = Journal::open(Arc::new(disk.clone())).unwrap();
        world.drain(&mut journal).unwrap();
        assert_eq!(world.serials(), (0..world.stored).collect::<Vec<_>>());
        journal.settle(true).unwrap();
        for _ in 0..3 {
            let mut journal = Journal::open(Arc::new(disk.clone())).unwrap();
            world.store(&mut journal, 10, 2000, true).unwrap();
        }
    });
}

#[test]
fn acknowledged_records_leave_the_disk() {
    let (disk, mut world) = (SimDisk::default(), World::new());
    let mut journal = open(&disk).unwrap();
    (0..200).for_each(|_| world.store(&mut journal, 4, 1000, false).unwrap());
    assert_eq!(Journal::peek(&disk).unwrap().backlog().waiting, 800);
    world.drain(&mut journal).unwrap();
    assert_eq!(Journal::peek(&disk).unwrap().backlog(), Backlog::default());
    assert_eq!(FileName::list(&disk, "journal").unwrap().len(), 1);
    assert!(disk.used_bytes("") < IDLE_FILE_BYTES, "{}", disk.used_bytes(""));
}

#[test]
fn damage_is_reported_and_costs_only_the_entry_that_it_hit() {
    for_seeds(60, |rng| {
        let (disk, mut world) = (SimDisk::default(), World::new());
        let mut journal = open(&disk).unwrap();
        (0..12).for_each(|_| world.store(&mut journal, 2, 400, false).unwrap());
        drop(journal);
        let name = rng.choice(FileName::list(&disk, "journal").unwrap()).unwrap().to_string();
        let used = disk.content(&name).iter().rposition(|byte| *byte != 0).unwrap();
        disk.flip_bit(&name, rng.usize(..used));

        let mut journal = open(&disk).unwrap();
        world.drain(&mut journal).unwrap();
        let serials = world.serials();
        assert!(serials.is_sorted_by(|a, b| a < b) && serials.len() >= 22, "{serials:?}");
        assert!(serials.len() == 24 || journal.take_damage().is_some());
    });
}
