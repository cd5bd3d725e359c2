//! The forms in which a record is printed. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Serialize;

use super::table::Table;

pub(crate) enum Format {
    Plain,
    Json,
    /// The first record fixes the table's columns.
    Csv(Option<Table>),
}

pub(crate) struct Line<'a> {
    pub(crate) log: &'a str,
    pub(crate) n: u64,
    pub(crate) time_ns: i64,
    pub(crate) data: &'a [u8],
}

#[derive(Serialize)]
struct Json<'a> {
    log: &'a str,
    n: u64,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

impl Format {
    pub(crate) fn write(&mut self, line: &Line<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Plain => out.extend_from_slice(line.data),
            Self::Json => {
                let (data, data_base64) = line.text_or_base64();
                let json = Json { log: line.log, n: line.n, time: line.time(), data, data_base64 };
                serde_json::to_writer(&mut *out, &json).expect("writing to memory cannot fail");
            }
            Self::Csv(table) => return table.get_or_insert_with(|| Table::start(line.data, out)).write(line, out),
        }
        out.push(b'\n');
    }

    /// A table has its header even when it has no rows.
    pub(crate) fn finish(&mut self, out: &mut Vec<u8>) {
        if let Self::Csv(table @ None) = self {
            *table = Some(Table::start(b"", out));
        }
    }
}

impl Line<'_> {
    pub(super) fn time(&self) -> String {
        let time = Timestamp::from_nanosecond(self.time_ns.into());
        time.expect("64 bits of nanoseconds are within jiff's range").to_string()
    }

    pub(super) fn text_or_base64(&self) -> (Option<&str>, Option<String>) {
        let text = str::from_utf8(self.data).ok();
        (text, text.is_none().then(|| BASE64_STANDARD.encode(self.data)))
    }
}
