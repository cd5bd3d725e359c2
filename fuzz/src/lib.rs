//! Fuzz targets for the parsers that are Vinelog's own. `scripts/fuzz` runs them.
//!
//! Each panics at a fault. Checksums are made right after the input is drawn, since no fuzzer would get past them.

mod files;
mod mail;
mod texts;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// One parser.
pub struct Target {
    /// What it parses.
    pub name: &'static str,
    /// Gives it an input, and says whether that was taken as good.
    pub run: fn(&[u8]) -> bool,
    /// Good inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 8] = [
    files::FRAMES,
    files::SEGMENTS,
    files::JOURNAL,
    texts::RECEIPTS,
    texts::INVITES,
    texts::NAMES,
    mail::SMTP,
    mail::POP3,
];

/// A path in a copy of a real server's folder and homes.
fn stored(path: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/cli/tests/stored/format-1.tar.gz");
        let folder = std::env::var_os("VINELOG_FUZZ_SCRATCH").map(PathBuf::from);
        let folder = folder.unwrap_or_else(|| std::env::current_exe().unwrap().with_extension("stored"));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        assert!(Command::new("tar").args(["-xzf", archive, "-C"]).arg(&folder).status().unwrap().success());
        folder
    });
    FOLDER.join(path)
}

fn stored_text(path: &str) -> String {
    std::fs::read_to_string(stored(path)).unwrap().trim().to_owned()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(work))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_takes_its_seeds_and_survives_what_once_broke_it() {
        for Target { name, run, seeds } in TARGETS {
            assert!(seeds().iter().all(|seed| run(seed)) && !seeds().is_empty(), "{name}");
            assert!(!run(&[0xff; 40]), "{name}");
            let findings = std::fs::read_dir(format!("{}/findings/{name}", env!("CARGO_MANIFEST_DIR")));
            findings.into_iter().flatten().for_each(|file| _ = run(&std::fs::read(file.unwrap().path()).unwrap()));
        }
    }
}
