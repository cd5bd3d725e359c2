//! The data rows of a table: everything below its header but empty rows and the few kinds that are skipped aloud.

use std::io::Read;

use super::{
    header::Header,
    layout::Layout,
    record::{Record, Separator, Splitter},
    shape::{Kind, totals_label},
};
use crate::{ImportError, lines::Lines, notes::Skipped};

/// One pass over a table's data rows.
pub struct Body<R> {
    lines: Lines<R>,
    splitter: Splitter,
    separator: Separator,
    header: Header,
    totals_line: Option<u64>,
    pub skipped: Skipped,
}

impl<R: Read> Body<R> {
    pub fn new(layout: &Layout, lines: Lines<R>) -> Self {
        let Layout { separator, header, preamble } = layout.clone();
        Self { lines, splitter: Splitter::new(separator), separator, header, totals_line: None, skipped: preamble }
    }

    /// The next data row, which has the right number of cells.
    pub fn next(&mut self) -> Result<Option<Record>, ImportError> {
        while let Some(line) = self.lines.next().transpose()? {
            if line.number < self.header.record.line || line.is_filler() {
                continue;
            }
            let is_comment = line.is_comment();
            let record = self.splitter.split(line, &mut self.lines)?;
            if record.line == self.header.record.line || record.used_width() == 0 {
                continue;
            }
            if self.header.unit_lines.contains(&record.line) {
                self.skipped.add("units", record.line);
            } else if !self.header.kinds.is_empty() && record.cells().eq(self.header.record.cells()) {
                self.skipped.add("the header again", record.line);
            } else if is_comment && self.is_comment(&record) {
                self.skipped.add("comment", record.line);
            } else if self.is_totals(&record) {
                self.skipped.add("totals", record.line);
                self.totals_line.get_or_insert(record.line);
            } else if let Some(line) = self.totals_line {
                return Err(ImportError::TotalsInData { line });
            } else {
                self.check_width(&record)?;
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Whether a row that starts with `#` is a comment, as opposed to data such as `#7` or `#N/A`.
    fn is_comment(&self, record: &Record) -> bool {
        let first = record.cell(0);
        let is_alone = record.width() == 1 && self.header.widths[0] > 1;
        let replaces_value = self.header.kinds.first().is_some_and(|kind| kind.is_value());
        is_alone || (replaces_value && (first == "#" || first.starts_with("# ")))
    }

    /// `Total` or `Max` may be a sensor's name, so the word counts only where data could not hold it.
    fn is_totals(&self, record: &Record) -> bool {
        let kinds = &self.header.kinds;
        totals_label(record)
            .is_some_and(|at| kinds.contains(&Kind::Date) || kinds.get(at).is_some_and(|kind| kind.is_value()))
    }

    fn check_width(&self, record: &Record) -> Result<(), ImportError> {
        let Header { widths, record: header, .. } = &self.header;
        let mut found = record.width();
        let marks = |record: &Record| record.cell(0).matches([',', ';', '\t']).count();
        let is_lone_text = self.separator == Separator::None && Kind::of(record.cell(0)) == Kind::Text;
        let is_wrapped = self.separator == Separator::None && record.starts_quoted && marks(header) > 0;
        // `"Level, m"` above `"1,5"` is truly one column.
        if is_wrapped && marks(header) == marks(record) && (is_lone_text || !header.cell(0).contains(", ")) {
            return Err(ImportError::QuotedRow { line: record.line });
        }
        if is_lone_text && !record.starts_quoted {
            // The first lines held no separator, so a later one means that they were not the table.
            found += marks(record);
        }
        if widths.contains(&found) && record.used_width() <= widths[0] {
            return Ok(());
        }
        Err(ImportError::CellCount { line: record.line, found, expected: widths[0], header_line: header.line })
    }
}
