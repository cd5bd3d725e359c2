//! Trimming and deleting: nothing goes early, and what goes frees the disk.

use std::sync::Arc;

use vinelog_core::Retention;
use vinelog_store::{Store, StoreError};
use vinelog_testkit::SimDisk;

use crate::model::{Model, SIZES, open};

/// Records that take 100 bytes each as stored.
fn records(count: usize) -> Vec<(i64, Vec<u8>)> {
    vec![(0, vec![7; 91]); count]
}

#[test]
fn trimming_by_size_keeps_exactly_enough_even_within_a_batch() {
    let store = open(&SimDisk::default());
    let mut log = Model::created(&store, Retention::Bytes(1050));
    log.append(&store, records(100), 0).unwrap();
    store.maintain(0).unwrap();
    assert_eq!(log.ends(&store).0, 89);
    assert!(matches!(log.read(&store, 88, 100), Err(StoreError::Trimmed { first: 89 })));
    log.check(&store);
}

#[test]
fn trimming_by_age_goes_by_arrival_and_leaves_the_newest_checkpoint() {
    let disk = SimDisk::default();
    let store = open(&disk);
    let mut log = Model::created(&store, Retention::Seconds(60));
    log.append(&store, records(3), 1000).unwrap();
    log.append(&store, records(4), 5000).unwrap();
    for (now_ms, first) in [(60_999, 0), (61_000, 3), (64_999, 3), (65_000, 7), (80_000, 7)] {
        store.maintain(now_ms).unwrap();
        assert_eq!(log.ends(&store).0, first, "at {now_ms}");
    }
    assert_eq!(disk.used_bytes("segment"), 0);

    drop(store);
    let store = Store::rebuild(Arc::new(disk), SIZES).unwrap().0;
    assert_eq!(log.ends(&store), (7, log.batches[1].1.checkpoint));
    log.append(&store, records(1), 90_000).unwrap();
    log.check(&store);
}

#[test]
fn space_is_freed_from_segments_shared_with_a_log_that_keeps_everything() {
    let disk = SimDisk::default();
    let store = open(&disk);
    let [mut kept, mut trimmed, mut deleted] =
        [Retention::All, Retention::Bytes(2000), Retention::All].map(|keep| Model::created(&store, keep));
    for _ in 0..50 {
        kept.append(&store, records(1), 0).unwrap();
        trimmed.append(&store, records(50), 0).unwrap();
        deleted.append(&store, records(50), 0).unwrap();
    }
    assert!(disk.used_bytes("segment") > 500_000);
    store.delete(&deleted.log.id()).unwrap();
    store.maintain(0).unwrap();
    store.maintain(10_000).unwrap();
    assert!(disk.used_bytes("segment") < 30_000, "{}", disk.used_bytes("segment"));
    kept.check(&store);
    trimmed.check(&store);

    drop(store);
    let store = open(&disk);
    assert!(store.log(&deleted.log.id()).is_none());
    assert!(matches!(store.create(&deleted.log), Err(StoreError::IdUsed)));
}
