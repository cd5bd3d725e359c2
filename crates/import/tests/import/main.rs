//! Tests of the importer through its public API, with the helpers that they share.

mod json_lines;
mod limits;
mod numbers;
mod samples;
mod tables;
mod times;

use std::io::Cursor;

use vinelog_import::{ImportError, Options, Plan, Row, TimeColumns, check, parse_zone};

/// Builds options from flags as the command takes them, separated by `;`: `tz=UTC;time=Date+Time`.
fn options(flags: &str) -> Options {
    let mut options = Options::default();
    for flag in flags.split(';').filter(|flag| !flag.is_empty()) {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("tz", zone) => options.zone = Some(parse_zone(zone).unwrap()),
            ("time", name) => options.time = TimeColumns::Named(name.to_owned()),
            ("no-time", _) => options.time = TimeColumns::None,
            ("date-order", order) => options.date_order = Some(order.parse().unwrap()),
            ("decimal", mark) => options.decimal = Some(mark.parse().unwrap()),
            _ => panic!("unknown flag {flag}"),
        }
    }
    options
}

fn try_import(file: &[u8], flags: &str) -> Result<(Plan, Vec<Row>), ImportError> {
    let plan = check(&mut Cursor::new(file), &options(flags))?;
    let rows: Vec<_> = plan.rows(Cursor::new(file))?.map(|row| row.expect("a checked row")).collect();
    assert_eq!(rows.len() as u64, plan.row_count());
    Ok((plan, rows))
}

#[track_caller]
fn import(file: &str, flags: &str) -> (Plan, Vec<Row>) {
    try_import(file.as_bytes(), flags).unwrap_or_else(|error| panic!("{file:.300?} was refused: {error}"))
}

fn json(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| str::from_utf8(&row.json).unwrap()).collect()
}

fn ns(rfc_3339: &str) -> Option<i64> {
    Some(rfc_3339.parse::<jiff::Timestamp>().unwrap().as_nanosecond().try_into().unwrap())
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, flags: &str, expected: &str) {
    let shown: String = String::from_utf8_lossy(file.as_ref()).chars().take(300).collect();
    match try_import(file.as_ref(), flags) {
        Ok((_, rows)) => panic!("{shown:?} gave {:?}", json(&rows).first()),
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains(expected) && message.contains("\nhint: "), "{shown:?} gave: {message}");
        }
    }
}
