//! Taking a log's newest batches back, which only another replica or the registry gives cause for.
//!
//! Their frames stay in the segments. The catalog says from which life of the log they are dead, so a replay skips
//! them and compaction drops them.

use std::sync::Arc;

use vinelog_core::{Invalid, Retention, SignedCheckpoint};

use crate::catalog::{Change, Rewind};
use crate::log::{Cut, Tip};
use crate::{Base, Log, Store, StoreError, View};

const BATCHES_PER_LOOK: u64 = 1000;

impl Store {
    /// Drops the batches that end after `keep` records, durably. If the rest is all trimmed, the log starts anew.
    /// After a failure the log can be neither read nor written until this is done again.
    pub fn rewind(&self, log: &Log, keep: u64) -> Result<(), StoreError> {
        self.begin_life(log, |view| {
            Ok(match tip_at(view, keep)? {
                Some(tip) => {
                    let base = Tip { head: tip.head, ..view.cut.base.clone() };
                    (tip.tree.size(), tip, Cut { base, ..Cut::clone(&view.cut) })
                }
                None => anew(Cut::none(log.descriptor())),
            })
        })
    }

    /// Drops all batches, and goes on from where another replica has trimmed the log.
    pub fn restart_at(&self, log: &Log, Base { tree, signature }: Base) -> Result<(), StoreError> {
        let head = SignedCheckpoint { checkpoint: tree.checkpoint(), signature };
        head.verify(&log.id(), &log.writer)?;
        if log.keep == Retention::All || tree.size() <= log.size() {
            return Err(Invalid::Content("the log cannot be trimmed there").into());
        }
        // The rest of the oldest batch is trimmed again once that is here.
        let (first, base) = (tree.size(), Tip { life: 0, tree, head, total_bytes: 0, stored_bytes: 0, severed: false });
        self.begin_life(log, |_| Ok(anew(Cut { first, base, signature: Some(signature) })))
    }

    /// `plan` gives the size up to which batches stay, the new tip and the new cut.
    fn begin_life(
        &self,
        log: &Log,
        plan: impl FnOnce(&View<'_>) -> Result<(u64, Tip, Cut), StoreError>,
    ) -> Result<(), StoreError> {
        let mut chores = self.chores.lock();
        log.state.lock().is_rewinding = true;
        self.commit();
        chores.unswept.extend(self.flush_index()?);
        drop(self.views.write());
        let (keep, mut tip, mut cut) = plan(&self.any_view(log)?)?;

        let mut catalog = self.catalog.lock();
        tip.life = catalog.last_rewind(log.key).map_or(0, |rewind| rewind.tip.life) + 1;
        cut.base.life = tip.life;
        let (rewind, cut) = (Arc::new(Rewind { keep, tip }), Arc::new(cut));
        catalog.record(vec![Change::Rewind(log.key, rewind.clone()), Change::Trim(log.key, cut.clone())])?;
        drop(catalog);
        {
            let mut state = log.state.lock();
            (state.tip, state.cut, state.trimmed_at) = (rewind.tip.clone(), Some(cut), None);
        }
        self.index.rewind(log.key, &rewind)?;
        log.state.lock().is_rewinding = false;
        Ok(())
    }
}

fn anew(cut: Cut) -> (u64, Tip, Cut) {
    (0, cut.base.clone(), cut)
}

/// The tip after the last batch that ends within `keep` records, unless that is trimmed.
fn tip_at(view: &View<'_>, keep: u64) -> Result<Option<Tip>, StoreError> {
    let (mut tip, mut last, keep) = (view.cut.base.clone(), None, keep.min(view.tip.tree.size()));
    'walk: while tip.tree.size() < keep {
        let until = keep.min(tip.tree.size() + BATCHES_PER_LOOK);
        for extent in view.extents(tip.tree.size(), |extent| extent.range().end >= until)? {
            if extent.range().end > keep {
                break 'walk;
            }
            tip.tree.extend(&extent.summary);
            tip.count(&extent);
            last = Some(extent);
        }
    }
    let Some(last) = last else { return Ok(None) };
    let signature = view.signature(&last)?.ok_or(StoreError::Damaged(last.range()))?;
    Ok(Some(Tip { head: SignedCheckpoint { checkpoint: tip.tree.checkpoint(), signature }, severed: false, ..tip }))
}
