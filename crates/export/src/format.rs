//! The forms in which a record is shown. No I/O.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::Record;

use crate::table::Table;
use crate::text_or_base64;

/// Writes records, each with a newline.
pub enum Format {
    /// The payload.
    Plain,
    /// A [`RecordJson`].
    Json,
    /// A table, whose columns the first record fixes. Start with `None`.
    Csv(Option<Table>),
}

/// A record that is to be shown.
pub struct Line<'a> {
    /// The name or id of its log.
    pub log: &'a str,
    /// Its number.
    pub n: u64,
    /// Its time, in nanoseconds since 1970.
    pub time_ns: i64,
    /// Its payload.
    pub data: &'a [u8],
}

/// A verified record.
#[derive(Serialize, ToSchema)]
#[schema(as = Record)]
pub struct RecordJson<'a> {
    log: &'a str,
    /// Its number, from 1.
    n: u64,
    /// The writer's time.
    #[schema(format = DateTime)]
    time: String,
    /// The payload, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a str>,
    /// The payload, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
}

impl Format {
    /// Adds one record to `out`.
    pub fn write(&mut self, line: &Line<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Plain => out.extend_from_slice(line.data),
            Self::Json => serde_json::to_writer(&mut *out, &line.json()).expect("writing to memory cannot fail"),
            Self::Csv(table) => return table.get_or_insert_with(|| Table::start(line.data, out)).write(line, out),
        }
        out.push(b'\n');
    }

    /// Ends the output. A table has its header even when it has no rows.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if let Self::Csv(table @ None) = self {
            *table = Some(Table::start(b"", out));
        }
    }
}

impl<'a> Line<'a> {
    /// As JSON.
    pub fn json(&self) -> RecordJson<'a> {
        let (data, data_base64) = text_or_base64(self.data);
        RecordJson { log: self.log, n: self.n, time: self.time(), data, data_base64 }
    }

    pub(crate) fn time(&self) -> String {
        let time = Timestamp::from_nanosecond(self.time_ns.into());
        time.expect("64 bits of nanoseconds are within jiff's range").to_string()
    }
}

impl<'a> From<&'a Record> for Line<'a> {
    fn from(Record { log, n, time_ns, data, .. }: &'a Record) -> Self {
        Self { log: log.name().as_str(), n: *n, time_ns: *time_ns, data }
    }
}
