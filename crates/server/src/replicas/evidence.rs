//! The tails that lost to another branch, kept as files.

use std::io::{self, Write};

use vinelog_core::LogId;
use vinelog_registry::Rewind;
use vinelog_store::{Log, StoreError};

use crate::node::Node;

/// Two for each tail that lost.
const MAX_EVIDENCE_FILES: usize = 16;

impl Node {
    pub(super) fn keep_evidence(&self, log: &Log, Rewind { generation, keep, .. }: Rewind) -> Result<(), StoreError> {
        let path = |kind: &str| self.evidence.join(format!("{}-{generation}-from-{}.{kind}", log.id(), keep + 1));
        vinelog_disk::create_private_folder(&self.evidence)?;
        self.prune_evidence(&log.id(), MAX_EVIDENCE_FILES - 2)?;
        vinelog_disk::write_replacing(
            &path("checkpoint"),
            log.head().to_note(&log.id().origin(), log.writer()).as_bytes(),
        )?;
        let (mut records, mut next) = (io::BufWriter::new(vinelog_disk::open_private(&path("records"))?), keep);
        loop {
            let batches = self.store.view(log)?.batches(next)?;
            if batches.is_empty() {
                return Ok(records.into_inner().map_err(io::Error::from)?.sync_all()?);
            }
            for batch in batches {
                records.write_all(batch.leaves.bytes())?;
                next += batch.leaves.count();
            }
        }
    }

    /// Deletes all but the newest `kept` files of evidence about a log.
    pub(super) fn prune_evidence(&self, log: &LogId, kept: usize) -> io::Result<()> {
        let mut files: Vec<_> = std::fs::read_dir(&self.evidence).into_iter().flatten().flatten().collect();
        files.retain(|file| file.file_name().to_string_lossy().starts_with(&log.to_string()));
        files.sort_by_cached_key(|file| file.metadata().and_then(|found| found.modified()).ok());
        files.iter().rev().skip(kept).try_for_each(|file| std::fs::remove_file(file.path()))
    }
}
