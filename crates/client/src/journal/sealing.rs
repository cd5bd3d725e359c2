//! Encrypting and hashing batches, which is most of a writer's work, on several cores.

use std::sync::LazyLock;
use std::thread;

use vinelog_core::Leaves;
use vinelog_core::seal::{EpochKey, Salt};
use vinelog_core::tree::Summary;

/// Less than this is not worth a thread.
const SHARE_BYTES: usize = 128 << 10;
const MAX_THREADS: usize = 4;

/// A batch that only lacks its signature.
pub(super) struct Sealed {
    pub(super) salt: Salt,
    pub(super) records: Leaves,
    pub(super) summary: Summary,
}

/// The batches follow one another from leaf index `first`. A public log has no `key`.
pub(super) fn seal_all(key: Option<&EpochKey>, first: u64, batches: &[Leaves]) -> Vec<Sealed> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let shares = batches.iter().map(|batch| batch.bytes().len()).sum::<usize>() / SHARE_BYTES;
    split(key, first, batches, shares.min(*CORES).min(MAX_THREADS))
}

fn split(key: Option<&EpochKey>, mut first: u64, batches: &[Leaves], threads: usize) -> Vec<Sealed> {
    if threads < 2 || batches.len() < 2 {
        let seal = |plain: &Leaves| {
            let (salt, start) = (vinelog_core::random(), first);
            first += plain.count();
            let records = key.map_or_else(|| plain.clone(), |key| key.seal(&salt, start, plain));
            Sealed { salt, summary: Summary::of(start, &records), records }
        };
        return batches.iter().map(seal).collect();
    }
    let (earlier, later) = batches.split_at(batches.len() / 2);
    let middle = first + earlier.iter().map(Leaves::count).sum::<u64>();
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, || split(key, first, earlier, threads / 2));
        let own = split(key, middle, later, threads / 2);
        let mut all = match helper {
            Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => split(key, first, earlier, 1),
        };
        all.extend(own);
        all
    })
}
