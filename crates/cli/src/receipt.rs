//! `prove` and `check`.

use std::path::Path;

use vinelog_client::limits::MAX_RECEIPT_BYTES;
use vinelog_client::{Log, LogId, check_receipt};
use vinelog_export::{Format, Line};

use crate::console::{self, Console};
use crate::failure::Outcome;

pub(crate) async fn prove(log: &Log, n: i64) -> Outcome {
    console::print(log.prove(n).await?.as_bytes())
}

pub(crate) fn check(file: &Path, id: &LogId, console: Console) -> Outcome {
    let proven = check_receipt(&console::read_file(file, "a receipt", MAX_RECEIPT_BYTES)?, id)?;
    let (mut format, mut out) = (if console.json { Format::Json } else { Format::Plain }, Vec::new());
    format.write(&Line { log: &id.to_string(), n: proven.n, time_ns: proven.time_ns, data: &proven.data }, &mut out);
    console::print(&out)
}
