//! Hashing many records into a tree. One SHA-256 leaves most of a core idle, so several are worked out side by side.

use super::Hash;
use crate::Leaf;

/// What RFC 6962 puts before a leaf, and before two children.
const LEAF_PREFIX: [u8; 1] = [0];
const NODE_PREFIX: [u8; 1] = [1];

pub(super) fn leaf_hashes(leaves: &[Leaf<'_>]) -> Vec<Hash> {
    hash_each(&LEAF_PREFIX, leaves.iter().map(|leaf| leaf.bytes()))
}

/// The root of the tree that has these leaves.
pub(super) fn root(hashes: &[Hash]) -> Hash {
    match hashes {
        [] => tlog_tiles::EMPTY_HASH.0,
        [only] => *only,
        _ => {
            let (pairs, odd) = hashes.as_chunks::<2>();
            let mut parents = hash_each(&NODE_PREFIX, pairs.iter().map(|pair| pair.as_flattened()));
            parents.extend(odd);
            root(&parents)
        }
    }
}

/// The SHA-256 of `prefix` followed by each of `bodies`.
pub(crate) fn hash_each<'a>(prefix: &[u8], bodies: impl Iterator<Item = &'a [u8]>) -> Vec<Hash> {
    let bodies: Vec<&[u8]> = bodies.collect();
    let mut hashes = vec![Hash::default(); bodies.len()];
    tape_sha256::hash_many_prefixed(prefix, &bodies, &mut hashes);
    hashes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::leaves::LeavesBuilder;
    use crate::tree::{Frontier, leaf_hash};

    #[test]
    fn records_of_any_lengths_give_the_root_that_hashing_them_one_by_one_gives() {
        vinelog_testkit::for_seeds(200, |rng| {
            let (mut leaves, shortest, spread) = (LeavesBuilder::default(), rng.usize(..200), rng.usize(..3) * 100);
            for _ in 0..rng.u8(..70) {
                let mut stored = vec![0; shortest + rng.usize(..=spread)];
                rng.fill(&mut stored);
                leaves.push(rng.i64(..), &stored);
            }
            let (leaves, mut model) = (leaves.finish(), Frontier::default());
            leaves.iter().for_each(|leaf| model.push(0, leaf_hash(leaf.bytes())));
            assert_eq!(root(&leaf_hashes(&leaves.to_vec())), model.root_hash());
        });
    }
}
