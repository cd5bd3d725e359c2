//! Seeded properties of trees, checked against RFC 6962's recursive definition and against full scans.

use std::collections::HashMap;
use std::convert::Infallible;

use sha2::{Digest, Sha256};
use vinelog_core::tree::{self, Completed, Hash, Hashes, Subtree, Summary, TimeNode, TimeSpan, Tree};
use vinelog_testkit::for_seeds;

use crate::leaves;

struct Model {
    records: Vec<(i64, Vec<u8>)>,
    tree: Tree,
    time_nodes: HashMap<Subtree, TimeNode>,
}

fn reference_root(records: &[(i64, Vec<u8>)]) -> Hash {
    match records {
        [] => Sha256::digest([]).into(),
        [(time, data)] => Sha256::digest([&[0], &time.to_be_bytes()[..], data].concat()).into(),
        _ => {
            let (left, right) = records.split_at(records.len().next_power_of_two() / 2);
            Sha256::digest([&[1], &reference_root(left)[..], &reference_root(right)].concat()).into()
        }
    }
}

impl Hashes for Model {
    type Error = Infallible;

    fn hash(&self, subtree: Subtree) -> Result<Hash, Infallible> {
        Ok(reference_root(&self.records[subtree.range().start as usize..subtree.range().end as usize]))
    }
}

impl Model {
    /// A log of `size` records in batches of random sizes, whose clock steps back once in `steadiness` records.
    fn random(rng: &mut fastrand::Rng, size: usize, steadiness: u32) -> Self {
        let mut time = 0;
        let mut record = |_| {
            time += if rng.u32(..steadiness) == 0 { -rng.i64(1..2000) } else { rng.i64(0..4) };
            (time, vec![rng.u8(..); rng.usize(..5)])
        };
        let records = (0..size).map(&mut record).collect();
        let mut model = Self { records, tree: Tree::default(), time_nodes: HashMap::new() };
        while model.tree.size() < size as u64 {
            let first = model.tree.size();
            let count = if rng.bool() { rng.usize(1..4) } else { rng.usize(1..900) };
            let batch = leaves(model.records.iter().skip(first as usize).take(count).cloned());
            model.tree.extend_with(&Summary::of(first, &batch), |node| {
                if let Completed::Time(subtree, node) = node {
                    model.time_nodes.insert(subtree, node);
                }
            });
        }
        model
    }
}

#[test]
fn the_checkpoint_does_not_depend_on_batching() {
    for_seeds(20, |rng| {
        let size = rng.usize(..1500);
        let model = Model::random(rng, size, 700);
        let mut whole = Tree::default();
        whole.extend(&Summary::of(0, &leaves(model.records.clone())));
        assert_eq!(model.tree.checkpoint().root, reference_root(&model.records));
        assert_eq!(whole, model.tree);
        assert!(whole.matches(&model.tree.checkpoint()));
        assert_eq!(whole.checkpoint().times.is_none(), model.records.is_sorted_by_key(|(time, _)| *time));
    });
}

#[test]
fn proofs_hold_for_the_truth_and_for_nothing_else() {
    for_seeds(150, |rng| {
        let size = rng.u64(1..150);
        let model = Model::random(rng, size as usize, 50);
        let root = model.tree.checkpoint().root;
        let first = rng.u64(..size);
        let end = rng.u64(first + 1..=size);
        let mut records = model.records[first as usize..end as usize].to_vec();

        let Ok(proof) = tree::prove_range(&model, first..end, size);
        assert!(tree::check_range(&proof, first, &leaves(records.clone()), size, &root).is_ok());
        assert!(tree::check_range(&proof, first, &leaves(records[1..].to_vec()), size, &root).is_err());
        assert!(tree::check_range(&proof, u64::MAX, &leaves(records.clone()), size, &root).is_err());
        let victim = rng.usize(..records.len());
        records[victim].0 += 1;
        assert!(tree::check_range(&proof, first, &leaves(records), size, &root).is_err());

        let Ok(proof) = tree::prove_range(&model, first..first + 1, size);
        let Ok(leaf) = model.hash(Subtree { level: 0, index: first });
        let inclusion = tree::inclusion_from_range(&proof, first, size);
        assert!(tree::check_inclusion(&inclusion, first, &leaf, size, &root).is_ok());

        let Ok(proof) = tree::prove_consistency(&model, end, size);
        let mut old = reference_root(&model.records[..end as usize]);
        assert!(tree::check_consistency(&proof, (end, &old), (size, &root)).is_ok());
        old[0] ^= 1;
        assert!(tree::check_consistency(&proof, (end, &old), (size, &root)).is_err());
    });
}

#[test]
fn a_time_proof_covers_every_match_and_cannot_hide_one() {
    for_seeds(12, |rng| {
        let size = rng.usize(2000..9000);
        let model = Model::random(rng, size, 1500);
        let checkpoint = model.tree.checkpoint();
        let start = checkpoint.times.map_or(checkpoint.size, |times| times.start) as usize;
        assert!(model.records[..start].is_sorted_by_key(|(time, _)| *time));
        for _ in 0..20 {
            let min = model.records[rng.usize(..size)].0;
            let wanted = TimeSpan { min, max: min + rng.i64(0..50) };
            let Ok(proof) = model.tree.times.prove::<Infallible>(0, wanted, |subtree| Ok(model.time_nodes[&subtree]));
            let runs = proof.check(&checkpoint, wanted).unwrap();
            for (index, (time, _)) in model.records.iter().enumerate().skip(start) {
                let covered = runs.iter().any(|run| run.contains(&(index as u64)));
                assert!(covered || !wanted.overlaps(TimeSpan::at(*time)));
            }
            if !proof.0.is_empty() {
                let mut bytes = vinelog_core::encode(&proof);
                let victim = rng.usize(4..bytes.len());
                bytes[victim] ^= 1 << rng.u8(..8);
                assert!(borsh::from_slice::<tree::TimeProof>(&bytes).unwrap().check(&checkpoint, wanted).is_err());
            }
        }
    });
}

#[test]
fn one_step_back_costs_a_few_blocks_and_not_a_scan() {
    let times = (0..1000).chain(500..40_000);
    let mut nodes = HashMap::new();
    let mut tree = Tree::default();
    tree.extend_with(&Summary::of(0, &leaves(times.map(|time| (time, [])))), |node| {
        if let Completed::Time(subtree, node) = node {
            nodes.insert(subtree, node);
        }
    });
    let wanted = TimeSpan::at(30_000);
    let Ok(proof) = tree.times.prove::<Infallible>(0, wanted, |subtree| Ok(nodes[&subtree]));
    assert_eq!(proof.check(&tree.checkpoint(), wanted).unwrap(), [768..1024, 30_464..30_720]);
}
