//! What a row looks like: data, names, units, totals or a note.

use super::record::Record;
use crate::{
    number::Number,
    time::{Written, is_time_name},
};

const MISSING: [&str; 10] = ["n/a", "na", "nan", "null", "none", "inf", "-inf", "#n/a", "#div/0!", "#value!"];
const TOTALS: [&str; 19] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "average",
    "avg",
    "mean",
    "median",
    "min",
    "minimum",
    "max",
    "maximum",
    "count",
    "summe",
    "gesamt",
    "totaal",
    "totale",
    "somme",
];
/// Units that no symbol gives away, and the words that Campbell Scientific loggers put under their header.
const UNITS: &str = "s ms us ns sec min h hr d m mm cm km in ft g kg mg l ml c f k degc degf deg celsius fahrenheit \
    v mv volts a ma w kw wh kwh hz khz rpm pa hpa kpa mpa bar mbar psi ppm ppb lux lx db dbm mph kph kn ntu psu ph \
    pct percent unit units utc gmt ts rn smp avg max tot";

/// What a cell looks like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Empty,
    Text,
    /// A stand-in for a number, such as `n/a`.
    Missing,
    Number,
    Clock,
    Date,
}

impl Kind {
    pub fn of(cell: &str) -> Self {
        if cell.is_empty() {
            Self::Empty
        } else if cell.bytes().all(|byte| byte.is_ascii_digit()) || Number::parse_either(cell).is_some() {
            Self::Number
        } else if let Some(written) = Written::parse(cell) {
            if written.date.is_some() { Self::Date } else { Self::Clock }
        } else if is_among(cell, MISSING) {
            Self::Missing
        } else {
            Self::Text
        }
    }

    pub fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Clock | Self::Date)
    }
}

/// A record near the top of a file, with the kinds of its cells.
#[derive(Debug, Clone)]
pub struct Shape {
    pub record: Record,
    pub kinds: Vec<Kind>,
    /// The cells are units or empty.
    pub is_units: bool,
}

impl Shape {
    pub fn new(record: Record) -> Self {
        let kinds: Vec<_> = record.cells().map(Kind::of).collect();
        let is_units = kinds.iter().all(|kind| matches!(kind, Kind::Text | Kind::Empty)) && {
            // No list knows every unit, so a clear majority is enough, unless the row also names a time column.
            let others = record.filled().filter(|cell| !is_unit(cell));
            others.clone().count() * 4 <= record.filled().count() && !others.into_iter().any(is_time_name)
        };
        Self { record, kinds, is_units }
    }

    pub fn filled_count(&self) -> usize {
        self.kinds.iter().filter(|&&kind| kind != Kind::Empty).count()
    }

    pub fn value_count(&self) -> usize {
        self.kinds.iter().filter(|kind| kind.is_value()).count()
    }

    pub fn date_position(&self) -> Option<usize> {
        self.kinds.iter().position(|&kind| kind == Kind::Date)
    }

    /// Whether this can only be data. A note may hold values too, but it starts with a label.
    pub fn starts_with_value(&self) -> bool {
        self.kinds.iter().find(|&&kind| kind != Kind::Empty).is_some_and(|kind| kind.is_value())
    }

    /// Whether the cells could all be names. `Na` may be sodium, so it counts as one beside others.
    pub fn is_words(&self) -> bool {
        let missing = self.kinds.iter().filter(|&&kind| kind == Kind::Missing).count();
        self.value_count() == 0 && missing < self.filled_count()
    }

    /// Whether this is a note such as `Station:,Ghent`.
    pub fn is_labelled(&self) -> bool {
        let is_label = |cell: &str| cell.ends_with([':', '=']);
        is_label(self.record.cell(0)) && (self.filled_count() == 1 || !self.record.filled().all(is_label))
    }

    /// Whether this starts with `#`, as comments do, and the headers that some programs write.
    pub fn is_comment(&self) -> bool {
        let first = self.record.cell(0);
        first.starts_with('#') && self.kinds[0] == Kind::Text && !self.record.starts_quoted
    }

    pub fn is_note(&self) -> bool {
        self.is_labelled() || self.is_comment()
    }
}

/// Whether a cell is a unit, a time format or a rule of dashes.
fn is_unit(cell: &str) -> bool {
    let has_symbol = cell.contains(['°', '%', '/', 'µ', 'μ', '²', '³', '℃']);
    let is_amount = cell.trim_start_matches("1/").starts_with(|c: char| c.is_ascii_digit());
    let lower = cell.to_lowercase();
    (cell.starts_with(['(', '[']) && cell.ends_with([')', ']']))
        || cell.chars().all(|c| "-–—=:".contains(c))
        || (has_symbol && !is_amount && cell.chars().count() <= 10)
        || ["yyyy", "hh:mm"].iter().any(|format| lower.contains(format))
        || is_among(cell, UNITS.split(' '))
}

/// The position of a word such as `Total`, if the row starts with one and holds no date.
pub fn totals_label(record: &Record) -> Option<usize> {
    let at = record.cells().position(|cell| !cell.is_empty())?;
    let is_totals = is_among(record.cell(at).trim_end_matches(':'), TOTALS);
    (is_totals && record.cells().all(|cell| Kind::of(cell) != Kind::Date)).then_some(at)
}

fn is_among<'a>(cell: &str, words: impl IntoIterator<Item = &'a str>) -> bool {
    words.into_iter().any(|word| word.eq_ignore_ascii_case(cell))
}
