//! Turns a row's time cells into an instant, and into their one spelling.

use jiff::{
    civil::DateTime,
    tz::{AmbiguousOffset, Offset, TimeZone},
};

use super::{
    columns,
    evidence::TimeEvidence,
    folds::Moment,
    numeric::Numeric,
    text::{Clock, Written},
};
use crate::{Cell, DateOrder, ImportError, Options, TimeColumns, error::excerpt, notes::Notes, number::Number};

/// Everything that was settled about a file's times.
#[derive(Debug, Clone)]
pub struct TimeReader {
    /// One column, or a date column and then a time-of-day column.
    columns: Vec<TimeColumn>,
    zone: Option<TimeZone>,
    order: DateOrder,
}

#[derive(Debug, Clone)]
pub struct TimeColumn {
    pub position: usize,
    pub name: String,
}

/// The time of one row.
pub struct Reading {
    pub moment: Moment,
    /// One for each time column.
    pub spellings: Vec<Spelling>,
}

/// What a time cell becomes in a table row's JSON.
pub enum Spelling {
    Text(String),
    Epoch(Number),
}

impl TimeReader {
    /// Settles the columns and the date order from the evidence of the whole file. `None` means rows have no time.
    pub fn settle(
        evidence: &[TimeEvidence],
        row_count: u64,
        options: &Options,
        notes: &mut Notes,
    ) -> Result<Option<Self>, ImportError> {
        let positions = columns::choose(evidence, row_count, &options.time)?;
        let chosen: Vec<_> = positions.iter().map(|&at| &evidence[at]).collect();
        let Some(date) = chosen.first() else {
            notes.describe("time", "none; rows get the time of the import");
            if row_count > 0 && matches!(options.time, TimeColumns::Detect) {
                notes.warn("no column holds times, so rows get the time of the import; --time names one".to_owned());
            }
            return Ok(None);
        };
        if let Some(cell) = date.first.clone().filter(|_| date.epochs_like_hours == date.filled) {
            return Err(ImportError::BadTime { cell, cause: "could be a Unix time or YYYYMMDDHH" });
        }
        let needs_zone = date.epochs + chosen.iter().map(|column| column.offsets).sum::<u64>() < row_count;
        let order = date.date_order(options.date_order, needs_zone && options.zone.is_none())?;

        let names: Vec<_> = chosen.iter().map(|column| format!("\"{}\"", excerpt(&column.name))).collect();
        notes.describe("time", names.join(" + ") + if date.epochs > 0 { " (Unix time)" } else { "" });
        match &options.zone {
            Some(zone) if needs_zone => notes.describe("zone", zone_name(zone)),
            Some(_) if row_count > 0 => notes.describe("zone", "given by each time, so --tz is not used"),
            None if row_count > 0 => notes.describe("zone", "given by each time"),
            _ => {}
        }
        if let Some(order) = order {
            notes.describe("date order", order);
        }
        if let Some(cell) = &date.short_year {
            notes.warn(format!("two-digit years, as in {cell}, are read as 1969 to 2068"));
        }
        let columns = positions.iter().map(|&position| TimeColumn { position, name: evidence[position].name.clone() });
        Ok(Some(Self {
            columns: columns.collect(),
            zone: options.zone.clone(),
            order: order.unwrap_or(DateOrder::Dmy),
        }))
    }

    pub fn columns(&self) -> &[TimeColumn] {
        &self.columns
    }

