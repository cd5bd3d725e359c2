//! Tells a table's separator from its first lines, by reading them with each one and comparing the results.

use super::{
    header::Header,
    record::{Separator, Splitter},
    shape::Shape,
};
use crate::{ImportError, TimeColumns, lines::Line, notes::Skipped};

/// Where a table's cells are.
#[derive(Debug, Clone)]
pub struct Layout {
    pub separator: Separator,
    pub header: Header,
    pub preamble: Skipped,
}

impl Layout {
    pub fn detect(head: &[Line], time: &TimeColumns) -> Result<Self, ImportError> {
        let (declared, head) = match head.split_first() {
            Some((first, rest)) if let Some(separator) = declared_separator(first) => (Some(separator), rest),
            _ => (None, head),
        };
        let attempt = |separator| Trial::run(head, separator, time);
        if let Some(separator) = declared {
            return attempt(separator).layout;
        }
        // Of equals, `max_by_key` keeps the last.
        let marks = Separator::MARKS.into_iter().rev().map(attempt);
        let best = marks
            .max_by_key(|trial| (trial.fits(), trial.values, trial.split_rows, trial.layout.is_err()))
            .expect("there are marks");
        if best.fits() && best.values > 0 {
            return best.layout;
        }
        let single = attempt(Separator::None);
        let has_plain_name =
            single.layout.as_ref().is_ok_and(|layout| !layout.header.record.cell(0).contains([',', ';', '\t', '|']));
        if single.mostly_values && has_plain_name {
            return single.layout;
        }
        let spaces = attempt(Separator::Spaces);
        if best.fits() {
            best.layout
        } else if spaces.mostly_values && spaces.values > best.values && (spaces.fits() || best.split_rows == 0) {
            spaces.layout
        } else if best.split_rows > 0 || best.layout.is_err() {
            best.layout
        } else {
            single.layout
        }
    }
}

/// Reads the `sep=;` line that Excel understands.
fn declared_separator(line: &Line) -> Option<Separator> {
    let text = line.text.trim_matches([' ', '"']).to_ascii_lowercase();
    let &mark = text.strip_prefix("sep=")?.as_bytes().first()?;
    Separator::MARKS.into_iter().find(|separator| separator.byte() == mark)
}

/// The first lines as one separator reads them.
struct Trial {
    layout: Result<Layout, ImportError>,
    /// The rows that have several cells.
    split_rows: usize,
    /// The numbers and times in those rows. The wrong separator leaves few whole.
    values: usize,
    /// Whether most rows start with a number or a time.
    mostly_values: bool,
}

impl Trial {
    fn run(head: &[Line], separator: Separator, time: &TimeColumns) -> Self {
        let (rows, broken) = split_leniently(head, separator);
        let layout = match (Header::find(&rows, separator, time), broken) {
            // The line that could not be split may have been the header.
            (Err(ImportError::NoHeader { line }), Some((at, error))) if at < line => Err(error),
            (Ok(header), Some((at, error))) if header.kinds.is_empty() && at < header.record.line => Err(error),
            (Err(ImportError::OnlyNotes), Some((_, error))) => Err(error),
            (Err(error), _) => Err(error),
            (Ok(header), _) => {
                let mut preamble = Skipped::default();
                let is_blank = |line: &Line| line.text.bytes().all(|byte| byte == separator.byte()) || line.is_filler();
                for line in head.iter().filter(|line| line.number < header.record.line && !is_blank(line)) {
                    preamble.add("above the header", line.number);
                }
                Ok(Layout { separator, header, preamble })
            }
        };
        let header_line = layout.as_ref().map_or(0, |layout| layout.header.record.line);
        let body = rows.iter().filter(|row| row.record.line > header_line);
        let split = rows.iter().filter(|row| row.record.width() > 1);
        let valued = body.clone().filter(|row| row.starts_with_value()).count();
        Self {
            layout,
            split_rows: split.clone().count(),
            values: split.map(Shape::value_count).sum(),
            mostly_values: valued > 0 && valued * 2 >= body.count(),
        }
    }

    /// Whether there is a header of several names that the rows agree with.
    fn fits(&self) -> bool {
        self.layout.as_ref().is_ok_and(|Layout { header, separator, .. }| {
            // Names that still hold a stronger separator are a row that was split in the wrong places.
            let stronger: &[char] = match separator {
                Separator::Tab => &[],
                Separator::Semicolon => &['\t'],
                _ => &['\t', ';'],
            };
            let is_misread = !header.record.starts_quoted && header.record.cells().any(|name| name.contains(stronger));
            header.fits && header.record.width() > 1 && !is_misread
        })
    }
}

/// The rows that are not empty, and the first line that could not be split. A preamble need not be valid CSV.
fn split_leniently(head: &[Line], separator: Separator) -> (Vec<Shape>, Option<(u64, ImportError)>) {
    let mut splitter = Splitter::new(separator);
    let (mut rows, mut broken) = (Vec::new(), None);
    let mut lines = head.iter();
    while let Some(line) = lines.find(|line| !line.is_filler()) {
        let mut ahead = lines.clone();
        match splitter.split(line.clone(), &mut ahead.by_ref().cloned().map(Ok)) {
            Ok(record) => {
                lines = ahead;
                rows.extend((record.used_width() > 0).then(|| Shape::new(record)));
            }
            Err(error) => broken = broken.or(Some((line.number, error))),
        }
    }
    (rows, broken)
}
