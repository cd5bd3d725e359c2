//! Reads CSV, TSV and JSON Lines files, as people save them, into timed JSON rows.
//!
//! A log cannot be edited, so reading has two steps. [`check`] goes through the whole file and either refuses it or
//! returns a [`Plan`], and only a plan yields rows. The crate opens no input itself and knows nothing of logs.
//!
//! ```
//! use std::io::Cursor;
//! use vinelog_import::{Options, check, parse_zone};
//!
//! let mut file = Cursor::new("Date;Time;Level\n31.01.2024;12:00;1,50\n");
//! let plan = check(&mut file, &Options { zone: Some(parse_zone("UTC")?), ..Options::default() })?;
//! let row = plan.rows(file)?.next().unwrap()?;
//! assert_eq!(row.time_ns, Some(1_706_702_400_000_000_000));
//! assert_eq!(row.json, br#"{"Date":"2024-01-31","Time":"12:00:00","Level":1.5}"#);
//! # Ok::<(), vinelog_import::ImportError>(())
//! ```

mod error;
mod json_lines;
mod lines;
mod notes;
mod number;
mod options;
mod plan;
mod table;
mod time;

pub use error::{Cell, ImportError};
pub use options::{DateOrder, Decimal, Options, TimeColumns, parse_zone};
pub use plan::{Plan, Row, check};

/// The longest JSON of one row.
pub const MAX_ROW_BYTES: usize = 1 << 20;
/// The longest line, or table row if quoted cells spread it over several lines.
pub const MAX_LINE_BYTES: usize = 4 << 20;
/// The most columns in a table, or keys at the top of a JSON object.
pub const MAX_COLUMNS: usize = 4096;
/// The most lines above a table's header.
pub const MAX_PREAMBLE_LINES: usize = 500;
/// The most times that the rows of one file may pass through an hour that daylight saving repeats.
pub const MAX_REPEATED_HOURS: usize = 10_000;
