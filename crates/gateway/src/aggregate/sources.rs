//! The logs that are aggregated: finding them, and reading them a page at a time.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use vinelog_client::{Client, Error, Log, LogId, Query, Result};

use super::Settings;
use super::done::{Done, Runs};
use super::pace::Progress;
use super::result::Tally;
use super::windows::Windows;
use crate::field;

/// What each source may add to a result besides its name, and what all may, so that it fits a record.
const SOURCE_BYTES: usize = 320;
const MAX_SOURCES_BYTES: usize = 750_000;
const HEADS_AT_ONCE: usize = 16;
const PAGE_RECORDS: std::ops::RangeInclusive<u64> = 64..=1 << 18;
const FIRST_PAGE_RECORDS: u64 = 4096;
const SAMPLED_RECORDS: u64 = 100;

#[derive(Default)]
pub(super) struct Sources {
    pub(super) all: Vec<Source>,
    places: HashMap<LogId, usize>,
}

pub(super) struct Source {
    pub(super) log: Log,
    place: usize,
    /// What results had accounted for when it was first seen.
    done: Runs,
    next: u64,
    size: u64,
    page_records: u64,
    pub(super) progress: Progress,
    pub(super) is_gone: bool,
    pub(super) tally: Tally,
    is_unreadable: bool,
}

/// The logs that the settings name, other than the output. Unless it `needs_all`, one that is no longer there is left out.
pub(super) async fn find(
    client: &Client,
    settings: &Settings,
    output: Option<LogId>,
    needs_all: bool,
) -> Result<Vec<Log>> {
    let (mut logs, mut seen) = (Vec::new(), HashSet::<LogId>::from_iter(output));
    for from in &settings.from {
        let found = match from.contains('*') {
            true => client.list(from, settings.owner.as_deref()).await,
            false => client.log(from).await.map(|log| vec![log]),
        };
        match found {
            Err(Error::NotFound(_) | Error::NotAllowed(_)) if !needs_all => {}
            found => logs.extend(found?.into_iter().filter(|log| seen.insert(log.id()))),
        }
    }
    let bytes = |log: &Log| SOURCE_BYTES + log.name().as_str().len() + log.name().as_str().matches(['"', '\\']).count();
    if logs.iter().map(bytes).sum::<usize>() > MAX_SOURCES_BYTES {
        let hint = "hint: about 2,000 fit; split them among several aggregates";
        return Err(Error::BadInput(format!("{} logs match, more than one result can name\n{hint}", logs.len())));
    }
    Ok(logs)
}

/// Fails if the sources have numbers, but under other names only. Results cannot be taken back.
pub(super) async fn check_field(logs: &[Log], wanted: &str) -> Result<()> {
    let mut others = Vec::new();
    for log in logs {
        for query in [Query::new().from(-(SAMPLED_RECORDS as i64)), Query::new()] {
            let Ok(mut reader) = log.read(query.count(SAMPLED_RECORDS)).await else { return Ok(()) };
            while let Ok(Some(record)) = reader.next().await {
                if field::number(&record.data, wanted).is_some() {
                    return Ok(());
                }
                field::add_numeric(&record.data, &mut others);
            }
        }
    }
    match others.is_empty() {
        true => Ok(()),
        false => Err(Error::BadInput(format!(
            "the sources have no number in {wanted:?}\nhint: they have numbers in {others:?}"
        ))),
    }
}

impl Sources {
    /// Goes on with these logs, and asks how far each has come.
    pub(super) async fn refresh(
        &mut self,
        logs: Vec<Log>,
        done: &Done,
        windows: &mut Windows,
        is_once: bool,
    ) -> Result<()> {
        self.all.iter_mut().for_each(|source| source.is_gone = true);
        for log in logs {
            let place = *self.places.entry(log.id()).or_insert_with(|| {
                let id = log.id().to_string();
                let (done, place) = (done.of(&id), windows.add_source(log.name().to_string(), id));
                self.all.push(Source::new(log, place, done));
                place
            });
            self.all[place].is_gone = false;
        }
        let heads = self.all.iter_mut().filter(|source| !source.is_gone).map(|source| source.ask_size(is_once));
        let outcomes: Vec<Result<()>> = stream::iter(heads).buffer_unordered(HEADS_AT_ONCE).collect().await;
        self.all.iter().for_each(|source| windows.set_gone(source.place, source.is_gone));
        outcomes.into_iter().collect()
    }

