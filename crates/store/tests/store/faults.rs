//! Power cuts, failed calls and full disks, at every step.

use std::sync::Arc;

use vinelog_core::Retention;
use vinelog_store::{Sizes, Store, StoreError};
use vinelog_testkit::{SimDisk, for_seeds};

use crate::model::{Model, SIZES, open, random_records};

struct World {
    logs: [Model; 3],
    created: usize,
    /// The third log's deletion was asked for, and then acknowledged.
    deleted: (bool, bool),
}

impl World {
    fn new() -> Self {
        let logs = [Retention::All, Retention::Bytes(3000), Retention::All].map(Model::new);
        Self { logs, created: 0, deleted: (false, false) }
    }

    /// Creates, appends, rolls segments, indexes, trims, deletes and compacts, going on after any failure.
    fn run(&mut self, disk: &SimDisk) -> Option<Store> {
        let mut rng = fastrand::Rng::with_seed(1);
        let store = Store::open(Arc::new(disk.clone()), SIZES).ok()?.0;
        for round in 0..6 {
            while self.created < 3 && store.create(&self.logs[self.created].log).is_ok() {
                self.created += 1;
            }
            for (log, count) in self.logs.iter_mut().zip([1 + round * 9, 330, 150]).take(self.created) {
                let _ = log.append(&store, random_records(&mut rng, count), 0);
            }
            if round == 3 {
                self.deleted = (true, store.delete(&self.logs[2].log.id()).is_ok());
            }
            if round % 2 == 1 {
                let _ = store.maintain(round as u64 * 10_000);
            }
        }
        Some(store)
    }

    fn check(&mut self, store: &Store) {
        let third = store.log(&self.logs[2].log.id());
        assert!(!(self.deleted.1 && third.is_some()), "a deleted log came back");
        let live = if self.deleted.0 && third.is_none() { self.created.min(2) } else { self.created };
        for log in &mut self.logs[..live] {
            log.check(store);
            log.append(store, vec![(0, b"after".to_vec())], 0).unwrap();
        }
        store.maintain(100_000).unwrap();
        self.logs[..live].iter().for_each(|log| log.check(store));
        assert_eq!(store.audit().unwrap().findings, []);
    }
}

#[test]
fn after_a_power_cut_at_any_step_the_store_opens_with_all_it_acknowledged() {
    for_seeds(1, |rng| {
        for step in 0.. {
            let (disk, mut world) = (SimDisk::default(), World::new());
            disk.lose_power_at(step);
            let _store = world.run(&disk);
            // The power goes again during recovery.
            let again = disk.reboot(rng);
            again.lose_power_at(rng.u64(..25));
            let _recovering = Store::open(Arc::new(again.clone()), SIZES);
            world.check(&open(&again.reboot(rng)));
            if !disk.has_failed() {
                assert!(step > 200, "the workload has only {step} steps");
                break;
            }
        }
    });
}

#[test]
fn after_any_one_call_fails_the_store_goes_on() {
    for_seeds(1, |rng| {
        for step in 0.. {
            let (disk, mut world) = (SimDisk::default(), World::new());
            disk.fail_once_at(step);
            let store = world.run(&disk);
            if !disk.has_failed() {
                break;
            }
            world.check(&store.unwrap_or_else(|| open(&disk)));
            world.check(&open(&disk.reboot(rng)));
        }
    });
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers() {
    let (disk, mut rng) = (SimDisk::default(), fastrand::Rng::with_seed(0));
    let sizes = Sizes { reserve_bytes: 2 << 20, ..SIZES };
    let open = |disk: &SimDisk| Store::open(Arc::new(disk.clone()), sizes).unwrap().0;
    let store = open(&disk);
    let (mut log, mut doomed) = (Model::created(&store, Retention::All), Model::created(&store, Retention::All));
    doomed.append(&store, vec![(0, vec![0; 1 << 20])], 0).unwrap();
    disk.set_capacity(disk.used_bytes("") + sizes.reserve_bytes + 200_000);
    let refusal = (0..100).find_map(|_| log.append(&store, random_records(&mut rng, 200), 0).err());
    assert!(matches!(refusal, Some(StoreError::Full)), "{refusal:?}");
    log.check(&store);

    // Something else takes the reserve too, and the server restarts.
    disk.set_capacity(0);
    let _ = store.maintain(0);
    log.check(&store);
    drop(store);
    let store = open(&disk);
    assert!(matches!(log.append(&store, random_records(&mut rng, 200), 0), Err(StoreError::Full)));
    log.check(&store);

    disk.set_capacity(disk.used_bytes("") + sizes.reserve_bytes);
    store.delete(&doomed.log.id()).unwrap();
    store.maintain(0).unwrap();
    log.append(&store, random_records(&mut rng, 200), 0).unwrap();
    assert_eq!(log.acknowledged, log.records.len() as u64);
    log.check(&store);
}
