//! Finds the header among the first rows of a table, and lines its names up with the cells below.
//!
//! The search works upwards from a row that is surely data. Whatever lies below the header is then held to the rules
//! for data, so a damaged first row is refused instead of being taken for preamble.

use std::collections::{HashMap, HashSet};

use super::{
    record::{Record, Separator},
    shape::{Kind, Shape, totals_label},
};
use crate::{
    ImportError, MAX_PREAMBLE_LINES, TimeColumns,
    time::{could_be_time, is_named, is_time_name},
};

/// A table's header, and how the rows below it are laid out.
#[derive(Debug, Clone)]
pub struct Header {
    pub record: Record,
    /// Rows of units directly below it.
    pub unit_lines: Vec<u64>,
    /// Rows start with a row number that the header does not name, as R writes them.
    pub row_numbers: bool,
    /// The cell counts that a row may have: the header's, and the rows' if they differ by a trailing separator.
    pub widths: [usize; 2],
    /// The kinds of cell in a typical row.
    pub kinds: Vec<Kind>,
    /// Whether most of the first rows have one of `widths`.
    pub fits: bool,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    /// The header gave no name, so `name` is made up.
    pub unnamed: bool,
}

impl Header {
    /// Searches `rows`, which are the first rows of the file that are not empty.
    pub fn find(rows: &[Shape], separator: Separator, time: &TimeColumns) -> Result<Self, ImportError> {
        let is_time = |name: &str| is_named(name, time) || is_time_name(name);
        let typical = typical_row(rows, separator);
        let at = match typical {
            Some(typical) => above_data(rows, typical, is_time)?,
            None => among_words(rows)?,
        };
        let record = rows[at].record.clone();
        if record.line > MAX_PREAMBLE_LINES as u64 + 1 {
            return Err(ImportError::PreambleTooLong);
        }
        // Where rows are labels and values, a short label and a unit look alike.
        let may_have_units = typical.is_some_and(|row| row.starts_with_value() || row.date_position().is_some());
        let unit_count = rows[at + 1..].iter().take_while(|row| may_have_units && row.is_units).count();
        let (units, body) = rows[at + 1..].split_at(unit_count);

        let row_numbers = typical.is_some_and(|row| has_row_numbers(&record, row, is_time));
        let width = record.width() + usize::from(row_numbers);
        let named_width = record.used_width() + usize::from(row_numbers);
        let most = |wanted: &dyn Fn(&Record) -> bool| body.iter().filter(|row| wanted(&row.record)).count() * 2;
        let row_width = body.first().map(|row| row.record.width()).filter(|&row_width| {
            row_width >= named_width && most(&|row| row.width() == row_width && row.used_width() <= width) > body.len()
        });
        let widths = [width, row_width.unwrap_or(width)];
        Ok(Self {
            unit_lines: units.iter().map(|row| row.record.line).collect(),
            kinds: typical.map(|row| row.kinds.clone()).unwrap_or_default(),
            fits: most(&|row| widths.contains(&row.width())) >= body.len(),
            record,
            row_numbers,
            widths,
        })
    }

    /// One column for each cell of a row, each with a name of its own.
    pub fn columns(&self) -> Vec<Column> {
        let mut given: Vec<&str> = self.record.cells().collect();
        // NumPy and gnuplot write the header as a comment.
        given[0] = given[0].strip_prefix("# ").filter(|_| !self.record.starts_quoted).map_or(given[0], str::trim_start);
        if self.row_numbers {
            given.insert(0, "");
        }
        let reserved: HashSet<&str> = given.iter().copied().collect();
        let mut taken = HashSet::new();
        let mut suffixes = HashMap::new();
        let column = |(at, &given): (usize, &&str)| {
            let unnamed = given.is_empty();
            let base = if unnamed { format!("column_{}", at + 1) } else { given.to_owned() };
            let suffix = suffixes.entry(base.clone()).or_insert(1);
            let mut name = base.clone();
            while taken.contains(&name) || (name != given && reserved.contains(name.as_str())) {
                *suffix += 1;
                name = format!("{base}_{suffix}");
            }
            taken.insert(name.clone());
            Column { name, unnamed }
        };
        given.iter().enumerate().map(column).collect()
    }
}

/// The first row that can only be data or, if rows start with text, the last one that holds a value.
fn typical_row(rows: &[Shape], separator: Separator) -> Option<&Shape> {
    // A date or a year alone on a line may be a title.
    let least_cells = if separator == Separator::None { 1 } else { 2 };
    let mut valued = rows.iter().filter(|row| row.value_count() > 0 && !row.is_note());
    let certain = valued.clone().find(|row| row.starts_with_value() && row.filled_count() >= least_cells);
    certain.or_else(|| valued.clone().rfind(|row| totals_label(&row.record).is_none())).or_else(|| valued.next_back())
}

