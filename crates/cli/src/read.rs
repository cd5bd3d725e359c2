//! `read`.

use std::time::Duration;

use futures::FutureExt;
use vinelog_client::{Client, Error, ErrorKind, Query, Reader, Record};
use vinelog_export::Format;

use crate::args::Read;
use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};
use crate::signals;

/// Output is written, and a cursor saved, at least this often.
const PAGE_BYTES: usize = 256 << 10;
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn read(client: &Client, args: Read, console: Console) -> Outcome {
    let mut format = match (console.json, args.csv) {
        (true, true) => return Err(Failure::bad_input("give --json or --csv, not both")),
        (true, false) => Format::Json,
        (false, true) => Format::Csv(None),
        (false, false) => Format::Plain,
    };
    let mut reader = client.read(&args.source, query(&args)).await?;
    let (mut stop, mut page, mut has_missed) = (signals::stop(STOP_PATIENCE)?, Vec::new(), false);
    let is_endless = args.follow && args.count.is_none() && args.until.is_none();
    loop {
        let next = tokio::select! {
            biased;
            () = &mut stop => if is_endless { Ok(None) } else { return Err(Failure::other("interrupted")) },
            next = reader.next() => next,
        };
        let end = match next {
            Ok(Some(first)) => fill(&mut page, &mut format, first, &mut reader),
            other => Some(other.map(drop)),
        };
        if matches!(end, Some(Ok(()))) {
            format.finish(&mut page);
        }
        // The cursor moves only past what was written, so a crash can repeat records and never skips one.
        console::print(&page)?;
        page.clear();
        if let Some(Err(missed @ Error::Trimmed { .. })) = &end {
            console::tell("error", missed);
            has_missed = true;
        }
        reader.commit().await?;
        match end {
            None | Some(Err(Error::Trimmed { .. })) => {}
            Some(Ok(())) if has_missed => return Err(Failure::Told(ErrorKind::NotFound)),
            Some(end) => return Ok(end?),
        }
    }
}

/// Formats the records that need no waiting for. Returns the reader's end or error, if it meets one.
fn fill(page: &mut Vec<u8>, format: &mut Format, first: Record, reader: &mut Reader) -> Option<Result<(), Error>> {
    let mut record = first;
    loop {
        format.write(&(&record).into(), page);
        if page.len() >= PAGE_BYTES {
            return None;
        }
        match reader.next().now_or_never()? {
            Ok(Some(next)) => record = next,
            end => return Some(end.map(drop)),
        }
    }
}

fn query(args: &Read) -> Query {
    let query = if args.follow { Query::new().follow() } else { Query::new() };
    let query = args.from.into_iter().fold(query, Query::from);
    let query = args.count.into_iter().fold(query, Query::count);
    let query = args.since.into_iter().fold(query, Query::since);
    let query = args.until.into_iter().fold(query, Query::until);
    let query = args.cursor.iter().fold(query, Query::cursor);
    let query = if args.reset { query.reset_cursor() } else { query };
    args.owner.iter().fold(query, Query::owner)
}
