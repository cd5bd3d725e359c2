//! What the store takes, and what it gives back.

use std::sync::Arc;

use vinelog_core::Retention;
use vinelog_core::tree::TimeSpan;
use vinelog_store::{Store, StoreError};
use vinelog_testkit::{SimDisk, for_seeds};

use crate::model::{Model, SIZES, open, random_records};

#[test]
fn any_range_of_any_log_verifies_through_indexing_restarts_and_rebuilds() {
    for_seeds(12, |rng| {
        let disk = SimDisk::default();
        let mut store = open(&disk);
        let keeps = [Retention::All, Retention::Bytes(9000), Retention::Seconds(20)];
        let mut logs = keeps.map(|keep| Model::created(&store, keep));
        for second in 0..70 {
            let log = &mut logs[rng.usize(..3)];
            let count = if rng.bool() { rng.usize(1..4) } else { rng.usize(1..600) };
            log.append(&store, random_records(rng, count), second * 1000).unwrap();
            let (first, head) = log.ends(&store);
            let from = rng.u64(first..head.size);
            log.read(&store, from, rng.u64(from + 1..=head.size)).unwrap();
            match rng.u8(..12) {
                0..4 => store.maintain(second * 1000).unwrap(),
                4 => store = (drop(store), open(&disk)).1,
                5 => store = (drop(store), Store::rebuild(Arc::new(disk.clone()), SIZES).unwrap().0).1,
                _ => {}
            }
        }
        logs.iter().for_each(|log| log.check(&store));
        assert_eq!(store.audit().unwrap().findings, []);
    });
}

#[test]
fn a_time_range_covers_all_that_a_scan_finds() {
    for_seeds(10, |rng| {
        let store = open(&SimDisk::default());
        let keep = if rng.bool() { Retention::All } else { Retention::Bytes(30_000) };
        let (mut log, mut time) = (Model::created(&store, keep), 0);
        for _ in 0..40 {
            let mut record = |_| {
                time += if rng.u32(..2500) == 0 { -rng.i64(1..900) } else { rng.i64(0..3) };
                (time, Vec::new())
            };
            let records = (0..300).map(&mut record).collect::<Vec<_>>();
            log.append(&store, records[..rng.usize(1..300)].to_vec(), 0).unwrap();
            if rng.bool() {
                store.maintain(0).unwrap();
            }
            let (first, head) = log.ends(&store);
            let min = log.records[rng.usize(..log.records.len())].0;
            let wanted = TimeSpan { min, max: min + rng.i64(0..200) };
            let stored = store.log(&log.log.id()).unwrap();
            let (ordered, proof) = store.view(&stored).unwrap().locate(first, wanted).unwrap();
            let runs = [vec![ordered], proof.check(&head, wanted).unwrap()].concat();
            for index in
                (first..head.size).filter(|index| wanted.overlaps(TimeSpan::at(log.records[*index as usize].0)))
            {
                assert!(runs.iter().any(|run| run.contains(&index)), "{index} is not in {runs:?}");
            }
        }
    });
}

#[test]
fn a_time_lookup_and_a_restart_read_little() {
    let disk = SimDisk::default();
    let store = open(&disk);
    let mut log = Model::created(&store, Retention::All);
    for batch in 0..60 {
        log.append(&store, (0..500).map(|n| (batch * 500 + n, vec![0; 500])).collect(), 0).unwrap();
    }
    store.close().unwrap();
    drop(store);
    let before = disk.bytes_read();
    let store = open(&disk);
    let stored = store.log(&log.log.id()).unwrap();
    assert_eq!(store.view(&stored).unwrap().locate(0, TimeSpan::at(20_100)).unwrap().0, 20_000..20_500);
    assert!(disk.bytes_read() - before < disk.used_bytes("segment") / 20);
}

#[test]
fn only_the_writers_next_batch_is_stored_and_a_repeat_is_harmless() {
    let store = open(&SimDisk::default());
    let mut log = Model::created(&store, Retention::All);
    let mut twin = log.twin();
    let (first, second) = (log.sign(vec![(1, b"a".to_vec())]), log.sign(vec![(2, b"b".to_vec())]));

    assert!(matches!(log.send(&store, second.clone(), 0), Err(StoreError::Conflict { size: 0 })));
    assert!(matches!(log.send(&store, (second.0.clone(), first.1), 0), Err(StoreError::Conflict { size: 0 })));
    let stranger = Model::new(Retention::All).sign(vec![(1, b"a".to_vec())]);
    assert!(matches!(log.send(&store, stranger, 0), Err(StoreError::Invalid(_))));
    for batch in [&first, &first, &second, &first, &second] {
        log.send(&store, batch.clone(), 0).unwrap();
    }
    let rival = twin.sign(vec![(1, b"other".to_vec())]);
    assert!(matches!(twin.send(&store, rival, 0), Err(StoreError::Conflict { size: 2 })));
    let crowd = twin.sign(vec![(1, Vec::new()); 4097]);
    assert!(matches!(twin.send(&store, crowd, 0), Err(StoreError::Invalid(_))));
    assert_eq!(log.ends(&store).1.size, 2);
    log.check(&store);
}
