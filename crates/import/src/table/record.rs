//! Splits lines into cells, and refuses the bad quoting that `csv-core` lets through.
//!
//! That parser never fails: an unclosed quote swallows the rows after it. Feeding it one cell at a time shows how many
//! bytes each cell used, which is enough to tell.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::{ImportError, MAX_COLUMNS, MAX_LINE_BYTES, lines::Line};

/// What stands between cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Separator {
    Tab,
    Semicolon,
    Bar,
    Comma,
    /// One or more spaces.
    Spaces,
    /// The table has one column.
    None,
}

impl Separator {
    /// The usual separators. Those less likely to occur inside a cell come first.
    pub const MARKS: [Self; 4] = [Self::Tab, Self::Semicolon, Self::Bar, Self::Comma];

    pub fn byte(self) -> u8 {
        match self {
            Self::Tab => b'\t',
            Self::Semicolon => b';',
            Self::Bar => b'|',
            Self::Comma => b',',
            Self::Spaces => b' ',
            // No line holds NUL.
            Self::None => 0,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Tab => "table separated by tabs",
            Self::Semicolon => "table separated by semicolons",
            Self::Bar => "table separated by vertical bars",
            Self::Comma => "table separated by commas",
            Self::Spaces => "table separated by spaces",
            Self::None => "table of one column",
        }
    }
}

/// The trimmed cells of one row. There is always at least one.
#[derive(Debug, Clone, Default)]
pub struct Record {
    pub line: u64,
    pub starts_quoted: bool,
    text: String,
    ends: Vec<usize>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// The width without the empty cells at the end.
    pub fn used_width(&self) -> usize {
        (0..self.width()).rfind(|&at| !self.cell(at).is_empty()).map_or(0, |at| at + 1)
    }

    /// The cell at a position, or an empty one past the end.
    pub fn cell(&self, at: usize) -> &str {
        let Some(&end) = self.ends.get(at) else { return "" };
        &self.text[at.checked_sub(1).map_or(0, |previous| self.ends[previous])..end]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.width()).map(|at| self.cell(at))
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells().filter(|cell| !cell.is_empty())
    }
}

pub struct Splitter {
    separator: Separator,
    parser: Reader,
    cell: Vec<u8>,
}

impl Splitter {
    pub fn new(separator: Separator) -> Self {
        Self { separator, parser: ReaderBuilder::new().delimiter(separator.byte()).build(), cell: Vec::new() }
    }

    /// Reads the record that starts on `first`, taking lines from `more` while a quote is open.
    pub fn split(
        &mut self,
        first: Line,
        more: &mut impl Iterator<Item = Result<Line, ImportError>>,
    ) -> Result<Record, ImportError> {
        self.parser.reset();
        let separator = self.separator;
        let is_padding = |c: char| match c {
            '\n' => false,
            '\t' => separator != Separator::Tab,
            _ => c.is_whitespace() || c == '\u{feff}',
        };
        let mut record = Record { line: first.number, ..Record::default() };
        let mut line = first.number;
        let mut text = first.text + "\n";
        let mut at = 0;
        loop {
            // The parser sees a quote only at the very start of a cell.
            at = text.len() - text[at..].trim_start_matches(is_padding).len();
            let (start, start_line) = (at, line);
            if &text[at..] == "\n" {
                if self.separator != Separator::Spaces || record.ends.is_empty() {
                    record.ends.push(record.text.len());
                }
                return Ok(record);
            }
            let mut length = 0;
            let is_last = loop {
                self.cell.resize(self.cell.len().max(text.len() + 1), 0);
                let (result, read, written) = self.parser.read_field(&text.as_bytes()[at..], &mut self.cell[length..]);
                at += read;
                length += written;
                if let ReadFieldResult::Field { record_end } = result {
                    break record_end;
                }
                let next = more.next().transpose()?.filter(|next| text.len() + next.text.len() <= MAX_LINE_BYTES);
                let next = next.ok_or(ImportError::UnclosedQuote { line: start_line })?;
                line = next.number;
                text.extend([&next.text, "\n"]);
            };
            let cell = str::from_utf8(&self.cell[..length]).map_err(|_| ImportError::NotUtf8 { line })?;
            let raw = &text[start..at - 1];
            if raw.starts_with('"') {
                // Sound quoting adds the outer pair and doubles each quote inside.
                if !raw.trim_end().ends_with('"') || raw.len() != cell.len() + cell.matches('"').count() + 2 {
                    return Err(ImportError::StrayQuote { line: start_line });
                }
                record.starts_quoted |= record.ends.is_empty();
            }
            record.text.push_str(cell.trim());
            if separator == Separator::Spaces && record.ends.is_empty() && record.text == "#" && !is_last {
                // A comment mark belongs to the first cell, as it does with any other separator.
                record.text.push(' ');
                continue;
            }
            record.ends.push(record.text.len());
            if is_last {
                return Ok(record);
            }
            if record.width() == MAX_COLUMNS {
                return Err(ImportError::TooManyColumns { line: record.line });
            }
        }
    }
}
