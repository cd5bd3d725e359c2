//! Runs the target that `VINELOG_FUZZ` names under libFuzzer, and first puts its seeds in `VINELOG_FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;

use vinelog_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("VINELOG_FUZZ").expect("scripts/fuzz names the target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

fn sow() {
    let corpus = std::env::var("VINELOG_FUZZ_CORPUS").expect("scripts/fuzz names the folder");
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the folder takes a seed");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
