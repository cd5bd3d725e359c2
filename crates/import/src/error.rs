//! Why a file is refused: the line, the cause and what to do about it.

use std::{fmt, io};

use crate::{DateOrder, Decimal, MAX_COLUMNS, MAX_LINE_BYTES, MAX_PREAMBLE_LINES, MAX_REPEATED_HOURS, MAX_ROW_BYTES};

/// A reason not to import. Every variant but [`Io`](Self::Io) is bad input.
///
/// Text taken from the file is shortened and its control characters are escaped, so messages are safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file changed after it was checked\nhint: import it again once nothing is writing to it")]
    Changed,

    #[error("\"{0}\" is not a known time zone\nhint: use a name such as Europe/Brussels, UTC, +01:00 or local")]
    UnknownZone(String),
    #[error("this machine's time zone is not known\nhint: name the zone, such as --tz Europe/Brussels")]
    NoLocalZone,
    #[error("\"{given}\" is not one of the choices\nhint: use {choices}")]
    UnknownChoice { given: String, choices: &'static str },

    #[error("the file is empty\nhint: check that the export finished")]
    Empty,
    #[error("line {line} is not UTF-8 text\nhint: save the file as UTF-8 (in a spreadsheet, \"CSV UTF-8\")")]
    NotUtf8 { line: u64 },
    #[error("line {line} starts an XML or HTML document\nhint: export the data as CSV, TSV or JSON Lines")]
    Markup { line: u64 },
    #[error(
        "line {line} is longer than the limit of {MAX_LINE_BYTES} bytes\n\
         hint: put one row on each line; for a JSON array, jq -c '.[]' FILE does that"
    )]
    LineTooLong { line: u64 },
    #[error(
        "line {line} makes a row of more than {MAX_ROW_BYTES} bytes of JSON, which is the limit\n\
         hint: shorten or split the row"
    )]
    RowTooLarge { line: u64 },
    #[error("line {line} has more than {MAX_COLUMNS} columns, which is the limit\nhint: split the file by column")]
    TooManyColumns { line: u64 },

    #[error(
        "line {line} starts a JSON array, but JSON Lines has one object on each line\n\
         hint: convert the file with jq -c '.[]' FILE"
    )]
    JsonArray { line: u64 },
    #[error(
        "line {line} is not a JSON object: {cause}\n\
         hint: put one whole object on each line, with nothing after it; jq -c . FILE joins indented objects"
    )]
    BadJson { line: u64, cause: String },
    #[error("line {line} has the key \"{key}\" twice\nhint: remove or rename one of them")]
    DuplicateKey { line: u64, key: String },

    #[error(
        "line {line} looks like data, but no header comes before it\n\
         hint: add a line of column names above the data, and start any notes above that with #"
    )]
    NoHeader { line: u64 },
    #[error(
        "no header in the first {MAX_PREAMBLE_LINES} lines, which is the limit\n\
         hint: delete the lines above the column names"
    )]
    PreambleTooLong,
    #[error("the file holds only notes or empty cells, and no header\nhint: check that the export finished")]
    OnlyNotes,
    #[error(
        "line {first} and line {second} could each be the header\n\
         hint: delete the one that does not hold the column names"
    )]
    TwoHeaders { first: u64, second: u64 },
    #[error(
        "line {line} opens a quote that is never closed\n\
         hint: close it; a quote inside a quoted cell is written twice (\"\")"
    )]
    UnclosedQuote { line: u64 },
    #[error(
        "line {line} has a quoted cell that is unclosed or has text after its closing quote\n\
         hint: end the cell with a quote; a quote inside a quoted cell is written twice (\"\")"
    )]
    StrayQuote { line: u64 },
    #[error(
        "line {line} is a whole row inside one pair of quotes\n\
         hint: split the text into columns in the spreadsheet and export it again, or use the original file"
    )]
    QuotedRow { line: u64 },
    #[error(
        "line {line} has {found} cell(s), but the header on line {header_line} calls for {expected}\n\
         hint: complete or delete the line, and put quotes around any cell that holds the separator"
    )]
    CellCount { line: u64, found: usize, expected: usize, header_line: u64 },
    #[error("line {line} looks like a row of totals, but data follows it\nhint: delete the line")]
    TotalsInData { line: u64 },

    #[error(
        "{0} could have a decimal mark or a thousands mark\n\
         hint: pass --decimal point if the file writes one and a half as 1.5, or --decimal comma if as 1,5"
    )]
    AmbiguousNumber(Cell),
    #[error(
        "{point} needs a decimal point, but {comma} needs a decimal comma\n\
         hint: write the column's numbers in one way"
    )]
    MixedDecimals { point: Box<Cell>, comma: Box<Cell> },
    #[error("{cell} contradicts --decimal {given}\nhint: correct the cell, or change or drop the option")]
    WrongDecimal { cell: Cell, given: Decimal },

    #[error("there is no column \"{name}\"\nhint: give --time one of {columns}")]
    NoSuchColumn { name: String, columns: String },
    #[error("\"{name}\" matches several columns: {columns}\nhint: give --time the exact name")]
    AmbiguousColumn { name: String, columns: String },
    #[error(
        "several columns could hold the time: {columns}\n\
         hint: choose with --time COLUMN or --time DATE+TIME, or pass --no-time"
    )]
    SeveralTimeColumns { columns: String },
    #[error(
        "line {line} has no time in column \"{column}\"\n\
         hint: fill it in or delete the line, or pass --no-time to use the time of the import"
    )]
    MissingTime { line: u64, column: String },
    #[error(
        "{cell} {cause}\n\
         hint: write it like 2024-01-31 14:30:00, choose other columns with --time COLUMN[+COLUMN], or pass --no-time"
    )]
    BadTime { cell: Cell, cause: &'static str },
    #[error(
        "{0} looks like a spreadsheet's serial date, whose first day depends on the spreadsheet\n\
         hint: format the column as yyyy-mm-dd hh:mm:ss and export it again, or pass --no-time"
    )]
    SerialDate(Cell),
    #[error("{0} is outside the times a log can hold (the years 1678 to 2261)\nhint: correct or delete the line")]
    TimeOutOfRange(Cell),
    #[error(
        "{0} has no time zone\n\
         hint: pass --tz with the zone of the sensor's clock, such as --tz UTC, --tz Europe/Brussels or --tz +01:00"
    )]
    NoZone(Cell),
    #[error(
        "{cell} could be day-first or month-first, and the file does not settle which\n\
         hint: pass --date-order dmy or --date-order mdy{}",
        if *.needs_zone { ", and --tz with the zone of the sensor's clock" } else { "" }
    )]
    AmbiguousDate { cell: Cell, needs_zone: bool },
    #[error("{day_first} is day-first, but {month_first} is month-first\nhint: write all dates in one order")]
    MixedDateOrders { day_first: Box<Cell>, month_first: Box<Cell> },
    #[error("{cell} contradicts --date-order {given}\nhint: correct the date, or change or drop the option")]
    WrongDateOrder { cell: Cell, given: DateOrder },
    #[error(
        "{cell} does not exist in {zone}, where the clocks went forward\n\
         hint: if the sensor's clock ignores daylight saving, pass its fixed offset, such as --tz {offset}"
    )]
    SkippedTime { cell: Cell, zone: String, offset: String },
    #[error(
        "{0} occurs twice, as the clocks went back, and the order of the rows does not settle which is meant\n\
         hint: add offsets to these times or, if the sensor's clock ignores daylight saving, give --tz a fixed offset"
    )]
    RepeatedTime(Cell),
    #[error(
        "line {line} passes the limit of {MAX_REPEATED_HOURS} hours repeated by daylight saving\n\
         hint: split the file, or add offsets to its times"
    )]
    TooManyRepeatedHours { line: u64 },
}

/// The cell that a message is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    /// The line on which its row starts, counted from 1.
    pub line: u64,
    /// The start of its column's name.
    pub column: String,
    /// The start of its text.
    pub text: String,
}

impl Cell {
    pub(crate) fn new(line: u64, column: &str, text: &str) -> Self {
        Self { line, column: excerpt(column), text: excerpt(text) }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" (line {}, column \"{}\")", self.text, self.line, self.column)
    }
}

/// Shortens text from the file and makes it safe for a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut short = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == MAX_CHARS => return short + "...",
            _ if c.is_control() => short.extend(c.escape_default()),
            _ => short.push(c),
        }
    }
    short
}

/// Lists the first few names, in quotes.
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 20;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MAX_NAMES).map(|name| format!("\"{}\"", excerpt(name))).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
