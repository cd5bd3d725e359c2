//! What the tests of several crates share: seeds, a disk that fails, and the folder of real files.

mod sim_disk;

use std::io::Write;
use std::path::{Path, PathBuf};

pub use sim_disk::SimDisk;

/// Runs `test` with each seed below `count`, and names the seed that fails. `VINELOG_TEST_SEEDS` multiplies the count.
pub fn for_seeds(count: u64, mut test: impl FnMut(&mut fastrand::Rng)) {
    struct Report(u64);
    impl Drop for Report {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    let factor = std::env::var("VINELOG_TEST_SEEDS").map_or(1, |text| text.parse().expect("a whole number"));
    for seed in 0..count * factor {
        let _report = Report(seed);
        test(&mut fastrand::Rng::with_seed(seed));
    }
}

/// The path of a real file for tests, or `None` after [`skip`] if their folder is missing.
pub fn data_file(name: &str) -> Option<PathBuf> {
    let beside_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let folder = std::env::var_os("VINELOG_TEST_DATA").map_or_else(beside_checkout, PathBuf::from);
    if !folder.is_dir() {
        skip(&format!("{name} is not here; set VINELOG_TEST_DATA to the folder of test data"));
        return None;
    }
    Some(folder.join(name))
}

/// Says that the calling test cannot run here. In CI, that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test must run in CI: {reason}");
    // The test harness hides what `eprintln!` prints in a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
}
