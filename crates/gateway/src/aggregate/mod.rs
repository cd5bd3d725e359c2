//! Following many logs, and writing the count, minimum, maximum, mean and sum of each window of time to another.
//!
//! It works in rounds: it asks how far each source has come, reads up to there, and closes the windows that are due. Each
//! result names the records that it accounts for, so after a crash it starts again from the output.

mod done;
mod output;
mod pace;
mod result;
mod sources;
mod windows;

use std::pin::pin;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use vinelog_client::{Backoff, Client, Error, ErrorKind, Log, NewLog, Result};
use vinelog_http::Metrics;

use output::Output;
use pace::{Mark, Pace};
pub(crate) use result::Summary;
pub use result::Tally;
use sources::Sources;
use windows::Windows;

use crate::Run;
use crate::health::Health;

/// Marks the logs of results that are made here, so that no bridge takes one for a topic's.
pub(crate) const META_KEY: &str = "aggregate_field";
/// Each costs about 250 bytes.
const MAX_OPEN_RUNS: usize = 120_000;
/// A record is ahead if it is further in the future than this, and than the lateness.
const LEAST_AHEAD: Duration = Duration::from_secs(300);
const PAUSE: std::ops::RangeInclusive<Duration> = Duration::from_millis(250)..=Duration::from_secs(5);
const DEFAULT_LATE: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(15);

/// What to aggregate.
pub struct Settings {
    /// The log of results, which is made if need be.
    pub output: String,
    /// Logs and patterns.
    pub from: Vec<String>,
    /// Whose logs the patterns match, unless this user's.
    pub owner: Option<String>,
    /// The field that holds the numbers.
    pub field: String,
    /// A window's length, of at most a year.
    pub every: Duration,
    /// How late a record may be, by at most a year.
    pub late: Option<Duration>,
    /// Whether to take what is there now, and end.
    pub is_once: bool,
}

/// What a run has done.
#[derive(Debug, Default)]
pub struct Report {
    /// How many results it wrote.
    pub windows: u64,
    /// What they account for.
    pub written: Tally,
    /// What it read that no result accounts for yet.
    pub pending: Tally,
}

struct Aggregate<'a> {
    client: &'a Client,
    settings: &'a Settings,
    output: Output,
    late: Duration,
    report: Report,
    results: Counter,
    records: Family<[(&'static str, &'static str); 1], Counter>,
}

/// All that is forgotten at a crash, or when a result could not be written.
struct Work {
    windows: Windows,
    sources: Sources,
    pace: Pace,
    started: Instant,
}

/// Runs until it is stopped or, with `is_once`, until it has taken all that is there.
pub async fn run(
    Run { client, monitor, ready, stop }: Run<impl FnOnce(), impl Future<Output = ()>>,
    settings: &Settings,
) -> Result<Report> {
    let mut metrics = Metrics::default();
    let results = metrics.add("aggregate_results", "Results that were written");
    let records = metrics.add("aggregate_records", "Records that were read, by what became of them");
    let (health, mut stop) = (Health::monitored(monitor, metrics), pin!(stop));
    let by_default = settings.every.clamp(*DEFAULT_LATE.start(), *DEFAULT_LATE.end());
    let late = settings.late.unwrap_or(if settings.is_once { Duration::ZERO } else { by_default });
    let output = Output::open(output_log(&client, settings).await?, client.home()).await?;
    let mut aggregate =
        Aggregate { client: &client, settings, output, late, report: Report::default(), results, records };
    let work = async {
        let mut work = aggregate.recover().await?;
        health.start();
        ready();
        if settings.is_once {
            aggregate.round(&mut work).await?;
            aggregate.report.pending = work.windows.pending();
            return aggregate.output.flush(true).await;
        }
        aggregate.follow(work, &health).await
    };
    tokio::select! {
        outcome = work => outcome?,
        () = &mut stop => if settings.is_once { return Err(Error::Failed("interrupted; running it again goes on".to_owned())) },
    }
    Ok(aggregate.report)
}

async fn output_log(client: &Client, settings: &Settings) -> Result<Log> {
    let known = match client.log(&settings.output).await {
        Err(Error::NotFound(_)) if settings.output.parse::<vinelog_client::LogId>().is_err() => None,
        log => Some(log?),
    };
    let logs = sources::find(client, settings, known.as_ref().map(Log::id), true).await?;
    if logs.is_empty() {
        let none = format!("no other log matches {}", settings.from.join(" or "));
        let hint = "a pattern matches your own logs, or those of --owner NAME";
        if settings.is_once {
            return Err(Error::NotFound(format!("{none}\nhint: {hint}")));
        }
        tracing::warn!("{none} yet; {hint}");
    }
    if let Some(log) = &known
        && log.info().await?.size > 0
    {
        return Ok(log.clone());
    }
    sources::check_field(&logs, &settings.field).await?;
    match known {
        Some(log) => Ok(log),
        None => client.create(&settings.output, NewLog::default().meta(META_KEY, &settings.field)).await,
    }
}

