//! The check of a whole file, and the plan that proves it was made.
//!
//! A check reads the top of the file to find its form, all of it to gather evidence on times and numbers, and all of
//! it again to convert every row exactly as [`Plan::rows`] will.

use std::io::{Read, Seek, SeekFrom};

use crate::{
    ImportError, MAX_LINE_BYTES, MAX_PREAMBLE_LINES, MAX_ROW_BYTES, Options,
    json_lines::{self, JsonLines},
    lines::{Line, Lines},
    notes::Notes,
    table::{Table, TableRows},
    time::{FoldFinder, Folds, Moment},
};

/// The lines from which a file's form is told: the longest preamble, and enough rows to show a table's shape.
const HEAD_LINES: usize = MAX_PREAMBLE_LINES + 100;

/// How to read a file whose every row has been checked.
#[derive(Debug, Clone)]
pub struct Plan {
    format: Format,
    length_bytes: u64,
    row_count: u64,
    folds: Folds,
    notes: Notes,
}

/// One row, ready to append.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    /// Nanoseconds since 1970 UTC, or `None` if the file has no time column.
    pub time_ns: Option<i64>,
    /// A JSON object on one line, of at most [`MAX_ROW_BYTES`].
    pub json: Vec<u8>,
}

/// Checks the whole of `input`, from its start, in three passes and bounded memory.
pub fn check<R: Read + Seek>(input: &mut R, options: &Options) -> Result<Plan, ImportError> {
    let length_bytes = input.seek(SeekFrom::End(0))?;
    let head = read_head(Lines::rewind(&mut *input, length_bytes)?)?;
    let mut notes = Notes::default();
    let lines = Lines::rewind(&mut *input, length_bytes)?;
    let format = if is_json_lines(&head)? {
        Format::JsonLines(JsonLines::survey(lines, options, &mut notes)?)
    } else {
        Format::Table(Table::survey(&head, lines, options, &mut notes)?)
    };

    let mut drafts = format.drafts(Lines::rewind(input, length_bytes)?);
    let mut folds = FoldFinder::default();
    let mut row_count = 0;
    while let Some(draft) = drafts.next()? {
        if let Some(moment) = draft.moment {
            folds.push(moment)?;
        }
        row_count += 1;
    }
    let folds = folds.finish(&mut notes)?;
    Ok(Plan { format, length_bytes, row_count, folds, notes })
}

impl Plan {
    /// How many rows [`rows`](Self::rows) yields.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// Short `topic: fact` lines on how the file is read.
    pub fn describe(&self) -> Vec<String> {
        self.notes.description.clone()
    }

    /// A few things that the user should know, such as lines that were skipped.
    pub fn warnings(&self) -> Vec<String> {
        self.notes.warnings()
    }

    /// Rewinds `input`, which must be the file that was checked, and reads its rows in file order.
    ///
    /// Bytes added since the check are left out. An error, which means that reading failed or the file was
    /// rewritten, is the last item.
    pub fn rows<R: Read + Seek>(
        &self,
        input: R,
    ) -> Result<impl Iterator<Item = Result<Row, ImportError>> + use<R>, ImportError> {
        let mut drafts = self.format.drafts(Lines::rewind(input, self.length_bytes)?);
        let folds = self.folds.clone();
        let mut remaining = self.row_count;
        let mut next_row = move || match (drafts.next()?, remaining) {
            (None, 0) => Ok(None),
            (None, _) | (_, 0) => Err(ImportError::Changed),
            (Some(Draft { line, moment, json }), _) => {
                remaining -= 1;
                let time_ns = moment.map(|moment| folds.resolve(moment)).transpose()?;
                Ok(Some(Row { line, time_ns, json }))
            }
        };
        let mut failed = false;
        Ok(std::iter::from_fn(move || {
            if failed {
                return None;
            }
            next_row().inspect_err(|_| failed = true).transpose()
        }))
    }
}

/// A row whose time may still be either of two, if daylight saving repeats it.
pub(crate) struct Draft {
    pub line: u64,
    pub moment: Option<Moment>,
    pub json: Vec<u8>,
}

#[derive(Debug, Clone)]
enum Format {
    Table(Table),
    JsonLines(JsonLines),
}

impl Format {
    fn drafts<R: Read>(&self, lines: Lines<R>) -> Drafts<R> {
        match self {
            Self::Table(table) => Drafts::Table(Box::new(table.rows(lines))),
            Self::JsonLines(format) => Drafts::JsonLines(format.clone(), lines),
        }
    }
}

enum Drafts<R> {
    Table(Box<TableRows<R>>),
    JsonLines(JsonLines, Lines<R>),
}

impl<R: Read> Drafts<R> {
    fn next(&mut self) -> Result<Option<Draft>, ImportError> {
        let draft = match self {
            Self::Table(rows) => rows.next()?,
            Self::JsonLines(format, lines) => format.next(lines)?,
        };
        match draft {
            Some(Draft { line, json, .. }) if json.len() > MAX_ROW_BYTES => Err(ImportError::RowTooLarge { line }),
            _ => Ok(draft),
        }
    }
}

fn read_head<R: Read>(lines: Lines<R>) -> Result<Vec<Line>, ImportError> {
    let mut head = Vec::new();
    let mut bytes = 0;
    for line in lines {
        let line = line?;
        if head.is_empty() && line.is_filler() {
            continue;
        }
        bytes += line.text.len();
        head.push(line);
        if head.len() == HEAD_LINES || bytes > MAX_LINE_BYTES {
            break;
        }
    }
    if head.is_empty() { Err(ImportError::Empty) } else { Ok(head) }
}

/// Tells JSON Lines from a table, and refuses what is plainly neither.
fn is_json_lines(head: &[Line]) -> Result<bool, ImportError> {
    let Some(first) = head.iter().find(|line| !line.is_filler() && !line.is_comment()) else { return Ok(false) };
    let text = first.text.trim();
    let starts_with = |prefix: &str| text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    if json_lines::starts_array(text) {
        Err(ImportError::JsonArray { line: first.number })
    } else if ["<?xml", "<!doctype", "<html", "<table"].into_iter().any(starts_with) {
        Err(ImportError::Markup { line: first.number })
    } else {
        // A damaged first line must not turn the objects after it into the rows of a table.
        let objects = head.iter().filter(|line| line.text.starts_with("{\"") && line.text.ends_with('}')).count();
        Ok(text.starts_with('{') || objects * 2 >= head.len())
    }
}
