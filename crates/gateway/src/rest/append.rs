//! Appending a record, once however often it is sent.
//!
//! A key is noted durably, with the time that its record will have, before the record is given to the writer. So after a
//! crash at any moment, the log itself says whether the record was appended.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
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
struct Append {
    gateway: Arc<Gateway>,
    caller: Caller,
    open: Arc<Open>,
    time_ns: Option<i64>,
    upload: Upload,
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
    request: Request,
) -> Reply<(StatusCode, Json<Appended>)> {
    let out_of_range = |_| Problem::bad_input("a record's time is between the years 1678 and 2261");
    let time_ns =
        time("time", timing.time.as_deref())?.map(|time| i64::try_from(time.as_nanosecond()).map_err(out_of_range));
    let (time_ns, key) = (time_ns.transpose()?, idempotency_key(request.headers())?.map(<[u8]>::to_vec));
    let (body, open) = (request.into_body(), writer(&gateway, &caller, &log).await?);
    let upload = Upload::read(&caller, body, "a record", MAX_RECORD_BYTES).await?;
    let append = Append { gateway, caller, open, time_ns, upload };
    let n = match key {
        // A client that goes away must not leave its key half done for its own retry to overtake.
        Some(key) => {
            tokio::spawn(append.run(log, Some(key))).await.map_err(|panic| Problem::new(Kind::Failed, panic))?
        }
        None => append.run(log, None).await,
    }?;
    Ok((if n.is_some() { StatusCode::CREATED } else { StatusCode::ACCEPTED }, Json(Appended { n })))
}

// What is rare is boxed throughout, since each request would otherwise allocate and move kilobytes for it.
async fn writer(gateway: &Gateway, caller: &Caller, name_or_id: &str) -> Reply<Arc<Open>> {
    let (client, refusal) = (&gateway.client, || caller.refusal("append to this log", "--append PATTERN"));
    let id = name_or_id.parse::<LogId>().ok();
    // This home knows each log that it has made or written, so those ids need no server.
    let name = match id.map(|_| client.known_log(name_or_id)).transpose()? {
        Some(Some(log)) => log.name().clone(),
        Some(None) => Box::pin(client.log(name_or_id)).await.map_err(|_| refusal())?.name().clone(),
        None => client.parse_name(name_or_id)?,
    };
    if !caller.rights.may_append(&name) {
        return Err(refusal());
    }
    let open = gateway.writers.get(name.folded(), || client.log(name.as_str())).await.map_err(|error| match error {
        Error::NotFound(_) => {
            let hint = "hint: PUT /v1/logs/{log} or `vinelog create` makes one";
            Problem::new(Kind::NotFound, format!("{}\n{hint}", error.first_line()))
        }
        error => error.into(),
    })?;
    match id.filter(|id| *id != open.log.id()) {
        Some(id) => Err(Problem::new(Kind::NotFound, format!("the log {id} was deleted"))),
        None => Ok(open),
    }
}

impl Append {
    async fn run(mut self, log: String, key: Option<Vec<u8>>) -> Reply<Option<u64>> {
        let mut is_first = true;
        loop {
            let outcome = match &key {
                Some(key) => Box::pin(self.send_once(key)).await,
                None => self.send(self.time_ns).await,
            };
            // The name may stand for a new log by now.
            if !(std::mem::take(&mut is_first) && outcome.as_ref().is_err_and(|problem| problem.kind == Kind::NotFound))
            {
                return outcome;
            }
            drop(outcome);
            self.open = Box::pin(writer(&self.gateway, &self.caller, &log)).await?;
        }
    }

    async fn send(&self, time_ns: Option<i64>) -> Reply<Option<u64>> {
        let ack = self.open.writer.send_with(&self.upload.bytes, time_ns, None).await?;
        Ok(self.gateway.writers.settled(ack).await?)
    }

    async fn send_once(&self, key: &[u8]) -> Reply<Option<u64>> {
        let (repeats, request) = (&self.gateway.repeats, sha256(&encode(&(self.time_ns, sha256(&self.upload.bytes)))));
        let key = sha256(&encode(&(&self.caller.name, self.open.log.id().0, key)));
        let _turn = self.gateway.turns.take(&key).await?;
        let (time_ns, first_seen) =
            (self.time_ns.unwrap_or_else(|| repeats.unique_time_ns()), Timestamp::now().as_second());
        let mut attempt = Attempt { request, time_ns, first_seen, stage: Stage::Begun };
        if let Some(earlier) = repeats.begin(key, attempt).await? {
            if earlier.request != request {
                return Err(Problem::new(
                    Kind::KeyReused,
                    "this key came with another body or time\nhint: use a new key",
                ));
            }
            attempt = Attempt { stage: Box::pin(self.fate(key, earlier)).await?, ..earlier };
        }
        while attempt.stage == Stage::Begun {
            attempt.stage = match self.send(Some(attempt.time_ns)).await? {
                // Another key's retry has taken this record for its own, and so has sent none.
                Some(n) if self.claim(key, n).await.is_ok_and(|is_own| !is_own) => Stage::Begun,
                n => n.map_or(Stage::Journaled, Stage::Stored),
            };
        }
        Ok(repeats.finish(key, attempt))
    }

    /// Makes record `n` this key's, unless it is another's. Records whose times were given can be quite alike.
    async fn claim(&self, key: [u8; 32], n: u64) -> Reply<bool> {
        let Some(time_ns) = self.time_ns else { return Ok(true) };
        let claim =
            Attempt { request: key, time_ns, first_seen: Timestamp::now().as_second(), stage: Stage::Stored(n) };
        let earlier = self.gateway.repeats.begin(sha256(&encode(&("claim", self.open.log.id().0, n))), claim).await?;
        Ok(earlier.is_none_or(|earlier| earlier.request == key))
    }

    /// What has become of an earlier attempt. It stays begun if it came to nothing.
    async fn fate(&self, key: [u8; 32], Attempt { time_ns, stage, .. }: Attempt) -> Reply<Stage> {
        if matches!(stage, Stage::Stored(_)) {
            return Ok(stage);
        }
        let search = async {
            self.open.writer.flush().await?;
            let time = Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(time_ns);
            let mut reader =
                self.open.log.read(Query::new().since(time).until(time + SignedDuration::from_nanos(1))).await?;
            while let Some(record) = reader.next().await? {
                if record.data == self.upload.bytes && self.claim(key, record.n).await? {
                    return Ok(Stage::Stored(record.n));
                }
            }
            Reply::Ok(stage)
        };
        match search.await {
            Err(problem) if problem.kind == Kind::Verification => Err(problem),
            Err(_) if stage == Stage::Journaled => Ok(stage),
            Err(problem) if matches!(problem.kind, Kind::Unknown | Kind::TryLater) => {
                let doubt = "no server can say now whether this key's first request was appended";
                Err(Problem::new(Kind::Unknown, format!("{doubt}\nhint: send it again later, with the same key")))
            }
            found => found,
        }
    }
}