    /// Reads one row. `text_of` gives the trimmed cell for an index into [`Self::columns`].
    pub fn read<'a>(&self, line: u64, text_of: impl Fn(usize) -> &'a str) -> Result<Reading, ImportError> {
        if let Some(part) = (0..self.columns.len()).find(|&part| text_of(part).is_empty()) {
            return Err(ImportError::MissingTime { line, column: excerpt(&self.columns[part].name) });
        }
        let last = self.columns.len() - 1;
        let is_pair = last > 0;
        let cell = |part: usize| Cell::new(line, &self.columns[part].name, text_of(part));
        let bad = |part, cause| ImportError::BadTime { cell: cell(part), cause };

        let mut written = match Written::parse(text_of(0)).ok_or_else(|| Numeric::parse(text_of(0))) {
            Ok(written) | Err(Some(Numeric::Compact(written))) => written,
            Err(Some(Numeric::Epoch { number, ns, .. })) if !is_pair => {
                return Ok(Reading { moment: Moment::At(ns), spellings: vec![Spelling::Epoch(number)] });
            }
            Err(Some(Numeric::Serial)) => return Err(ImportError::SerialDate(cell(0))),
            Err(Some(Numeric::Other)) => return Err(bad(0, "is neither a date nor a Unix time from 1980 to 2099")),
            Err(_) => return Err(bad(0, "is not a date or time in a known form")),
        };
        let date = written.date.ok_or_else(|| bad(0, "has no date"))?;
        let mut date = date.resolve(self.order).ok_or_else(|| bad(0, "is not a date in the calendar"))?;
        if is_pair {
            if written.clock.unwrap_or_default() != Clock::default() {
                return Err(bad(0, "has a time of day of its own, beside the one in the other column"));
            }
            let second = Written::parse(text_of(1)).filter(|second| second.date.is_none());
            let second = second.ok_or_else(|| bad(1, "is not a time of day"))?;
            written = Written { offset: second.offset.or(written.offset), ..second };
        }
        let clock = written.clock.unwrap_or_default();
        let time = clock.resolve().ok_or_else(|| bad(last, "is not a valid time of day"))?;
        if clock.ends_day() {
            date = date.tomorrow().map_err(|_| ImportError::TimeOutOfRange(cell(0)))?;
        }

        let whole_cell = || match self.columns.as_slice() {
            [a, b] => Cell::new(line, &format!("{}+{}", a.name, b.name), &format!("{} {}", text_of(0), text_of(1))),
            _ => cell(0),
        };
        let moment = self.locate(date.to_datetime(time), written, whole_cell)?;
        let offset = written.offset.map(spell_offset).unwrap_or_default();
        let spellings = if is_pair {
            vec![Spelling::Text(date.to_string()), Spelling::Text(format!("{time}{offset}"))]
        } else {
            vec![Spelling::Text(format!("{date} {time}{offset}"))]
        };
        Ok(Reading { moment, spellings })
    }

    /// Finds when clocks showed `local`.
    fn locate(&self, local: DateTime, written: Written, cell: impl Fn() -> Cell) -> Result<Moment, ImportError> {
        let ns = |offset: Offset| {
            let ns = offset.to_timestamp(local).ok().and_then(|instant| i64::try_from(instant.as_nanosecond()).ok());
            ns.ok_or_else(|| ImportError::TimeOutOfRange(cell()))
        };
        if let Some(offset) = written.offset {
            return ns(offset).map(Moment::At);
        }
        let zone = self.zone.as_ref().ok_or_else(|| ImportError::NoZone(cell()))?;
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => ns(offset).map(Moment::At),
            // A date alone means the start of that day, even where the clocks change at midnight.
            AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } if written.clock.is_none() => {
                ns(before).map(Moment::At)
            }
            AmbiguousOffset::Gap { before, .. } => {
                Err(ImportError::SkippedTime { cell: cell(), zone: zone_name(zone), offset: spell_offset(before) })
            }
            AmbiguousOffset::Fold { before, after } => {
                Ok(Moment::Repeated { first_ns: ns(before)?, second_ns: ns(after)?, cell: cell() })
            }
        }
    }
}

fn spell_offset(offset: Offset) -> String {
    let minutes = offset.seconds().abs() / 60;
    format!("{}{:02}:{:02}", if offset.is_negative() { '-' } else { '+' }, minutes / 60, minutes % 60)
}

fn zone_name(zone: &TimeZone) -> String {
    match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.to_owned(),
        (None, Ok(offset)) => spell_offset(offset),
        (None, Err(_)) => "the local zone".to_owned(),
    }
}
