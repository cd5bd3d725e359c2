//! A file that a logger is still writing. Its last line may stop in the middle of a number.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use vinelog_import::MAX_LINE_BYTES;

/// The length of a file up to the end of its last line break.
pub(super) fn whole_lines_bytes(file: &File, length_bytes: u64) -> io::Result<u64> {
    let start = length_bytes.saturating_sub(MAX_LINE_BYTES as u64);
    let mut tail = vec![0; (length_bytes - start) as usize];
    file.read_exact_at(&mut tail, start)?;
    Ok(tail.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(length_bytes, |at| start + at as u64 + 1))
}

/// Whether a process that this user can see has the file open for writing. Nothing else tells an unfinished line from
/// a last line that was saved without its line break.
pub(super) fn has_writer(path: &Path) -> bool {
    let Some(file) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else { return false };
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    list(Path::new("/proc")).flat_map(|process| list(&process.join("fd"))).any(|link| {
        // The permissions of such a link are the mode in which its file is open.
        link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && link.metadata().is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
    })
}
