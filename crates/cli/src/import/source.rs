//! A file that was checked, and can no longer change.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use vinelog_import::{ImportError, Options, Plan, Row, TimeColumns};

use super::growing;
use crate::args::Import;
use crate::console;
use crate::failure::{Failure, Outcome};

/// Input with no line end in this much is too long in any encoding, and is not copied until the disk is full.
const ENDLESS_LINE_BYTES: usize = 20 << 20;

pub(super) struct Source {
    pub(super) path: PathBuf,
    pub(super) plan: Plan,
    /// A logger or an editor may write to the original while it is read, and a pipe can be read only once.
    copy: File,
}

impl Source {
    pub(super) fn check(args: &Import) -> Outcome<Self> {
        let (path, mut input) = (args.file.clone(), console::open(&args.file)?);
        let uncopied = |error: io::Error| match error.kind() {
            io::ErrorKind::IsADirectory => Failure::at(&path)(error),
            _ => Failure::other(format!(
                "cannot copy {} to a temporary file: {error}\nhint: set TMPDIR to a folder with room for it",
                path.display()
            )),
        };
        let mut copy = tempfile::tempfile().map_err(uncopied)?;
        let mut start = Vec::new();
        input.by_ref().take(ENDLESS_LINE_BYTES as u64).read_to_end(&mut start).map_err(uncopied)?;
        if start.len() == ENDLESS_LINE_BYTES && !start.contains(&b'\n') && !start.contains(&b'\r') {
            return Err(Failure::bad_input(format!("{}: line 1 is longer than 4 MiB", path.display())));
        }
        let length_bytes = io::copy(&mut io::Cursor::new(start).chain(input), &mut copy).map_err(uncopied)?;
        let whole_bytes = growing::whole_lines_bytes(&copy, length_bytes).map_err(uncopied)?;
        if whole_bytes < length_bytes && growing::has_writer(&path) {
            console::tell("note", "a program is still writing the last line, so it is left for the next import");
            copy.set_len(whole_bytes).map_err(uncopied)?;
        }

        let time = match &args.time {
            Some(columns) => TimeColumns::Named(columns.clone()),
            None if args.no_time => TimeColumns::None,
            None => TimeColumns::Detect,
        };
        let options = Options { time, zone: args.tz.clone(), date_order: args.date_order, decimal: args.decimal };
        let bar = console::progress("checking", 3 * length_bytes / 1024);
        let checked = vinelog_import::check(&mut Metered { file: &mut copy, bytes: 0, bar }, &options);
        let plan = checked.map_err(|error| refusal(&path, &error))?;
        plan.warnings().iter().for_each(|warning| console::tell("warning", warning));
        Ok(Self { path, plan, copy })
    }

    /// The rows from the first. Only one such reading can be under way.
    pub(super) fn rows(&self) -> Outcome<impl Iterator<Item = Outcome<Row>>> {
        let refused = |error| refusal(&self.path, &error);
        Ok(self.plan.rows(&self.copy).map_err(refused)?.map(move |row| row.map_err(refused)))
    }
}

/// Shows how many KiB the three passes of a check have read.
struct Metered<'a> {
    file: &'a mut File,
    bytes: u64,
    bar: indicatif::ProgressBar,
}

impl io::Read for Metered<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(into)?;
        self.bytes += count as u64;
        self.bar.set_position(self.bytes / 1024);
        Ok(count)
    }
}

impl io::Seek for Metered<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

fn refusal(path: &Path, error: &ImportError) -> Failure {
    let message = format!("{}: {error}", path.display());
    if matches!(error, ImportError::Io(_)) { Failure::other(message) } else { Failure::bad_input(message) }
}
