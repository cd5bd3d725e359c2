//! Appending a record, once however often it is sent.
//!
//! A key is noted durably, with the time that its record will have, before the record is given to the writer. So after a
//! crash at any moment, the log itself says whether the record was appended.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::limits::MAX_RECORD_BYTES;
use vinelog_client::{Error, LogId, Query};
use vinelog_core::{encode, sha256};

use super::caller::Caller;
use super::problem::{Kind, Problem};
use super::repeats::{Attempt, Stage};
use super::request::{Binary, InPath, InQuery, LogPath, Upload, idempotency_key, time};
use super::{Gateway, Reply, Shared};
use crate::writers::Open;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Timing {
    /// The record's time. The default is now, by the gateway's clock.
    #[param(format = DateTime)]
    time: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Appended {
    /// The record's number. One that is only in the journal has none yet.
    n: Option<u64>,
}

/// One record on its way to a log.
struct Append<'a> {
    gateway: &'a Gateway,
    open: Arc<Open>,
    time_ns: Option<i64>,
    data: &'a [u8],
}

/// Append a record
///
/// The body is the record, whatever its type. Scope: `--append`.
#[utoipa::path(post, path = "/v1/logs/{log}/records", tag = "logs",
    params(LogPath, Timing, ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
        description = "For 24 hours, the same request with the same key adds nothing, and gets the same number")),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, description = "A majority of the log's replicas has synced it", body = Appended),
        (status = ACCEPTED, description = "It is synced in the gateway's journal, and will be sent. Do not send it again", body = Appended),
    ),
)]
pub(super) async fn append_record(
    State(gateway): Shared,
    caller: Caller,
    InPath(LogPath { log }): InPath<LogPath>,
    InQuery(timing): InQuery<Timing>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<Appended>)> {
    let out_of_range = |_| Problem::bad_input("a record's time is between the years 1678 and 2261");
    let time_ns =
        time("time", timing.time.as_deref())?.map(|time| i64::try_from(time.as_nanosecond()).map_err(out_of_range));
    let (time_ns, key) = (time_ns.transpose()?, idempotency_key(&headers)?.map(<[u8]>::to_vec));
    let open = writer(&gateway, &caller, &log).await?;
    let upload = Upload::read(&caller, body, "a record", MAX_RECORD_BYTES).await?;
    let is_keyed = key.is_some();
    let append = async move {
        let mut append = Append { gateway: &gateway, open, time_ns, data: &upload.bytes };
        match append.run(&caller, key.as_deref()).await {
            // The name may stand for a new log by now.
            Err(problem) if problem.kind == Kind::NotFound => {
                append.open = writer(&gateway, &caller, &log).await?;
                append.run(&caller, key.as_deref()).await
            }
            n => n,
        }
    };
    // A client that goes away must not leave its key half done for its own retry to overtake.
    let n = if is_keyed {
        tokio::spawn(append).await.map_err(|panic| Problem::new(Kind::Failed, panic))?
    } else {
        append.await
    }?;
    Ok((if n.is_some() { StatusCode::CREATED } else { StatusCode::ACCEPTED }, Json(Appended { n })))
}

async fn writer(gateway: &Gateway, caller: &Caller, name_or_id: &str) -> Reply<Arc<Open>> {
    let (client, refusal) = (&gateway.client, || caller.refusal("append to this log", "--append PATTERN"));
    // This home knows each log that it has made or written, so other ids need no server.
    let (name, id) = match name_or_id.parse::<LogId>() {
        Ok(id) => match client.known_log(name_or_id)? {
            Some(log) => (log.name().clone(), Some(id)),
            None => (client.log(name_or_id).await.map_err(|_| refusal())?.name().clone(), Some(id)),
        },
        Err(_) => (client.parse_name(name_or_id)?, None),
    };
    if !caller.rights.may_append(&name) {
        return Err(refusal());
    }
    let open = gateway.writers.get(name.folded(), || client.log(name.as_str())).await?;
    match id.filter(|id| *id != open.log.id()) {
        Some(id) => Err(Problem::new(Kind::NotFound, format!("the log {id} was deleted"))),
        None => Ok(open),
    }
}

impl Append<'_> {
    async fn run(&self, caller: &Caller, key: Option<&[u8]>) -> Reply<Option<u64>> {
        let Some(key) = key else { return self.send(self.time_ns).await };
        let (repeats, request) = (&self.gateway.repeats, sha256(&encode(&(self.time_ns, sha256(self.data)))));
        let key = sha256(&encode(&(&caller.name, self.open.log.id().0, key)));
        let _turn = repeats.turn(key).await;
        let time_ns = self.time_ns.unwrap_or_else(|| repeats.unique_time_ns());
        let mut attempt = Attempt { request, time_ns, after: 0, stage: Stage::Begun };
        if self.time_ns.is_some() {
            // An older record may have this time and this payload too.
            attempt.after = self.open.log.info().await.map_or(0, |info| info.size);
        }
        if let Some(earlier) = repeats.begin(key, attempt).await? {
            if earlier.request != request {
                return Err(Problem::new(
                    Kind::KeyReused,
                    "this key came with another body or time\nhint: use a new key",
                ));
            }
            match self.fate(earlier).await? {
                Stage::Begun => {}
                stage => return Ok(repeats.finish(key, Attempt { stage, ..earlier })),
            }
            attempt = earlier;
        }
        let stage = self.send(Some(attempt.time_ns)).await?.map_or(Stage::Journaled, Stage::Stored);
        Ok(repeats.finish(key, Attempt { stage, ..attempt }))
    }

    async fn send(&self, time_ns: Option<i64>) -> Reply<Option<u64>> {
        Ok(self.gateway.writers.settled(self.open.writer.send_with(self.data, time_ns, None).await?).await?)
    }

    /// What has become of an earlier attempt. It stays begun if it came to nothing.
    async fn fate(&self, Attempt { time_ns, after, stage, .. }: Attempt) -> Reply<Stage> {
        if matches!(stage, Stage::Stored(_)) {
            return Ok(stage);
        }
        let search = async {
            self.open.writer.flush().await?;
            let time = Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(time_ns);
            let mut reader =
                self.open.log.read(Query::new().since(time).until(time + SignedDuration::from_nanos(1))).await?;
            while let Some(record) = reader.next().await? {
                if record.n > after && record.data == self.data {
                    return Ok(Stage::Stored(record.n));
                }
            }
            Ok::<_, Error>(stage)
        };
        match search.await {
            Err(_) if stage == Stage::Journaled => Ok(stage),
            Err(Error::Journaled { cause, .. }) => {
                Err(Problem::new(Kind::Unknown, format!("this key's first request may have been appended: {cause}")))
            }
            found => Ok(found?),
        }
    }
}
