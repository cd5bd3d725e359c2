//! Times written as plain numbers: Unix epochs, `YYYYMMDD` and spreadsheet serials.

use std::ops::Range;

use super::text::Written;
use crate::{DateOrder, number::Number};

/// 1980 to 2100. In so narrow a range, an epoch's size gives its unit, and counters and durations fall outside.
const EPOCH_NS: Range<i64> = 315_532_800_000_000_000..4_102_444_800_000_000_000;
/// About the same years, in days since 1900.
const SERIAL_DAYS: Range<i64> = 29_000..73_000;
const COMPACT_YEARS: Range<i16> = 1900..2100;

/// What a number in a time column stands for.
pub enum Numeric {
    Epoch {
        number: Number,
        ns: i64,
        /// It also reads as `YYYYMMDDHH`, as do some epochs of the 2030s.
        could_be_hour: bool,
    },
    Compact(Written),
    Serial,
    Other,
}

impl Numeric {
    pub fn parse(text: &str) -> Option<Self> {
        let number = Number::parse_either(text)?;
        let digits = number.scaled(0).filter(|_| number.is_whole()).map(|whole| whole.to_string());
        let compact = digits.and_then(|digits| Written::parse_digits(&digits)).filter(is_plausible);
        let epoch = [9, 6, 3, 0].into_iter().filter_map(|unit| number.scaled(unit)).find(|ns| EPOCH_NS.contains(ns));
        Some(match (epoch, compact) {
            (Some(ns), _) => Self::Epoch { number, ns, could_be_hour: compact.is_some() },
            (None, Some(written)) => Self::Compact(written),
            _ if number.scaled(0).is_some_and(|days| SERIAL_DAYS.contains(&days)) => Self::Serial,
            _ => Self::Other,
        })
    }

    pub fn is_time(&self) -> bool {
        !matches!(self, Self::Other)
    }
}

fn is_plausible(written: &Written) -> bool {
    let date = written.date.and_then(|date| date.resolve(DateOrder::Dmy));
    date.is_some_and(|date| COMPACT_YEARS.contains(&date.year()))
        && written.clock.unwrap_or_default().resolve().is_some()
}
