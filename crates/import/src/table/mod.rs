//! Tables of separated values: a survey of all their cells, then each row as a JSON object.

mod body;
mod decimals;
mod header;
mod layout;
mod record;
mod shape;

use std::io::{self, Read, Write};

use self::{body::Body, decimals::NumberEvidence, header::Column, layout::Layout, record::Record};
use crate::{
    Decimal, ImportError, Options,
    error::list,
    lines::{Line, Lines},
    notes::Notes,
    number::Number,
    plan::Draft,
    time::{Spelling, TimeEvidence, TimeReader},
};

/// How to read a table.
#[derive(Debug, Clone)]
pub struct Table {
    layout: Box<Layout>,
    columns: Vec<Column>,
    /// One for each column.
    decimals: Vec<Decimal>,
    time: Option<TimeReader>,
}

impl Table {
    /// Finds the layout in `head`, then reads all of `lines` to settle how times and numbers are written.
    pub fn survey<R: Read>(
        head: &[Line],
        lines: Lines<R>,
        options: &Options,
        notes: &mut Notes,
    ) -> Result<Self, ImportError> {
        let layout = Box::new(Layout::detect(head, &options.time)?);
        let columns = layout.header.columns();
        let mut times: Vec<_> = columns.iter().map(|column| TimeEvidence::new(&column.name, &options.time)).collect();
        let mut numbers: Vec<_> = columns.iter().map(|_| NumberEvidence::default()).collect();
        let mut body = Body::new(&layout, lines);
        let mut row_count = 0;
        while let Some(record) = body.next()? {
            row_count += 1;
            for ((text, time), number) in record.cells().zip(&mut times).zip(&mut numbers) {
                time.observe(record.line, text);
                number.observe(record.line, &time.name, text);
            }
        }

        notes.describe("format", layout.separator.describe());
        let numbering = if layout.header.row_numbers { "; rows start with an unnamed row number" } else { "" };
        notes.describe("header", format_args!("line {}{numbering}", layout.header.record.line));
        let used = columns.iter().zip(&times).filter(|(column, evidence)| !column.unnamed || evidence.filled > 0);
        notes.describe("columns", list(used.map(|(column, _)| column.name.as_str())));
        let time = TimeReader::settle(&times, row_count, options, notes)?;
        body.skipped.report(notes);
        for column in time.iter().flat_map(TimeReader::columns) {
            numbers[column.position] = NumberEvidence::default();
        }
        let decimals = decimals::settle(&numbers, layout.separator, options.decimal, notes)?;
        Ok(Self { layout, columns, decimals, time })
    }

    pub fn rows<R: Read>(&self, lines: Lines<R>) -> TableRows<R> {
        TableRows { table: self.clone(), body: Body::new(&self.layout, lines) }
    }

    fn draft(&self, record: &Record) -> Result<Draft, ImportError> {
        let (mut moment, mut spellings) = (None, Vec::new());
        if let Some(time) = &self.time {
            let reading = time.read(record.line, |part| record.cell(time.columns()[part].position))?;
            moment = Some(reading.moment);
            spellings.extend(time.columns().iter().map(|column| column.position).zip(reading.spellings));
        }
        Ok(Draft { line: record.line, moment, json: self.json(record, &spellings)? })
    }

    /// Types each cell on its own, so that a row stays the same when others are added to the file.
    fn json(&self, record: &Record, times: &[(usize, Spelling)]) -> io::Result<Vec<u8>> {
        let mut json = vec![b'{'];
        for (at, column) in self.columns.iter().enumerate() {
            let text = record.cell(at);
            if column.unnamed && text.is_empty() {
                continue;
            }
            if json.len() > 1 {
                json.push(b',');
            }
            serde_json::to_writer(&mut json, &column.name)?;
            json.push(b':');
            match times.iter().find(|(position, _)| *position == at) {
                Some((_, Spelling::Text(time))) => serde_json::to_writer(&mut json, time)?,
                Some((_, Spelling::Epoch(number))) => write!(json, "{number}")?,
                None if text.is_empty() => json.extend_from_slice(b"null"),
                None => match Number::parse(text, self.decimals[at]) {
                    Some(number) => write!(json, "{number}")?,
                    None => serde_json::to_writer(&mut json, text)?,
                },
            }
        }
        json.push(b'}');
        Ok(json)
    }
}

/// One pass over a table that has been surveyed.
pub struct TableRows<R> {
    table: Table,
    body: Body<R>,
}

impl<R: Read> TableRows<R> {
    pub fn next(&mut self) -> Result<Option<Draft>, ImportError> {
        self.body.next()?.map(|record| self.table.draft(&record)).transpose()
    }
}
