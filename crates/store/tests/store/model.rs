//! A writer that keeps all it wrote, and a check of a store against it.

use std::sync::{Arc, mpsc};

use vinelog_core::leaves::LeavesBuilder;
use vinelog_core::tree::{self, Summary, Tree};
use vinelog_core::{
    Checkpoint, Descriptor, Identity, Leaves, Metadata, Name, Retention, SignedCheckpoint, SigningKey, VerifiedLog,
};
use vinelog_store::{CheckedBatch, Sizes, Store, StoreError};
use vinelog_testkit::SimDisk;

pub const SIZES: Sizes = Sizes { segment_bytes: 24 << 10, reserve_bytes: 64 << 10 };

pub type Record = (i64, Vec<u8>);

pub fn open(disk: &SimDisk) -> Store {
    let (store, findings) = Store::open(Arc::new(disk.clone()), SIZES).unwrap();
    assert_eq!(findings, []);
    store
}

pub fn random_records(rng: &mut fastrand::Rng, count: usize) -> Vec<Record> {
    (0..count).map(|_| (rng.i64(0..1000), vec![rng.u8(..); rng.usize(..40)])).collect()
}

pub struct Model {
    pub log: VerifiedLog,
    owner: Identity,
    key: SigningKey,
    tree: Tree,
    /// All that was signed, whether or not the store took it.
    pub records: Vec<Record>,
    pub batches: Vec<(Leaves, SignedCheckpoint)>,
    pub acknowledged: u64,
}

impl Model {
    pub fn new(keep: Retention) -> Self {
        let (owner, name) = (Identity::generate(), Name::parse("test", "main").unwrap());
        let key = owner.writer_key(&[0; 16]);
        let metadata = Metadata { keep, ..Metadata::new(owner.signing_key().public(), key.public(), "main", [0; 16]) };
        let log = Descriptor::create(&name, &metadata, &key).verify().unwrap();
        Self { log, owner, key, tree: Tree::default(), records: Vec::new(), batches: Vec::new(), acknowledged: 0 }
    }

    pub fn created(store: &Store, keep: Retention) -> Self {
        let model = Self::new(keep);
        store.create(&model.log).unwrap();
        model
    }

    /// A second writer with the same key and the same history so far.
    pub fn twin(&self) -> Self {
        let (log, owner, key) =
            (self.log.clone(), self.owner.clone(), self.owner.writer_key(&self.log.metadata().nonce));
        let (tree, records, batches) = (self.tree.clone(), self.records.clone(), self.batches.clone());
        Self { log, owner, key, tree, records, batches, acknowledged: self.acknowledged }
    }

    pub fn sign(&mut self, records: Vec<Record>) -> (Leaves, SignedCheckpoint) {
        let mut leaves = LeavesBuilder::default();
        records.iter().for_each(|(time, data)| leaves.push(*time, data));
        let leaves = leaves.finish();
        self.tree.extend(&Summary::of(self.tree.size(), &leaves));
        self.records.extend(records);
        self.batches.push((leaves, self.tree.checkpoint().sign(&self.log.id(), &self.key)));
        self.batches.last().unwrap().clone()
    }

    pub fn send(&self, store: &Store, batch: (Leaves, SignedCheckpoint), now_ms: u64) -> Result<(), StoreError> {
        let (sender, outcome) = mpsc::channel();
        let batch = CheckedBatch::new(store.log(&self.log.id()).ok_or(StoreError::Deleted)?, batch.0, batch.1)?;
        store.stage(batch, now_ms, move |result| sender.send(result).unwrap())?;
        store.commit();
        outcome.try_recv().unwrap()
    }

    /// Signs a batch, and sends all that is not yet acknowledged.
    pub fn append(&mut self, store: &Store, records: Vec<Record>, now_ms: u64) -> Result<(), StoreError> {
        self.sign(records);
        for batch in self
            .batches
            .clone()
            .into_iter()
            .filter(|batch| batch.1.checkpoint.size > self.acknowledged)
            .collect::<Vec<_>>()
        {
            let size = batch.1.checkpoint.size;
            self.send(store, batch, now_ms)?;
            self.acknowledged = size;
        }
        Ok(())
    }

    /// Reads and verifies one chunk.
    pub fn read(&self, store: &Store, from: u64, to: u64) -> Result<Vec<Record>, StoreError> {
        let log = store.log(&self.log.id()).unwrap();
        let view = store.view(&log)?;
        let head = view.head().verify(&self.log.id(), &self.key.public()).unwrap();
        let chunk = view.read(from..to, head.size)?;
        tree::check_range(&chunk.proof, from, &chunk.leaves, head.size, &head.root).unwrap();
        let records: Vec<Record> = chunk.leaves.iter().map(|leaf| (leaf.time_ns(), leaf.stored().to_vec())).collect();
        assert_eq!(records, self.records[from as usize..][..records.len()]);
        Ok(records)
    }

    /// The oldest leaf index kept, and the newest checkpoint.
    pub fn ends(&self, store: &Store) -> (u64, Checkpoint) {
        let log = store.log(&self.log.id()).unwrap();
        let view = store.view(&log).unwrap();
        (view.first(), view.head().checkpoint)
    }

    /// Checks that the store has every acknowledged record that retention keeps, and proves each earlier checkpoint.
    pub fn check(&self, store: &Store) {
        let (first, head) = self.ends(store);
        assert!(head.size >= self.acknowledged, "{} of {} acknowledged records", head.size, self.acknowledged);
        assert!(first == 0 || self.log.metadata().keep != Retention::All);
        let mut next = first;
        while next < head.size {
            next += self.read(store, next, head.size).unwrap().len() as u64;
        }
        let log = store.log(&self.log.id()).unwrap();
        let view = store.view(&log).unwrap();
        for old in self.batches.iter().map(|batch| batch.1.checkpoint).filter(|old| old.size <= head.size) {
            match view.consistency(old.size, head.size).unwrap() {
                Some(proof) => tree::check_consistency(&proof, (old.size, &old.root), (head.size, &head.root)).unwrap(),
                None => assert!(old.size < first),
            }
        }
    }
}
