//! From the cells of a row to its time.

mod columns;
mod evidence;
mod folds;
mod names;
mod numeric;
mod reader;
mod text;

pub use evidence::TimeEvidence;
pub use folds::{FoldFinder, Folds, Moment};
pub use names::{is_named, is_time_name};
pub use reader::{Spelling, TimeReader};
pub use text::{Written, parse_offset};

/// Whether a cell could be a time in a column that is known to hold times, where numbers count too.
pub fn could_be_time(text: &str) -> bool {
    Written::parse(text).is_some() || numeric::Numeric::parse(text).is_some_and(|numeric| numeric.is_time())
}
