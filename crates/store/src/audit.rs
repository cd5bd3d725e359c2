//! Checking everything on the disk: each frame's checksum, and each log against its writer's signature.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use vinelog_core::tree;
use vinelog_disk::Item;

use crate::{Log, Store, StoreError, format};

/// Something that is wrong on the disk.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    /// Bytes of a file fail their checksum.
    Bytes {
        /// The file's name.
        file: String,
        /// The offsets.
        bytes: Range<u64>,
    },
    /// Records of a log cannot be served.
    Records {
        /// The log's name.
        log: String,
        /// Which records, and why.
        problem: String,
    },
    /// A segment has batches of a log that the catalog lacks. They are kept.
    Orphan {
        /// The first 16 hex digits of the log's id.
        id_prefix: u64,
    },
}

/// The outcome of [`Store::audit`].
#[derive(Debug, Default)]
pub struct Audit {
    /// How many logs there are.
    pub logs: u64,
    /// How many records were verified.
    pub records: u64,
    /// What is wrong.
    pub findings: Vec<Finding>,
    /// How many of the findings are failures of the index.
    index_failures: usize,
}

impl Audit {
    /// Whether rebuilding the index would help and lose nothing. Where a segment is damaged or missing, the index may
    /// hold the only copy of some hashes.
    pub fn blames_index(&self) -> bool {
        self.index_failures > 0 && self.index_failures == self.findings.len()
    }
}

impl Store {
    /// Reads and verifies all that is stored. Nothing else should be using the store.
    pub fn audit(&self) -> Result<Audit, StoreError> {
        let mut audit = Audit::default();
        self.audit_segments(&mut audit.findings)?;
        let mut logs = self.logs();
        logs.sort_by(|a, b| a.descriptor().name.cmp(&b.descriptor().name));
        for log in logs {
            audit.logs += 1;
            let mut report = |problem: &dyn fmt::Display| {
                let (log, problem) = (log.descriptor().name.clone(), problem.to_string());
                audit.findings.push(Finding::Records { log, problem });
            };
            match self.audit_log(&log, &mut report) {
                Ok(records) => audit.records += records,
                Err(error) => {
                    report(&error);
                    audit.index_failures += usize::from(matches!(error, StoreError::Index(_)));
                }
            }
        }
        Ok(audit)
    }

    fn audit_segments(&self, findings: &mut Vec<Finding>) -> Result<(), StoreError> {
        let (position, mut orphans) = (self.writer.lock().position, HashSet::new());
        for id in self.segments.ids() {
            let Some(file) = self.segments.file(id)? else { continue };
            let mut scanner = file.scan(0, if id.number == position.segment { position.offset } else { u64::MAX })?;
            while let Some(item) = scanner.next_item()? {
                let (bytes, frame) = match item {
                    Item::Frame { place, body } => (place, format::parse_frame(body)),
                    Item::Gap(bytes) => (bytes, None),
                };
                match frame {
                    None => findings.push(Finding::Bytes { file: file.name().to_string(), bytes }),
                    Some((stamp, _)) if !self.catalog.lock().knows(stamp.log) && orphans.insert(stamp.log) => {
                        findings.push(Finding::Orphan { id_prefix: stamp.log.0 });
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

    fn audit_log(&self, log: &Log, report: &mut dyn FnMut(&dyn fmt::Display)) -> Result<u64, StoreError> {
        log.descriptor().clone().verify()?;
        let view = self.view(log)?;
        let head = view.head().verify(&log.id(), &log.writer)?;
        let (mut next, mut verified) = (view.first(), 0);
        while next < head.size {
            match view.read(next..head.size, head.size) {
                Ok(chunk) => {
                    let end = next + chunk.leaves.count();
                    match tree::check_range(&chunk.proof, next, &chunk.leaves, head.size, &head.root) {
                        Ok(()) => verified += chunk.leaves.count(),
                        Err(error) => report(&format_args!("records {} to {end}: {error}", next + 1)),
                    }
                    next = end;
                }
                Err(StoreError::Damaged(records)) => {
                    next = records.end;
                    report(&StoreError::Damaged(records));
                }
                Err(error) => return Err(error),
            }
        }
        if view.is_severed() {
            report(&StoreError::Severed(head.size));
        }
        Ok(verified)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes { file, bytes } => write!(f, "{file}: bytes {} to {} are damaged", bytes.start, bytes.end - 1),
            Self::Records { log, problem } => write!(f, "{log}: {problem}"),
            Self::Orphan { id_prefix } => write!(f, "the catalog lacks log {id_prefix:016x}…, whose records are kept"),
        }
    }
}