    pub(super) fn present(&mut self) -> impl Iterator<Item = &mut Source> {
        self.all.iter_mut().filter(|source| !source.is_gone)
    }
}

impl Source {
    fn new(log: Log, place: usize, done: Runs) -> Self {
        Self {
            log,
            place,
            next: done.next_free(1),
            done,
            size: 0,
            page_records: FIRST_PAGE_RECORDS,
            progress: Progress::default(),
            is_gone: false,
            tally: Tally::default(),
            is_unreadable: false,
        }
    }

    pub(super) fn last_read(&self) -> u64 {
        self.next - 1
    }

    /// Reads a page into the windows, or less if that would add more than `max_runs` to them. A record is ahead if its
    /// time is after `latest_ns`.
    pub(super) async fn read(
        &mut self,
        windows: &mut Windows,
        settings: &Settings,
        max_runs: usize,
        latest_ns: i64,
    ) -> Result<()> {
        let (first, max_runs) = (self.next, windows.runs() + max_runs);
        let count = self.page_records.min(self.size + 1 - first).min(self.done.next_taken(first) - first);
        let read = async {
            let mut reader = self.log.read(Query::new().from(first as i64).count(count)).await?;
            while windows.runs() < max_runs {
                let (last, tally) = match reader.next().await {
                    Ok(None) => break,
                    Ok(Some(record)) if record.time_ns > latest_ns => (
                        record.n,
                        windows.leave_out(self.place, (record.n, record.n), Tally { ahead: 1, ..Tally::default() }),
                    ),
                    Ok(Some(record)) => {
                        let value = field::number(&record.data, &settings.field);
                        let tally = windows.add(self.place, record.n, record.time_ns, value);
                        if tally.late == 0 {
                            self.progress.reach(record.time_ns);
                        }
                        (record.n, tally)
                    }
                    Err(Error::Trimmed { missed, .. }) => {
                        let (from, to) = missed.into_inner();
                        (
                            to,
                            windows.leave_out(
                                self.place,
                                (from, to),
                                Tally { trimmed: to + 1 - from, ..Tally::default() },
                            ),
                        )
                    }
                    Err(error) => return Err(error),
                };
                self.tally.add(&tally);
                self.next = last + 1;
            }
            Ok(())
        };
        let outcome = read.await;
        let wanted = if windows.runs() < max_runs { 2 * self.page_records } else { self.next - first };
        self.page_records = wanted.clamp(*PAGE_RECORDS.start(), *PAGE_RECORDS.end());
        self.next = self.done.next_free(self.next);
        self.progress.has_unread = self.next <= self.size;
        self.bear(outcome, settings.is_once)
    }

    async fn ask_size(&mut self, is_once: bool) -> Result<()> {
        let info = match self.log.info().await {
            Ok(info) => info,
            Err(error) => return self.bear(Err(error), is_once),
        };
        if info.size < self.done.highest().max(self.next - 1) {
            return Err(Error::Failed(format!(
                "{} has fewer records than were aggregated, as after a restore\nhint: aggregate into a new log",
                self.log.name()
            )));
        }
        // Where damage has cut it short, reading on fails verification.
        self.size = info.size + u64::from(info.is_severed);
        self.progress.has_unread = self.next <= self.size;
        Ok(())
    }

    /// While it follows, one source that it may not read is silent, and holds up no other.
    fn bear(&mut self, outcome: Result<()>, is_once: bool) -> Result<()> {
        match outcome {
            Err(Error::NotFound(_)) => (self.is_gone, self.progress.has_unread) = (true, false),
            Err(error @ (Error::KeyPending { .. } | Error::NotAllowed(_))) if !is_once => {
                if !std::mem::replace(&mut self.is_unreadable, true) {
                    let (log, cause) = (self.log.name().as_str(), error.first_line());
                    tracing::warn!(log, cause, "a source counts as silent until it can be read");
                }
                self.progress.has_unread = false;
            }
            outcome => return outcome,
        }
        Ok(())
    }
}
