//! Which rows of a file were imported before. The journal's bookmarks say so, offline too. Where they cannot, the log
//! is read and compared.

use std::ops::Range;

use vinelog_client::{Log, Query, Writer};

use super::marks::{self, Block, Finder};
use super::search::{Search, holds};
use super::source::Source;
use crate::console::counted;
use crate::failure::{Failure, Outcome};

/// The advice about an edited file looks past this many rows in a row that the log lacks.
const MAX_EDITED_ROWS: u64 = 100;

struct Resume<'a> {
    source: &'a Source,
    log: &'a Log,
    writer: &'a Writer,
}

pub(super) async fn imported(source: &Source, log: &Log, writer: &Writer) -> Outcome<Vec<Range<u64>>> {
    let Some(first) = source.rows()?.next().transpose()? else { return Ok(Vec::new()) };
    let (resume, bookmarks) = (Resume { source, log, writer }, writer.bookmarks());
    let (mut finder, mut imported) = (Finder::new(&bookmarks.all), Vec::new());
    for row in source.rows()? {
        if !finder.pass(&row?) {
            break;
        }
    }
    for Block { rows, is_same } in finder.finish() {
        match if is_same { rows.end } else { resume.end_in_log(rows.clone(), 0).await? } {
            end if end == rows.end => imported.push(rows),
            // One row further down may be the same by chance.
            end if rows.start > 0 && end <= rows.start + 1 => {}
            end => return Err(resume.changed(rows, end).await?),
        }
    }
    let unknown = 0..imported.iter().map(|rows| rows.start).min().unwrap_or(source.plan.row_count());
    // A file with times may be a later window on the same readings, which only the log can show.
    let may_overlap = |time_ns| writer.is_online() || bookmarks.all.iter().any(|old| marks::spans(old, time_ns));
    if unknown.is_empty() || !(bookmarks.is_partial || first.time_ns.is_some_and(may_overlap)) {
        return Ok(imported);
    }
    match (resume.end_in_log(unknown.clone(), 0).await?, first.time_ns) {
        (0, Some(_)) => imported.push(0..resume.end_after_trimmed(unknown).await?),
        (0, None) => {}
        (end, Some(_)) => imported.push(0..end),
        (end, None) => {
            return Err(Failure::bad_input(format!(
                "{} has the first {} of {}, and without times that may be chance\n\
                 hint: --skip {end} imports the rest, and --skip 0 all",
                log.name(),
                counted(end, "row"),
                source.path.display()
            )));
        }
    }
    Ok(imported)
}

impl Resume<'_> {
    /// Where the rows that the log holds end, if no more than `gap` in a row may be missing.
    async fn end_in_log(&self, rows: Range<u64>, gap: u64) -> Outcome<u64> {
        let (mut search, mut end) = (Search::start(self.log, self.writer).await?, rows.start);
        for (position, row) in rows.clone().zip(self.source.rows()?.skip(rows.start as usize)) {
            if search.finds(&row?).await? {
                end = position + 1;
            } else if position - end >= gap {
                break;
            }
        }
        Ok(end)
    }

    /// The same, if trimming has taken the first rows and the log now starts with a later one.
    async fn end_after_trimmed(&self, rows: Range<u64>) -> Outcome<u64> {
        if self.log.info().await?.first == 1 {
            return Ok(0);
        }
        let Some(oldest) = self.log.read(Query::new().count(1)).await?.next().await? else { return Ok(0) };
        match self.source.rows()?.take(rows.end as usize).position(|row| row.is_ok_and(|row| holds(&oldest, &row))) {
            Some(start) => self.end_in_log(start as u64..rows.end, 0).await,
            None => Ok(0),
        }
    }

    async fn changed(&self, rows: Range<u64>, same_end: u64) -> Outcome<Failure> {
        let line = self.source.rows()?.nth(same_end as usize).transpose()?.map_or(0, |row| row.line);
        let advice = match self.end_in_log(rows.start..self.source.plan.row_count(), MAX_EDITED_ROWS).await? {
            _ if rows.start > 0 => "put the new rows in a file of their own".to_owned(),
            0 => format!(
                "if the options differ, give the same as before; --skip {} leaves out as many rows as were imported",
                rows.end
            ),
            end => format!("--skip {end} imports the rows after the last one that the log has"),
        };
        Ok(Failure::bad_input(format!(
            "{} looks like a file that was imported into {}, but rows were changed or removed: the log lacks line {line}\n\
             hint: {advice}; --skip 0 imports all",
            self.source.path.display(),
            self.log.name()
        )))
    }
}
