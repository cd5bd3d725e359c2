//! What all the cells of one column say about whether it holds times, and about the order of its dates.

use super::{
    names::{is_named, is_time_name},
    numeric::Numeric,
    text::{Clock, Written},
};
use crate::{Cell, DateOrder, ImportError, TimeColumns};

/// Counts of a column's cells by what they look like, with the first example of each telling kind.
#[derive(Debug, Default)]
pub struct TimeEvidence {
    pub name: String,
    /// Any large number could be an epoch, so numbers count as times only if the name or `--time` says so.
    numbers_count: bool,
    pub filled: u64,
    /// Dates alone or at midnight, which is how spreadsheets write a date beside a time-of-day column.
    pub dates: u64,
    /// Dates with any other time of day, and epochs.
    pub instants: u64,
    pub clocks: u64,
    pub serials: u64,
    pub other_numbers: u64,
    pub epochs: u64,
    pub epochs_like_hours: u64,
    pub offsets: u64,
    pub first: Option<Cell>,
    pub short_year: Option<Cell>,
    day_first: Option<Cell>,
    month_first: Option<Cell>,
    either_order: Option<Cell>,
}

impl TimeEvidence {
    pub fn new(name: &str, time: &TimeColumns) -> Self {
        let numbers_count = is_time_name(name) || name == "t" || is_named(name, time);
        Self { name: name.to_owned(), numbers_count, ..Self::default() }
    }

    pub fn observe(&mut self, line: u64, text: &str) {
        if text.is_empty() {
            return;
        }
        self.filled += 1;
        self.first.get_or_insert_with(|| Cell::new(line, &self.name, text));
        if let Some(written) = Written::parse(text) {
            self.observe_written(line, text, written);
        } else if self.numbers_count {
            match Numeric::parse(text) {
                Some(Numeric::Epoch { could_be_hour, .. }) => {
                    self.instants += 1;
                    self.epochs += 1;
                    self.epochs_like_hours += u64::from(could_be_hour);
                }
                Some(Numeric::Compact(written)) => self.observe_written(line, text, written),
                Some(Numeric::Serial) => self.serials += 1,
                Some(Numeric::Other) => self.other_numbers += 1,
                None => {}
            }
        }
    }

    fn observe_written(&mut self, line: u64, text: &str, written: Written) {
        self.offsets += u64::from(written.offset.is_some());
        let Some(date) = written.date else {
            self.clocks += 1;
            return;
        };
        if written.clock.unwrap_or_default() == Clock::default() {
            self.dates += 1;
        } else {
            self.instants += 1;
        }
        let cell = || Cell::new(line, &self.name, text);
        if date.short_year {
            self.short_year.get_or_insert_with(cell);
        }
        if date.order_open {
            // `24/03/15` may start with its year, so a short year settles nothing.
            if date.short_year {
                self.either_order.get_or_insert_with(cell);
            }
            let example = match date.pair {
                (13..=31, 1..=12) => &mut self.day_first,
                (1..=12, 13..=31) => &mut self.month_first,
                (first @ 1..=12, second @ 1..=12) if first != second => &mut self.either_order,
                _ => return,
            };
            example.get_or_insert_with(cell);
        }
    }

    /// How many cells hold a date.
    pub fn dated(&self) -> u64 {
        self.dates + self.instants
    }

    /// The order of day and month, or `None` if no date depends on it.
    pub fn date_order(&self, given: Option<DateOrder>, needs_zone: bool) -> Result<Option<DateOrder>, ImportError> {
        match (given, self.day_first.clone(), self.month_first.clone()) {
            (_, Some(day_first), Some(month_first)) => {
                Err(ImportError::MixedDateOrders { day_first: day_first.into(), month_first: month_first.into() })
            }
            (Some(given @ DateOrder::Mdy), Some(cell), _) | (Some(given @ DateOrder::Dmy), _, Some(cell)) => {
                Err(ImportError::WrongDateOrder { cell, given })
            }
            (None, Some(_), _) if self.short_year.is_none() => Ok(Some(DateOrder::Dmy)),
            // No calendar puts the day between the year and the month, so this holds for a short year too.
            (None, _, Some(_)) => Ok(Some(DateOrder::Mdy)),
            (None, ..) => match self.either_order.clone() {
                Some(cell) => Err(ImportError::AmbiguousDate { cell, needs_zone }),
                None => Ok(None),
            },
            (Some(given), day_first, month_first) => {
                Ok((day_first.or(month_first).is_some() || self.either_order.is_some()).then_some(given))
            }
        }
    }
}
