//! Which records the results so far account for. It follows from the output alone. No I/O.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::result::{Run, Summary};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Done {
    /// The number of the newest result, and a digest of it.
    pub(super) n: u64,
    pub(super) check: String,
    /// Its field, its length and its end.
    pub(super) last: Option<(String, SignedDuration, Timestamp)>,
    /// By each source's id.
    sources: HashMap<String, Runs>,
}

/// The last number of each run, by its first.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<Run>", into = "Vec<Run>")]
pub(super) struct Runs(BTreeMap<u64, u64>);

impl Done {
    pub(super) fn add(&mut self, summary: Summary) {
        self.last = Some((summary.field, summary.end.duration_since(summary.start), summary.end));
        for source in summary.sources {
            let runs = self.sources.entry(source.id).or_default();
            source.records.into_iter().for_each(|run| runs.add(run));
        }
    }

    pub(super) fn of(&self, id: &str) -> Runs {
        self.sources.get(id).cloned().unwrap_or_default()
    }
}

impl Runs {
    fn add(&mut self, (mut first, mut last): Run) {
        while let Some((&start, &end)) = self.0.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.0.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.0.insert(first, last);
    }

    /// The first number from `n` on that is in no run.
    pub(super) fn next_free(&self, n: u64) -> u64 {
        self.0.range(..=n).next_back().map_or(n, |(_, last)| n.max(last.saturating_add(1)))
    }

    /// The first number after `n` that starts a run.
    pub(super) fn next_taken(&self, n: u64) -> u64 {
        self.0.range(n..).next().map_or(u64::MAX, |(first, _)| *first)
    }

    pub(super) fn highest(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(_, last)| *last)
    }
}

impl From<Vec<Run>> for Runs {
    fn from(runs: Vec<Run>) -> Self {
        Self(runs.into_iter().collect())
    }
}

impl From<Runs> for Vec<Run> {
    fn from(runs: Runs) -> Self {
        runs.0.into_iter().collect()
    }
}
