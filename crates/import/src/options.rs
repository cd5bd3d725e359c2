//! What the user can say about a file that the file cannot say for itself.

use std::{fmt, str::FromStr};

use jiff::tz::TimeZone;

use crate::{ImportError, error::excerpt, time::parse_offset};

/// How to read a file. The default takes everything from its content, and refuses what that leaves open.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where each row's time is.
    pub time: TimeColumns,
    /// The zone of times that have no offset of their own.
    pub zone: Option<TimeZone>,
    /// How to read dates such as `01/04/2015`.
    pub date_order: Option<DateOrder>,
    /// How to read numbers such as `1,234` in a table.
    pub decimal: Option<Decimal>,
}

/// Where each row's time is.
#[derive(Debug, Clone, Default)]
pub enum TimeColumns {
    /// In the one column, or pair of date and time-of-day columns, that holds times.
    #[default]
    Detect,
    /// In `COLUMN` or `DATE+TIME`. A column whose own name holds `+` wins over splitting.
    Named(String),
    /// Nowhere: rows get the time of the import.
    None,
}

/// The order of day and month in dates that end with the year.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// `31/01/2024`.
    Dmy,
    /// `01/31/2024`.
    Mdy,
}

/// The mark between a number's whole part and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`.
    Point,
    /// `1.234,5`.
    Comma,
}

impl FromStr for DateOrder {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, ImportError> {
        choose(text, [Self::Dmy, Self::Mdy], "dmy or mdy")
    }
}

impl fmt::Display for DateOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dmy => "dmy",
            Self::Mdy => "mdy",
        })
    }
}

impl FromStr for Decimal {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, ImportError> {
        choose(text, [Self::Point, Self::Comma], "point or comma")
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Point => "point",
            Self::Comma => "comma",
        })
    }
}

fn choose<T: fmt::Display>(text: &str, all: [T; 2], choices: &'static str) -> Result<T, ImportError> {
    all.into_iter()
        .find(|choice| choice.to_string().eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| ImportError::UnknownChoice { given: excerpt(text), choices })
}

/// Parses an IANA name, `UTC`, a fixed offset such as `+01:00`, or `local` for this machine's zone.
pub fn parse_zone(text: &str) -> Result<TimeZone, ImportError> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("local") {
        return TimeZone::try_system().map_err(|_| ImportError::NoLocalZone);
    }
    if let Some(offset) = parse_offset(text) {
        return Ok(TimeZone::fixed(offset));
    }
    // The database answers to `Etc/Unknown` with a zone that acts as UTC.
    TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| ImportError::UnknownZone(excerpt(text)))
}
