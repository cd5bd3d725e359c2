//! `import`.

mod growing;
mod marks;
mod resume;
mod search;
mod source;

use serde_json::{Value, json};
use vinelog_client::{Client, Error, Writer};

use marks::Marker;
use source::Source;

use crate::args::Import;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};

const SAMPLE_ROWS: usize = 3;

pub(crate) fn dry_run(args: &Import, console: Console) -> Outcome {
    let source = Source::check(args)?;
    let (mut lines, mut sample) = (source.plan.describe(), Vec::<Value>::new());
    for row in source.rows()?.take(SAMPLE_ROWS) {
        let row = row?;
        let time =
            row.time_ns.and_then(|ns| jiff::Timestamp::from_nanosecond(ns.into()).ok()).map(|time| time.to_string());
        let data = String::from_utf8_lossy(&row.json);
        lines.push(format!("line {}: {} {data}", row.line, time.as_deref().unwrap_or("(time of import)")));
        sample.push(json!({ "line": row.line, "time": time, "data": data }));
    }
    let rows = source.plan.row_count();
    lines.push(format!("{} checked; nothing was appended", counted(rows, "row")));
    console.result(lines.join("\n"), json!({ "rows": rows, "read_as": source.plan.describe(), "sample": sample }))
}

pub(crate) async fn import(client: &Client, args: &Import, console: Console) -> Outcome {
    let (log, source) = (client.log(&args.log).await?, Source::check(args)?);
    let (writer, rows) = (log.resuming_writer().await?, source.plan.row_count());
    let sent = async {
        let count = log.backlog()?.set_aside;
        if count > 0 {
            // Whether they count as imported is not decided yet.
            return Err(Error::SetAside { log: log.name().to_string(), count }.into());
        }
        let imported = match args.skip {
            Some(skip) if skip > rows => {
                return Err(Failure::bad_input(format!("--skip is {skip}, and the file has {}", counted(rows, "row"))));
            }
            Some(skip) => std::iter::once(0..skip).collect(),
            None => resume::imported(&source, &log, &writer).await?,
        };
        let advice = "some rows may be imported; to go on after them, run the command again without --skip";
        let sent = send(&source, &imported, &writer).await;
        sent.map_err(|failure| if args.skip.is_some() { failure.after_some(advice) } else { failure })
    };
    let (sent, closed) = (sent.await, writer.close().await);
    let (added, ()) = (sent?, closed?);
    let skipped = match (rows - added, args.skip) {
        (0, _) => String::new(),
        (count, Some(_)) => format!("; {count} skipped"),
        (count, None) => format!("; {count} imported before"),
    };
    console.result(
        format!("{}: {} imported{skipped}", log.name(), counted(added, "row")),
        json!({ "log": log.name().as_str(), "imported": added, "skipped": rows - added }),
    )
}

/// Sends the rows outside `imported`, and returns how many there were.
async fn send(source: &Source, imported: &[std::ops::Range<u64>], writer: &Writer) -> Outcome<u64> {
    let bar = console::progress("importing", source.plan.row_count());
    let (mut rows, mut marker, mut sent) = ((0..).zip(source.rows()?).peekable(), Marker::default(), 0);
    let is_imported = |position: u64| imported.iter().any(|range| range.contains(&position));
    while let Some((position, row)) = rows.next() {
        let row = row?;
        let mut bookmark = marker.pass(&row);
        if !is_imported(position) {
            // The bookmark also covers the old rows that follow, as they do in a file that grows at its top.
            while let Some((_, old)) = rows.next_if(|(position, _)| is_imported(*position)) {
                bookmark = marker.pass(&old?);
            }
            // Closing the writer tells what became of the rows.
            drop(writer.send_with(&row.json, row.time_ns, Some(bookmark)).await?);
            sent += 1;
        }
        bar.set_position(bookmark.position);
    }
    Ok(sent)
}
