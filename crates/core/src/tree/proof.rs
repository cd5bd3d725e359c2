//! Proofs about the tree: of one record, of a run of records, and that one size extends another.

use std::collections::HashMap;
use std::ops::Range;

use tlog_tiles::HashReader;

use super::{Frontier, Hash, Subtree, bulk};
use crate::limits::MAX_LOG_RECORDS;
use crate::{Invalid, Leaves};

/// Gives the root of any complete subtree of one log.
pub trait Hashes {
    /// Why a root could not be had.
    type Error;

    /// The root of `subtree`.
    fn hash(&self, subtree: Subtree) -> Result<Hash, Self::Error>;
}

/// The roots of the subtrees left of `range`, then of those right of it, in a tree of `size`.
pub fn prove_range<H: Hashes>(hashes: &H, range: Range<u64>, size: u64) -> Result<Vec<Hash>, H::Error> {
    around(range, size).map(|subtree| hashes.hash(subtree)).collect()
}

/// Checks that `leaves` stand from leaf index `first` in the tree of `size` and `root`.
pub fn check_range(proof: &[Hash], first: u64, leaves: &Leaves, size: u64, root: &Hash) -> Result<(), Invalid> {
    let wrong = Invalid::Content("the records are not those that the writer signed");
    let end = first.checked_add(leaves.count()).filter(|end| *end <= size).ok_or(wrong.clone())?;
    if proof.len() != around(first..end, size).count() {
        return Err(wrong);
    }
    let (left, right) = proof.split_at(first.count_ones() as usize);
    let mut tree = Frontier::default();
    Subtree::cover(0..first).zip(left).for_each(|(subtree, hash)| tree.push(subtree.level, *hash));
    let hashes = bulk::leaf_hashes(&leaves.to_vec());
    for subtree in Subtree::cover(first..end) {
        tree.push(subtree.level, bulk::root(&hashes[subtree.places_from(first)]));
    }
    Subtree::cover(end..size).zip(right).for_each(|(subtree, hash)| tree.push(subtree.level, *hash));
    if tree.root_hash() == *root { Ok(()) } else { Err(wrong) }
}

/// Turns the checked range proof of one record into an RFC 6962 inclusion proof, which draws on the same subtrees.
pub fn inclusion_from_range(proof: &[Hash], index: u64, size: u64) -> Vec<Hash> {
    let known = Known(around(index..index + 1, size).zip(proof.iter().copied()).collect());
    let proof = tlog_tiles::prove_record(size, index, &known).expect("a checked range proof has every sibling");
    proof.iter().map(|hash| hash.0).collect()
}

/// Checks an RFC 6962 inclusion proof.
pub fn check_inclusion(proof: &[Hash], index: u64, leaf: &Hash, size: u64, root: &Hash) -> Result<(), Invalid> {
    let holds = bounded(proof, size).is_some_and(|proof| {
        tlog_tiles::check_record(&proof, size, tlog_tiles::Hash(*root), index, tlog_tiles::Hash(*leaf)).is_ok()
    });
    if holds { Ok(()) } else { Err(Invalid::Content("the record is not in the checkpoint")) }
}

/// The RFC 6962 proof that size `new` extends size `old`. It is empty if `old` is 0 or is not below `new`.
pub fn prove_consistency<H: Hashes>(hashes: &H, old: u64, new: u64) -> Result<Vec<Hash>, H::Error> {
    if old == 0 || old >= new {
        return Ok(Vec::new());
    }
    // The proof draws on the peaks of the old tree and on what the new one adds.
    let known = around(old..old, new).map(|subtree| Ok((subtree, hashes.hash(subtree)?)));
    let known = Known(known.collect::<Result<_, _>>()?);
    let proof = tlog_tiles::prove_tree(new, old, &known).expect("the subtrees around the old size are enough");
    Ok(proof.iter().map(|hash| hash.0).collect())
}

/// Checks an RFC 6962 consistency proof between two trees, each a size and a root. The old size cannot be 0.
pub fn check_consistency(proof: &[Hash], old: (u64, &Hash), new: (u64, &Hash)) -> Result<(), Invalid> {
    let holds = bounded(proof, new.0).is_some_and(|proof| {
        tlog_tiles::check_tree(&proof, new.0, tlog_tiles::Hash(*new.1), old.0, tlog_tiles::Hash(*old.1)).is_ok()
    });
    if holds { Ok(()) } else { Err(Invalid::Content("one checkpoint does not extend the other")) }
}

fn around(range: Range<u64>, size: u64) -> impl Iterator<Item = Subtree> {
    Subtree::cover(0..range.start).chain(Subtree::cover(range.end..size))
}

/// `tlog_tiles` overflows on sizes near the top of their range, and copies the proof at each level.
fn bounded(proof: &[Hash], size: u64) -> Option<Vec<tlog_tiles::Hash>> {
    (size <= MAX_LOG_RECORDS && proof.len() <= 64).then(|| proof.iter().copied().map(tlog_tiles::Hash).collect())
}

struct Known(HashMap<Subtree, Hash>);

impl HashReader for Known {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<tlog_tiles::Hash>, tlog_tiles::Error> {
        let lookup = |stored: &u64| {
            let (level, index) = tlog_tiles::split_stored_hash_index(*stored);
            self.0.get(&Subtree { level, index }).copied().map(tlog_tiles::Hash)
        };
        indexes.iter().map(lookup).collect::<Option<_>>().ok_or(tlog_tiles::Error::IndexesNotInTree)
    }
}
