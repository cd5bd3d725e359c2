//! Copying batches between stores, mending with them, and rewinding.

use std::sync::Arc;

use vinelog_core::Retention;
use vinelog_disk::Disk;
use vinelog_store::{CheckedBatch, Standing, Store, StoreError};
use vinelog_testkit::{SimDisk, for_seeds};

use crate::model::{Model, SIZES, open, random_records};

fn grow(model: &mut Model, store: &Store, rng: &mut fastrand::Rng, batches: usize, now_ms: u64) {
    for _ in 0..batches {
        let count = rng.usize(1..200);
        model.append(store, random_records(rng, count), now_ms).unwrap();
    }
}

fn copy(model: &Model, from: &Store, to: &Store) {
    let (source, log) = (from.log(&model.log.id()).unwrap(), to.create(&model.log).unwrap());
    let view = from.view(&source).unwrap();
    if let Some(base) = view.base_after(log.size()).unwrap() {
        to.restart_at(&log, base).unwrap();
    }
    while log.size() < source.size() {
        let mut tree = log.tip().tree().clone();
        for batch in view.batches(log.size()).unwrap() {
            let checked = CheckedBatch::after(log.clone(), &mut tree, batch.leaves, batch.signature).unwrap();
            to.stage(checked, batch.arrival_ms, Result::unwrap).unwrap();
        }
        to.commit();
    }
}

#[test]
fn a_rewind_is_whole_or_absent_after_a_power_cut_and_the_other_branch_never_returns() {
    for_seeds(3, |rng| {
        let base = SimDisk::default();
        let store = open(&base);
        let mut loser = Model::created(&store, Retention::All);
        grow(&mut loser, &store, rng, 4, 0);
        let common = loser.twin();
        store.maintain(0).unwrap();
        grow(&mut loser, &store, rng, 5, 0);
        drop(store);
        for step in 0.. {
            let (disk, mut winner) = (base.reboot(rng), common.twin());
            let store = open(&disk);
            disk.lose_power_at(step);
            let was_rewound = store.rewind(&store.log(&loser.log.id()).unwrap(), common.acknowledged).is_ok();
            let (has_failed, disk) = (disk.has_failed(), disk.reboot(rng));
            let store = open(&disk);
            let log = store.log(&loser.log.id()).unwrap();
            if log.size() == loser.acknowledged && !was_rewound {
                loser.check(&store);
                store.rewind(&log, common.acknowledged).unwrap();
            }
            assert_eq!(log.size(), common.acknowledged, "step {step}");
            grow(&mut winner, &store, rng, 3, 0);
            winner.check(&store);
            [0, 20_000].into_iter().take(rng.usize(..3)).for_each(|now_ms| store.maintain(now_ms).unwrap());
            for reopen in [Store::open, Store::rebuild] {
                let store = reopen(Arc::new(disk.reboot(rng)), SIZES).unwrap().0;
                assert_eq!(
                    (winner.ends(&store).1.size, store.audit().unwrap().findings),
                    (winner.acknowledged, vec![])
                );
                winner.check(&store);
            }
            if !has_failed {
                break;
            }
        }
    });
}

#[test]
fn a_copy_that_was_dropped_frees_its_space_and_can_be_made_again() {
    for_seeds(5, |rng| {
        let (disk, source) = (SimDisk::default(), open(&SimDisk::default()));
        let (store, mut model) = (open(&disk), Model::created(&source, Retention::All));
        grow(&mut model, &source, rng, 30, 0);
        copy(&model, &source, &store);
        let (log, standing) = (store.log(&model.log.id()).unwrap(), Standing { generation: 7, is_refilling: true });
        store.set_standing(&log, standing).unwrap();
        store.rewind(&log, 0).unwrap();
        [0, 20_000].into_iter().for_each(|now_ms| store.maintain(now_ms).unwrap());
        assert_eq!((log.size(), disk.used_bytes("segment")), (0, 0));
        copy(&model, &source, &store);
        let store = Store::rebuild(Arc::new(disk.reboot(rng)), SIZES).unwrap().0;
        model.check(&store);
        assert_eq!(store.log(&model.log.id()).unwrap().standing(), standing);
    });
}

#[test]
fn a_replica_that_fell_behind_a_trim_goes_on_from_there_and_brings_nothing_back() {
    for_seeds(10, |rng| {
        let (disk, source) = (SimDisk::default(), open(&SimDisk::default()));
        let (store, mut model) = (open(&disk), Model::created(&source, Retention::Seconds(10)));
        grow(&mut model, &source, rng, 2, 0);
        copy(&model, &source, &store);
        grow(&mut model, &source, rng, 5, 0);
        let (trimmed, later) = (model.acknowledged, rng.usize(..4));
        grow(&mut model, &source, rng, later, 8000);
        source.maintain(11_000).unwrap();
        copy(&model, &source, &store);
        for store in [store, open(&disk.reboot(rng)), Store::rebuild(Arc::new(disk.reboot(rng)), SIZES).unwrap().0] {
            assert_eq!(model.ends(&store).0, trimmed);
            model.check(&store);
        }
    });
}

#[test]
fn a_scrub_finds_any_flipped_bit_and_mending_leaves_no_trace_of_it() {
    for_seeds(60, |rng| {
        let (disk, source) = (SimDisk::default(), open(&SimDisk::default()));
        let (store, mut model) = (open(&disk), Model::created(&source, Retention::All));
        for _ in 0..6 {
            model.append(&source, random_records(rng, 3), 0).unwrap();
        }
        copy(&model, &source, &store);
        store.close().unwrap();
        let segment = disk.list().unwrap().into_iter().find(|name| name.starts_with("segment")).unwrap();
        disk.flip_bit(&segment, rng.usize(..disk.content(&segment).len() - 24));
        let reopen = if rng.bool() { Store::open } else { Store::rebuild };
        let store = reopen(Arc::new(disk.clone()), SIZES).unwrap().0;
        let log = store.log(&model.log.id()).unwrap();
        let Err(StoreError::Damaged(hit)) = store.view(&log).unwrap().scrub(0) else { panic!("it was not found") };

        let (leaves, checkpoint) = &model.batches[hit.start as usize / 3];
        let other = &model.batches[(hit.start as usize / 3 + 1) % 6].0;
        assert!(store.mend(&log, hit.start, other, checkpoint.signature).is_err());
        assert!(store.mend(&log, hit.start, leaves, checkpoint.signature).unwrap());
        let store = Store::rebuild(Arc::new(disk.reboot(rng)), SIZES).unwrap().0;
        assert_eq!(store.audit().unwrap().findings, []);
        model.check(&store);
    });
}
