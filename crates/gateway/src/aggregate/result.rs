//! One window's result, as it is written to the output. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The first and last number of records that follow one another.
pub(super) type Run = (u64, u64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    pub(super) field: String,
    pub(super) min: Option<f64>,
    pub(super) max: Option<f64>,
    pub(super) mean: Option<f64>,
    pub(super) sum: f64,
    #[serde(flatten)]
    pub(super) tally: Tally,
    /// How many sources had no record in the window.
    pub(super) silent: u64,
    pub(super) sources: Vec<Coverage>,
}

/// The records of one source that a result accounts for. No other result has them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Coverage {
    pub(super) log: String,
    pub(super) id: String,
    pub(super) records: Vec<Run>,
    #[serde(flatten)]
    pub(super) tally: Tally,
}

/// What became of some records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Those whose numbers were taken.
    pub count: u64,
    /// Those without a number in the field.
    pub non_numeric: u64,
    /// Those whose window was closed.
    pub late: u64,
    /// Those whose time was too far in the future.
    pub ahead: u64,
    /// Those that were trimmed before they were read.
    pub trimmed: u64,
}

impl Tally {
    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.non_numeric += other.non_numeric;
        self.late += other.late;
        self.ahead += other.ahead;
        self.trimmed += other.trimmed;
    }

    pub(super) fn named(&self) -> [(&'static str, u64); 5] {
        let Self { count, non_numeric, late, ahead, trimmed } = *self;
        [("counted", count), ("non_numeric", non_numeric), ("late", late), ("ahead", ahead), ("trimmed", trimmed)]
    }

    /// Of all kinds.
    pub fn total(&self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum()
    }
}
