//! Records as CSV. No I/O.
//!
//! If the first record is a JSON object, each of its fields gets a column. A record that does not fit those columns
//! goes whole into `data` or `data_base64`, so nothing is left out.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::{Line, text_or_base64};

const LEADING: [&str; 3] = ["log", "n", "time"];
const TRAILING: [&str; 2] = ["data", "data_base64"];
/// A first record with more fields would make every row of the table that wide.
const MAX_FIELDS: usize = 4096;

/// The columns of a table.
pub struct Table {
    fields: Vec<String>,
}

impl Table {
    /// Writes the header of a table whose first record is `first`.
    pub(crate) fn start(first: &[u8], out: &mut Vec<u8>) -> Self {
        let object =
            serde_json::from_slice::<Map<String, Value>>(first).ok().filter(|object| object.len() <= MAX_FIELDS);
        let fields: Vec<String> = object.into_iter().flatten().map(|(key, _)| key).collect();
        let mut taken: HashSet<String> = LEADING.iter().chain(&TRAILING).map(ToString::to_string).collect();
        let names = fields.iter().map(|field| {
            let mut name = field.clone();
            while !taken.insert(name.clone()) {
                name.insert_str(0, "data.");
            }
            Cow::from(name)
        });
        write_row(LEADING.map(Cow::from).into_iter().chain(names).chain(TRAILING.map(Cow::from)), out);
        Self { fields }
    }

    pub(crate) fn write(&self, line: &Line<'_>, out: &mut Vec<u8>) {
        let leading = [line.log.into(), line.n.to_string().into(), line.time().into()];
        let (cells, (text, base64)) = match self.cells(line.data) {
            Some(cells) => (cells, (None, None)),
            None => (vec![Cow::default(); self.fields.len()], text_or_base64(line.data)),
        };
        let trailing = [text.unwrap_or_default().into(), base64.unwrap_or_default().into()];
        write_row(leading.into_iter().chain(cells).chain(trailing), out);
    }

    /// The values of an object that has no field without a column. Numbers keep their digits.
    fn cells<'a>(&self, data: &'a [u8]) -> Option<Vec<Cow<'a, str>>> {
        let mut object: HashMap<String, &RawValue> = serde_json::from_slice(data).ok()?;
        let cells = self.fields.iter().map(|field| match object.remove(field).map_or("null", RawValue::get) {
            "null" => Cow::default(),
            json => serde_json::from_str::<String>(json).map_or(json.into(), Cow::from),
        });
        Some(cells.collect()).filter(|_| object.is_empty() && !self.fields.is_empty())
    }
}

fn write_row<'a>(cells: impl Iterator<Item = Cow<'a, str>>, out: &mut Vec<u8>) {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(out);
    writer.write_record(cells.map(|cell| inert(cell).into_owned())).expect("writing to memory cannot fail");
}

/// Puts an apostrophe before whatever a spreadsheet could run as a formula. One that splits rows at semicolons or tabs
/// would start a cell after those, too.
fn inert(cell: Cow<'_, str>) -> Cow<'_, str> {
    const SEPARATORS: [char; 4] = [';', '\t', '\r', '\n'];
    let is_formula = |part: &str| {
        let part = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"').trim_end_matches(SEPARATORS);
        part.starts_with(['=', '+', '-', '@']) && part.len() > 1 && !part.parse().is_ok_and(f64::is_finite)
    };
    let parts = || cell.split_inclusive(SEPARATORS);
    if !parts().any(is_formula) {
        return cell;
    }
    parts().flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(records: &[&[u8]]) -> Vec<String> {
        let mut out = Vec::new();
        let table = Table::start(records[0], &mut out);
        records.iter().for_each(|data| table.write(&Line { log: "a", n: 1, time_ns: 0, data }, &mut out));
        String::from_utf8(out).unwrap().lines().map(|row| row.replace("a,1,1970-01-01T00:00:00Z,", "")).collect()
    }

    #[test]
    fn fields_get_columns_and_nothing_is_left_out() {
        let records: [&[u8]; 5] =
            [br#"{"v":-1.50,"time":"a,b","tags":[1]}"#, br#"{"time":null,"v":2}"#, br#"{"w":3}"#, b"text", b"\xff"];
        let expected = [
            "log,n,time,v,data.time,tags,data,data_base64",
            r#"-1.50,"a,b",[1],,"#,
            "2,,,,",
            r#",,,"{""w"":3}","#,
            ",,,text,",
            ",,,,/w==",
        ];
        assert_eq!(table(&records), expected);
    }

    #[test]
    fn no_cell_can_run_as_a_formula() {
        assert_eq!(table(&[br#"{"=A1":"@SUM(1)"}"#]), ["log,n,time,'=A1,data,data_base64", "'@SUM(1),,"]);
        let cases = [
            ("-5", "-5"),
            ("-", "-"),
            ("-5+A1", "'-5+A1"),
            (" =1", "' =1"),
            ("a;=1;-2", "a;'=1;-2"),
            ("-inf", "'-inf"),
        ];
        for (cell, expected) in cases {
            assert_eq!(inert(cell.into()), expected);
        }
    }
}
