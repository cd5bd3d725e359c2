//! Damage is reported, costs only what it hit, and is never cut off or compacted away.

use std::sync::Arc;

use vinelog_core::Retention;
use vinelog_disk::{Disk, FRAME_HEADER_BYTES};
use vinelog_store::{Finding, Store, StoreError};
use vinelog_testkit::{SimDisk, for_seeds};

use crate::model::{Model, SIZES, open, random_records};

fn file(disk: &SimDisk, prefix: &str) -> String {
    disk.list().unwrap().into_iter().find(|name| name.starts_with(prefix)).unwrap()
}

fn find(disk: &SimDisk, name: &str, needle: &[u8]) -> usize {
    disk.content(name).windows(needle.len()).position(|window| window == needle).unwrap()
}

/// The runs of leaf indexes that the store says are damaged. All others must verify.
fn damaged(log: &Model, store: &Store) -> Vec<(u64, u64)> {
    let (mut next, mut runs) = (0, Vec::new());
    while next < log.acknowledged {
        match log.read(store, next, log.acknowledged) {
            Ok(records) => next += records.len() as u64,
            Err(StoreError::Damaged(run)) => {
                runs.push((run.start, run.end));
                next = run.end;
            }
            Err(error) => panic!("{error}"),
        }
    }
    runs
}

#[test]
fn a_flipped_bit_anywhere_costs_at_most_one_batch_with_or_without_the_index() {
    for_seeds(60, |rng| {
        let disk = SimDisk::default();
        let store = open(&disk);
        let mut logs = [Retention::All; 2].map(|keep| Model::created(&store, keep));
        for turn in 0..8 {
            let count = rng.usize(1..10);
            logs[turn % 2].append(&store, random_records(rng, count), 0).unwrap();
        }
        store.close().unwrap();
        drop(store);
        let segment = file(&disk, "segment");
        disk.flip_bit(&segment, rng.usize(..disk.content(&segment).len() - 24));
        let reopen = if rng.bool() { Store::open } else { Store::rebuild };
        let store = reopen(Arc::new(disk.clone()), SIZES).unwrap().0;

        assert!(matches!(store.audit().unwrap().findings[0], Finding::Bytes { .. }));
        let lost: u64 = logs.iter().flat_map(|log| damaged(log, &store)).map(|(start, end)| end - start).sum();
        assert!(lost < 10);
        logs.iter_mut().for_each(|log| log.append(&store, random_records(rng, 1), 0).unwrap());
    });
}

#[test]
fn in_a_large_batch_damage_costs_one_block() {
    let disk = SimDisk::default();
    let store = open(&disk);
    let mut log = Model::created(&store, Retention::All);
    log.append(&store, (0..1000).map(|n| (0, format!("<{n}>").into_bytes())).collect(), 0).unwrap();
    let segment = file(&disk, "segment");
    disk.flip_bit(&segment, find(&disk, &segment, b"<300>"));
    assert_eq!(damaged(&log, &store), [(256, 512)]);
}

#[test]
fn a_log_that_lost_a_whole_batch_and_the_index_serves_what_came_before_and_takes_nothing() {
    let disk = SimDisk::default();
    let store = open(&disk);
    let (mut log, mut doomed) = (Model::created(&store, Retention::All), Model::created(&store, Retention::All));
    for data in ["first", "second", "third"] {
        log.append(&store, vec![(0, data.into())], 0).unwrap();
    }
    doomed.append(&store, vec![(0, vec![0; 30_000])], 0).unwrap();
    drop(store);
    let segment = file(&disk, "segment");
    let second = find(&disk, &segment, b"second");
    disk.flip_bit(&segment, second);
    disk.flip_bit(&segment, second + 50);

    let store = Store::rebuild(Arc::new(disk.clone()), SIZES).unwrap().0;
    assert_eq!(log.read(&store, 0, 1).unwrap().len(), 1);
    assert!(store.view(&store.log(&log.log.id()).unwrap()).unwrap().is_severed());
    assert!(matches!(log.append(&store, vec![(0, Vec::new())], 0), Err(StoreError::Severed(1))));

    store.delete(&doomed.log.id()).unwrap();
    (0..3).for_each(|round| store.maintain(round * 10_000).unwrap());
    find(&disk, &segment, b"third");
}

#[test]
fn damage_to_the_index_or_to_one_catalog_costs_nothing() {
    for_seeds(40, |rng| {
        let disk = SimDisk::default();
        let store = open(&disk);
        let mut log = Model::created(&store, Retention::All);
        log.append(&store, random_records(rng, 700), 0).unwrap();
        store.close().unwrap();
        drop(store);
        let (index, catalog) = (file(&disk, "index"), file(&disk, "catalog"));
        let used: Vec<usize> =
            disk.content(&index).iter().enumerate().filter(|(_, byte)| **byte != 0).map(|(at, _)| at).collect();
        disk.flip_bit(&index, used[rng.usize(..used.len())]);
        disk.flip_bit(
            &catalog,
            rng.usize(..disk.content(&catalog).iter().rposition(|byte| *byte != 0).unwrap() - FRAME_HEADER_BYTES),
        );

        let (store, findings) = Store::open(Arc::new(disk.clone()), SIZES).unwrap();
        assert!(matches!(findings[..], [Finding::Bytes { .. }]));
        log.check(&store);
        store.maintain(0).unwrap();
        drop(store);
        log.check(&open(&disk));
    });
}
