//! The numbers in a log, thinned out for a chart.

use std::collections::BTreeMap;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::{Error, Query};

use super::caller::Caller;
use super::pager::Range;
use super::problem::Problem;
use super::request::{InPath, InQuery, LogPath, time};
use super::{Reply, Shared};
use crate::field;

const DEFAULT_POINTS: usize = 2000;
const MAX_POINTS: usize = 20_000;
const SAMPLED_RECORDS: u64 = 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    /// A key of the records, or a path like `air.temp`. A record that is only a number has the field `value`.
    #[param(example = "value", max_length = 255)]
    field: String,
    /// The first record to look at; -1 is the newest.
    from: Option<i64>,
    /// Only records of this time or later.
    #[param(format = DateTime)]
    since: Option<String>,
    /// Only records before this time.
    #[param(format = DateTime)]
    until: Option<String>,
    /// The most points to return. The default is 2000.
    #[param(minimum = 4, maximum = 20000)]
    points: Option<usize>,
}

/// Points of verified records. Where there are too many, each span of time keeps its lowest and its highest.
#[derive(Serialize, ToSchema)]
struct Series {
    /// In seconds since 1970, rising.
    times: Vec<f64>,
    values: Vec<f64>,
    /// How many records had a number in the field.
    count: u64,
    /// How many had none.
    non_numeric: u64,
    /// The last record that was looked at, or the log's size if that is more.
    last: u64,
}

/// The lowest and the highest point of each span of time that has any. Spans double whenever there are too many.
struct Extremes {
    spans: BTreeMap<i64, [(i64, f64); 2]>,
    /// A span has 2 to the power of this many nanoseconds.
    shift: u32,
    max_spans: usize,
}

/// List numeric fields
///
/// Those of the newest 20 records. Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/fields", tag = "logs", params(LogPath), responses(
    (status = OK, description = "Their names", body = Vec<String>),
))]
pub(super) async fn list_fields(State(gateway): Shared, caller: Caller, InPath(path): InPath<LogPath>) -> Reply {
    let log = caller.readable(&gateway.client, &path.log).await?;
    let (_turn, mut fields) = (caller.fetching(&gateway).await, Vec::new());
    let mut reader = log.read(Query::new().from(-(SAMPLED_RECORDS as i64)).count(SAMPLED_RECORDS)).await?;
    while let Some(record) = reader.next().await? {
        tokio::task::block_in_place(|| field::add_numeric(&record.data, &mut fields));
    }
    caller.json(fields).await
}

/// Get a field's points
///
/// Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/series", tag = "logs", params(LogPath, Wanted), responses(
    (status = OK, description = "The points", body = Series),
))]
pub(super) async fn get_series(
    State(gateway): Shared,
    caller: Caller,
    InPath(path): InPath<LogPath>,
    InQuery(wanted): InQuery<Wanted>,
) -> Reply {
    let points = Some(wanted.points.unwrap_or(DEFAULT_POINTS)).filter(|points| (4..=MAX_POINTS).contains(points));
    let points = points.filter(|_| wanted.field.chars().count() <= 255);
    let points =
        points.ok_or_else(|| Problem::bad_input("points is from 4 to 20000, and a field has up to 255 characters"))?;
    let (since, until) = (time("since", wanted.since.as_deref())?, time("until", wanted.until.as_deref())?);
    let query = Range { from: wanted.from, count: None, since, until, follows: false, resumes: false }.query()?;
    let log = caller.readable(&gateway.client, &path.log).await?;
    let (_turn, size) = (caller.scanning(&gateway).await, log.info().await?.size);
    let mut series = Series { times: Vec::new(), values: Vec::new(), count: 0, non_numeric: 0, last: size };
    if wanted.from.is_some_and(|from| from > size as i64) {
        return caller.json(series).await;
    }
    let mut reader = log.read(wanted.from.into_iter().fold(query, Query::from)).await?;
    let mut extremes = Extremes::new(points / 2);
    loop {
        let record = match reader.next().await {
            // A chart is of what is kept.
            Err(Error::Trimmed { .. }) => continue,
            record => record?,
        };
        let Some(record) = record else { break };
        series.last = series.last.max(record.n);
        match field::number(&record.data, &wanted.field) {
            Some(value) => {
                extremes.add((record.time_ns, value));
                series.count += 1;
            }
            None => series.non_numeric += 1,
        }
    }
    (series.times, series.values) = extremes.points().map(|(time_ns, value)| (time_ns as f64 / 1e9, value)).unzip();
    caller.json(series).await
}

impl Extremes {
    /// `max_spans` is at least 2, since times before 1970 never share a span with those after.
    fn new(max_spans: usize) -> Self {
        Self { spans: BTreeMap::new(), shift: 0, max_spans }
    }

    fn add(&mut self, point: (i64, f64)) {
        self.put(point);
        while self.spans.len() > self.max_spans {
            self.shift += 1;
            std::mem::take(&mut self.spans).into_values().flatten().for_each(|point| self.put(point));
        }
    }

    fn put(&mut self, point: (i64, f64)) {
        let [lowest, highest] = self.spans.entry(point.0 >> self.shift).or_insert([point; 2]);
        if point.1 < lowest.1 {
            *lowest = point;
        }
        // So a level line keeps both of its ends.
        if point.1 >= highest.1 {
            *highest = point;
        }
    }

    fn points(self) -> impl Iterator<Item = (i64, f64)> {
        self.spans.into_values().flat_map(|mut ends| {
            ends.sort_by_key(|(time_ns, _)| *time_ns);
            ends.into_iter().take(if ends[0] == ends[1] { 1 } else { 2 })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_extremes_and_invents_no_point() {
        vinelog_testkit::for_seeds(50, |random| {
            let (reach, max_spans) = (i64::MAX >> random.u32(..60), random.usize(2..40));
            let all: Vec<(i64, f64)> =
                (0..random.usize(1..400)).map(|_| (random.i64(-reach..=reach), random.f64())).collect();
            let mut extremes = Extremes::new(max_spans);
            all.iter().for_each(|point| extremes.add(*point));
            let kept: Vec<(i64, f64)> = extremes.points().collect();
            assert!(kept.len() <= 2 * max_spans && kept.is_sorted_by_key(|point| point.0));
            assert!(kept.iter().all(|point| all.contains(point)));
            for pick in [f64::min, f64::max] {
                let extreme = |points: &[(i64, f64)]| points.iter().map(|point| point.1).reduce(pick);
                assert_eq!(extreme(&kept), extreme(&all));
            }
        });
    }
}
