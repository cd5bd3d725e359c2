//! `append`.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use futures::FutureExt;
use serde_json::json;
use tokio::sync::mpsc;
use vinelog_client::limits::MAX_RECORD_BYTES;
use vinelog_client::{Ack, Client, Error, Log, Writer};

use crate::args::Append;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};
use crate::signals;

/// Input is not read while this many records await their acknowledgement.
const MAX_IN_FLIGHT: usize = 1 << 18;

type Records = Outcome<Vec<Vec<u8>>>;

/// What has become of the records that were given.
struct Tally<'a> {
    log: &'a Log,
    console: Console,
    in_flight: VecDeque<Ack>,
    /// How many records, from the first on, are on the server or in the journal.
    kept: u64,
    last: Option<u64>,
    /// Why the record after those is not.
    refusal: Option<Error>,
}

pub(crate) async fn append(client: &Client, Append { log, records, file }: Append, console: Console) -> Outcome {
    let mut given: Vec<Vec<u8>> = records.into_iter().map(OsStringExt::into_vec).collect();
    given.extend(file.map(|file| console::read_file(&file, "a record", MAX_RECORD_BYTES)).transpose()?);
    let log = client.log(&log).await?;
    let writer = log.writer().await?;
    let (sender, input) = mpsc::channel(2);
    if given.is_empty() {
        std::thread::spawn(move || read_lines(io::stdin().lock(), |lines| sender.blocking_send(lines).is_ok()));
    } else {
        let _ = sender.send(Ok(given)).await;
        drop(sender);
    }

    let mut tally = Tally { log: &log, console, in_flight: VecDeque::new(), kept: 0, last: None, refusal: None };
    let fed = tally.feed(&writer, input).await;
    let closed = writer.close().await;
    while !tally.in_flight.is_empty() {
        tally.collect().await;
    }
    if let Some(n) = tally.last.filter(|_| !console.json) {
        let _ = console::print(format!("{n}\n").as_bytes());
    }
    let outcome = match (tally.refusal, closed) {
        (_, Err(deleted @ Error::NotFound(_))) => return Err(deleted.into()),
        (Some(refusal), _) => Err(refusal.into()),
        (None, Err(journaled @ Error::Journaled { .. })) if fed.is_ok() => return Err(journaled.into()),
        (None, closed) => fed.and(closed.map_err(Failure::from)),
    };
    let advice = format!("the first {} on the server or in the journal; do not append those again", were(tally.kept));
    outcome.map_err(|failure| if tally.kept > 0 { failure.after_some(&advice) } else { failure })
}

impl Tally<'_> {
    /// Hands records to the writer until they end, one is refused, or the command is told to stop.
    async fn feed(&mut self, writer: &Writer, mut input: mpsc::Receiver<Records>) -> Outcome {
        let mut stop = signals::stop(Duration::MAX)?.fuse();
        let mut is_stopped = false;
        while self.refusal.is_none() {
            let (is_awaited, has_room) = (!self.in_flight.is_empty(), self.in_flight.len() < MAX_IN_FLIGHT);
            tokio::select! {
                biased;
                // The lines that were already read still go out.
                () = &mut stop => {
                    is_stopped = true;
                    input.close();
                }
                () = self.collect(), if is_awaited => {}
                records = input.recv(), if has_room => {
                    let Some(records) = records else { break };
                    for record in records? {
                        self.in_flight.push_back(writer.send(record).await?);
                    }
                }
            }
        }
        // A signal is how a live stream ends, but it leaves a file unfinished.
        let is_file = || std::fs::metadata("/dev/stdin").is_ok_and(|input| input.is_file());
        if is_stopped && is_file() { Err(Failure::other("interrupted")) } else { Ok(()) }
    }

    /// Waits for the oldest acknowledgement, and takes those that came with it. Cancelling this loses none.
    async fn collect(&mut self) {
        let Some(oldest) = self.in_flight.front_mut() else { return };
        let (mut next, mut out) = (Some(oldest.await), String::new());
        while let Some(outcome) = next {
            self.in_flight.pop_front();
            self.last = outcome.as_ref().ok().copied();
            if let Some(n) = self.last.filter(|_| self.console.json) {
                out += &format!("{}\n", json!({ "log": self.log.name().as_str(), "n": n }));
            }
            match outcome {
                Ok(_) | Err(Error::Journaled { .. } | Error::SetAside { .. }) => self.kept += 1,
                Err(error) => drop(self.refusal.get_or_insert(error)),
            }
            next = self.in_flight.front_mut().and_then(FutureExt::now_or_never);
        }
        // Records are appended whether or not anyone reads their numbers.
        let _ = console::print(out.as_bytes());
    }
}

/// Gives `take` the lines that have arrived, without their LF or CRLF, for as long as it returns true.
fn read_lines(input: impl Read, mut take: impl FnMut(Records) -> bool) {
    let (mut input, mut lines) = (BufReader::with_capacity(64 << 10, input), Vec::new());
    for number in 1_u64.. {
        let mut line = Vec::new();
        let read = input.by_ref().take(MAX_RECORD_BYTES as u64 + 2).read_until(b'\n', &mut line);
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        let failure = match read {
            Ok(0) => return,
            Ok(_) if line.len() <= MAX_RECORD_BYTES => {
                lines.push(line);
                if !input.buffer().contains(&b'\n') && !take(Ok(std::mem::take(&mut lines))) {
                    return;
                }
                continue;
            }
            Ok(_) => Failure::bad_input(format!("line {number} is longer than 1 MiB, the limit for a record")),
            Err(error) => Failure::other(format!("cannot read line {number} of standard input: {error}")),
        };
        take(Err(failure));
        return;
    }
}

fn were(count: u64) -> String {
    if count == 1 { "record is".to_owned() } else { counted(count, "record") + " are" }
}
