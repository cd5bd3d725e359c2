//! The names of frame files: `kind-number-generation-tag.v1`.
//!
//! The name carries what a header would, so that damage to the start of a file costs only the frames that it hit.

use std::fmt;
use std::io;

use crate::Disk;

const VERSION: u32 = 1;
const DRAFT_SUFFIX: &str = ".draft";

/// The name of a frame file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileName {
    /// What the file holds.
    pub kind: &'static str,
    /// Its place among the files of its kind.
    pub number: u32,
    /// How many times it has been rewritten.
    pub generation: u32,
    /// Starts each frame. It is random and stays on this machine, so no payload can pass for a frame.
    pub(crate) tag: u64,
}

impl FileName {
    /// A name that no file has had.
    pub fn new(kind: &'static str, number: u32, generation: u32) -> io::Result<Self> {
        Ok(Self {
            kind,
            number,
            generation,
            tag: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?,
        })
    }

    /// The files of `kind`, in order. One that a later release wrote is an error.
    pub fn list(disk: &dyn Disk, kind: &'static str) -> io::Result<Vec<Self>> {
        let mut names = Vec::new();
        for text in disk.list()? {
            match Self::parse(&text, kind) {
                Some((name, VERSION)) => names.push(name),
                Some((_, version)) => {
                    let message = format!(
                        "{text} has format version {version}, and this release reads {VERSION}\nhint: upgrade vinelog"
                    );
                    return Err(io::Error::new(io::ErrorKind::Unsupported, message));
                }
                None => {}
            }
        }
        names.sort();
        Ok(names)
    }

    /// Removes the files that a crash left half made.
    pub fn remove_drafts(disk: &dyn Disk) -> io::Result<()> {
        disk.list()?.iter().filter(|name| name.ends_with(DRAFT_SUFFIX)).try_for_each(|name| disk.remove(name))
    }

    pub(crate) fn draft(&self) -> String {
        format!("{self}{DRAFT_SUFFIX}")
    }

    fn parse(text: &str, kind: &'static str) -> Option<(Self, u32)> {
        let (stem, version) = text.strip_prefix(kind)?.strip_prefix('-')?.split_once(".v")?;
        let mut parts = stem.splitn(3, '-');
        let (number, generation) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let tag = u64::from_str_radix(parts.next()?, 16).ok()?;
        Some((Self { kind, number, generation, tag }, version.parse().ok()?))
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:010}-{}-{:016x}.v{VERSION}", self.kind, self.number, self.generation, self.tag)
    }
}
