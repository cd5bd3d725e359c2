//! Which rows of a file were imported before. The journal's bookmarks say so, offline too. Where they cannot, the log
//! is read and compared.

use std::ops::Range;

use jiff::Timestamp;
use vinelog_client::{Error, Log, Query, Reader, Record, Writer};
use vinelog_import::Row;

use super::marks::{Block, Finder};
use super::source::Source;
use crate::console::counted;
use crate::failure::{Failure, Outcome};

pub(super) async fn imported(source: &Source, log: &Log, writer: &Writer) -> Outcome<Vec<Range<u64>>> {
    let Some(first) = source.rows()?.next().transpose()? else { return Ok(Vec::new()) };
    let (mut finder, mut imported) = (Finder::new(&writer.bookmarks().all), Vec::new());
    for row in source.rows()? {
        if !finder.pass(&row?) {
            break;
        }
    }
    for Block { rows, is_same } in finder.finish() {
        let expected = rows.end - rows.start;
        match if is_same { expected } else { count_in_log(source, rows.clone(), log, writer).await? } {
            count if count == expected => imported.push(rows),
            0 | 1 if rows.start > 0 => {}
            count => return Err(changed(source, log, rows, count)),
        }
    }
    let (is_timed, is_partial) = (first.time_ns.is_some(), writer.bookmarks().is_partial);
    let unknown = 0..imported.first().map_or(source.plan.row_count(), |rows| rows.start);
    // A timed file may be a later window on the same readings, which only the log can show.
    if unknown.is_empty() || !(is_partial || (is_timed && writer.is_online())) {
        return Ok(imported);
    }
    match count_in_log(source, unknown.clone(), log, writer).await? {
        0 if is_partial && is_timed => imported.extend(trimmed_start(source, unknown, log, writer).await?),
        0 => {}
        count if is_timed => imported.push(0..count),
        count => {
            return Err(Failure::bad_input(format!(
                "{} has the first {} of {}, and without times that may be chance\n\
                 hint: --skip {count} imports the rest, and --skip 0 all",
                log.name(),
                counted(count, "row"),
                source.path.display()
            )));
        }
    }
    Ok(imported)
}

/// How many of these rows, from the first on, the log holds in their order. Other records may lie between them.
async fn count_in_log(source: &Source, rows: Range<u64>, log: &Log, writer: &Writer) -> Outcome<u64> {
    if let Err(error) = writer.flush().await {
        return Err(if let Error::Journaled { cause, .. } = error { *cause } else { error }.into());
    }
    let mut rows = source.rows()?.skip(rows.start as usize).take((rows.end - rows.start) as usize);
    let Some(first) = rows.next().transpose()? else { return Ok(0) };
    let time = |ns: i128| Timestamp::from_nanosecond(ns).expect("64 bits of nanoseconds are within jiff's range");
    let at =
        first.time_ns.map(i128::from).map_or_else(Query::new, |ns| Query::new().since(time(ns)).until(time(ns + 1)));
    let Some(start) = find(&mut log.read(at).await?, &first).await? else { return Ok(0) };
    let (mut reader, mut count) = (log.read(Query::new().from(start.n as i64)).await?, 0);
    for row in std::iter::once(Ok(first)).chain(rows) {
        if find(&mut reader, &row?).await?.is_none() {
            break;
        }
        count += 1;
    }
    Ok(count)
}

/// The rows that are imported, if trimming has taken the first of them and the log now starts with a later one.
async fn trimmed_start(source: &Source, rows: Range<u64>, log: &Log, writer: &Writer) -> Outcome<Option<Range<u64>>> {
    let oldest = log.read(Query::new().count(1)).await?.next().await?;
    let Some(oldest) = oldest.filter(|record| record.n > 1) else { return Ok(None) };
    let found = source.rows()?.take(rows.end as usize).position(|row| row.is_ok_and(|row| holds(&oldest, &row)));
    let Some(start) = found.map(|position| position as u64) else { return Ok(None) };
    Ok(Some(0..start + count_in_log(source, start..rows.end, log, writer).await?))
}

async fn find(reader: &mut Reader, row: &Row) -> Outcome<Option<Record>> {
    while let Some(record) = reader.next().await? {
        if holds(&record, row) {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

fn holds(record: &Record, row: &Row) -> bool {
    record.data == row.json && row.time_ns.is_none_or(|time_ns| time_ns == record.time_ns)
}

fn changed(source: &Source, log: &Log, rows: Range<u64>, same: u64) -> Failure {
    let row = source.rows().ok().and_then(|mut all| all.nth((rows.start + same) as usize)?.ok());
    Failure::bad_input(format!(
        "{} was imported into {} before, but the log does not have line {} as it reads now\n\
         hint: if the options differ, give the same as before; if the file was edited, --skip {} imports only the \
         rows after the old ones, and --skip 0 all",
        source.path.display(),
        log.name(),
        row.map_or(0, |row| row.line),
        rows.end
    ))
}