impl Aggregate<'_> {
    async fn recover(&mut self) -> Result<Work> {
        self.output.recover(self.settings).await?;
        let closed_until = self.output.done.last.as_ref().map(|(.., end)| *end);
        Ok(Work {
            windows: Windows::new(self.settings.field.clone(), nanos(self.settings.every), closed_until),
            sources: Sources::default(),
            pace: Pace::new(if self.settings.is_once { Duration::ZERO } else { self.late }),
            started: Instant::now(),
        })
    }

    async fn follow(&mut self, mut work: Work, health: &Health) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let outcome = async {
                if self.output.is_torn() {
                    work = self.recover().await?;
                }
                let asking = self.round(&mut work).await?;
                self.output.flush(false).await.map(|()| asking)
            };
            let outcome = outcome.await;
            if outcome.is_err() {
                // Writers were cut off too, and get their time to send what waited.
                work.pace = Pace::new(self.late);
                work.sources.all.iter_mut().for_each(|source| source.progress.forget_goal());
            }
            health.set("the servers", outcome.as_ref().err().map(Error::first_line));
            let pause = match outcome {
                Ok(asking) => {
                    backoff = Backoff::default();
                    // Asking many sources how far they are takes at most a fifth of the time.
                    (self.settings.every.min(self.late) / 4).clamp(*PAUSE.start(), *PAUSE.end()).max(4 * asking)
                }
                Err(error) if matches!(error.kind(), ErrorKind::TryLater | ErrorKind::Journaled) => backoff.pause(),
                Err(error) => return Err(error),
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns how long it took to ask the sources.
    async fn round(&mut self, work: &mut Work) -> Result<Duration> {
        let (now, wall_ns) = (work.started.elapsed(), wall_ns());
        let logs = sources::find(self.client, self.settings, Some(self.output.log.id()), self.settings.is_once).await?;
        work.sources.refresh(logs, &self.output.done, &mut work.windows, self.settings.is_once).await?;
        let (asking, late_ns) = (work.started.elapsed() - now, nanos(self.late));
        let runs_each = (MAX_OPEN_RUNS / 4 / work.sources.all.len().max(1)).max(1);
        // Windows are closed as late as memory allows, so that a backlog is counted whole however it is ordered.
        loop {
            if work.windows.runs() > MAX_OPEN_RUNS {
                let mark = work.mark(now, wall_ns);
                self.close(work, mark.time_ns.saturating_sub(late_ns), MAX_OPEN_RUNS / 2).await?;
                if mark.is_waiting && work.windows.runs() > MAX_OPEN_RUNS {
                    return Ok(asking);
                }
                self.close(work, i64::MAX, MAX_OPEN_RUNS).await?;
                self.output.flush(false).await?;
            }
            if !self.read_oldest(work, runs_each).await? {
                break;
            }
        }
        let time_ns = if self.settings.is_once { wall_ns } else { work.mark(now, wall_ns).time_ns };
        self.close(work, time_ns.saturating_sub(late_ns), 0).await.map(|()| asking)
    }

    /// Reads on in the source that is furthest back, and returns whether there was any.
    async fn read_oldest(&mut self, work: &mut Work, max_runs: usize) -> Result<bool> {
        let unread = work.sources.present().filter(|source| source.progress.has_unread);
        let Some(source) = unread.min_by_key(|source| source.progress.time_ns) else { return Ok(false) };
        let (before, latest_ns) = (source.tally, wall_ns().saturating_add(nanos(self.late.max(LEAST_AHEAD))));
        source.read(&mut work.windows, self.settings, max_runs, latest_ns).await?;
        for ((fate, before), (_, after)) in before.named().into_iter().zip(source.tally.named()) {
            self.records.get_or_create(&[("fate", fate)]).inc_by(after - before);
            // At the first, the tenth, the hundredth and so on.
            if fate != "counted" && before.checked_ilog10() != after.checked_ilog10() {
                tracing::warn!(
                    log = source.log.name().as_str(),
                    why = fate,
                    so_far = after,
                    field = self.settings.field,
                    read_up_to = source.last_read(),
                    "records are left out of the numbers"
                );
            }
        }
        Ok(true)
    }

    /// Writes the results of the windows that end by `time_ns`, until no more than `kept_runs` are open.
    async fn close(&mut self, work: &mut Work, time_ns: i64, kept_runs: usize) -> Result<()> {
        while work.windows.runs() > kept_runs
            && let Some(summary) = work.windows.close_oldest(time_ns)
        {
            self.report.windows += 1;
            self.report.written.add(&summary.tally);
            self.output.write(summary).await?;
            self.results.inc();
        }
        Ok(())
    }
}

impl Work {
    fn mark(&mut self, now: Duration, wall_ns: i64) -> Mark {
        let mut sources: Vec<_> = self.sources.present().map(|source| &mut source.progress).collect();
        self.pace.mark(&mut sources, now, wall_ns)
    }
}

fn wall_ns() -> i64 {
    Timestamp::now().as_nanosecond() as i64
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos() as i64
}