/// The position of the header in a table that holds numbers or times.
fn above_data(rows: &[Shape], typical: &Shape, is_time: impl Fn(&str) -> bool) -> Result<usize, ImportError> {
    let first_data = rows.iter().position(|row| row.kinds == typical.kinds && !row.is_note()).unwrap_or(0);
    let above = &rows[..first_data];
    let date_at = typical.date_position();

    // Names may be numbers, such as depths or channels, if the time column's name marks the row as the header.
    if let Some(last) = above.last().filter(|last| last.value_count() > 0 && last.date_position().is_none())
        && last.record.used_width() >= typical.record.used_width()
        && !last.is_note()
        && is_time(last.record.cell(date_at.unwrap_or(0)))
    {
        return Ok(first_data - 1);
    }

    let is_under_names = |at: usize| {
        let names = above[..at].iter().rfind(|row| !row.is_units);
        names.is_some_and(|row| row.is_words() && !row.is_note() && row.filled_count() >= above[at].filled_count())
    };
    let fits = |row: &Shape| {
        row.record.width() + 1 >= typical.record.used_width() && row.record.used_width() <= typical.record.width()
    };
    let is_title = |row: &Shape| {
        let first = row.record.cell(0);
        typical.filled_count() > 1 && row.record.used_width() == 1 && !is_time(first)
    };
    let candidates: Vec<_> = (0..first_data)
        .filter(|&at| above[at].is_words() && !above[at].is_labelled() && !is_title(&above[at]))
        .filter(|&at| !(above[at].is_units && is_under_names(at)))
        .filter(|&at| !above[at].is_comment() || above[at + 1..].iter().all(|row| row.is_units || !row.is_words()))
        .map(|at| {
            let row = &above[at];
            let names_time = row.record.cells().any(&is_time);
            let is_full = row.filled_count() + 1 >= typical.filled_count();
            ((fits(row) && is_full, names_time, !row.is_comment(), row.filled_count()), at)
        })
        .collect();
    let no_header = || {
        let first = rows.iter().find(|row| row.starts_with_value() || row.kinds == typical.kinds).unwrap_or(typical);
        ImportError::NoHeader { line: first.record.line }
    };
    let &(best, last) = candidates.iter().max().ok_or_else(no_header)?;
    let first = candidates.iter().find(|(rank, _)| *rank == best).map_or(last, |&(_, at)| at);
    let rival_of = |at: usize| ImportError::TwoHeaders { first: rows[at].record.line, second: rows[last].record.line };
    // Dated rows under names are an earlier table, which must not pass for preamble.
    let starts_table = |rows: &[Shape]| {
        rows[0].is_words()
            && rows[1..].iter().all(|row| row.date_position().is_some() && !row.is_note())
            && rows[0].record.cells().any(&is_time)
    };
    if let Some(at) = above[..last].windows(3).position(starts_table) {
        Err(rival_of(at))
    } else if rows[first].record.cells().eq(rows[last].record.cells()) {
        Ok(last)
    } else if typical.starts_with_value() {
        Err(rival_of(first))
    } else {
        // Rows start with text here, so the later candidates are rows too.
        Ok(first)
    }
}

/// The position of the header in a table of words alone, or one without rows.
fn among_words(rows: &[Shape]) -> Result<usize, ImportError> {
    let is_wide = |row: &Shape| row.filled_count() > 1;
    (rows.iter().position(|row| !row.is_note() && is_wide(row)))
        .or_else(|| rows.iter().position(|row| !row.is_note()))
        .or_else(|| rows.iter().rposition(|row| row.is_words() && is_wide(row) && !row.is_labelled()))
        .ok_or(if rows.len() > MAX_PREAMBLE_LINES { ImportError::PreambleTooLong } else { ImportError::OnlyNotes })
}

/// Whether a row's one extra cell is a leading row number, and not the result of a stray separator further on.
fn has_row_numbers(header: &Record, typical: &Shape, is_time: impl Fn(&str) -> bool) -> bool {
    let row = &typical.record;
    let one_more = row.width() == header.width() + 1 || row.used_width() == header.used_width() + 1;
    if !one_more || typical.kinds[0] != Kind::Number {
        return false;
    }
    match header.cells().position(is_time) {
        Some(at) => !could_be_time(row.cell(at)) && could_be_time(row.cell(at + 1)),
        // R quotes its row numbers and nothing else that is a number.
        None => row.starts_quoted && row.used_width() > header.width(),
    }
}
