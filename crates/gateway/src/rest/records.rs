//! Reading records, and their receipts.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use vinelog_client::limits::MAX_RECEIPT_BYTES;
use vinelog_client::{ErrorKind, LogId};
use vinelog_export::{Line, RecordJson};

use super::caller::Caller;
use super::pager::{Pager, Range};
use super::problem::{Kind, Problem};
use super::request::{Binary, InPath, InQuery, LogPath, Upload, time};
use super::stream::{self, Framing};
use super::{Reply, Shared};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RecordPath {
    /// The log's id, or its name, percent-encoded.
    #[param(example = "room/temp")]
    log: String,
    /// The record's number. -1 is the newest.
    #[param(example = -1)]
    n: i64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Reading {
    /// The first record; -1 is the newest. The default is the oldest kept, or with `follow` and no `since` the next new one.
    from: Option<i64>,
    /// The most records to return.
    count: Option<u64>,
    /// Only records of this time or later.
    #[param(format = DateTime)]
    since: Option<String>,
    /// Only records before this time.
    #[param(format = DateTime)]
    until: Option<String>,
    /// Wait for new records, and send server-sent events.
    follow: Option<bool>,
    #[param(inline)]
    format: Option<Form>,
}

/// The form of the records, without `follow`. The default is `json`.
#[derive(Deserialize, ToSchema, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Form {
    Json,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Claim {
    /// The id of the log that the record is said to be in.
    #[param(pattern = "^[0-9a-f]{64}$")]
    log: String,
}

/// Read or follow records
///
/// Each is verified. An answer that a problem cuts short ends with that problem, and its connection is broken off.
/// Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/records", tag = "logs",
    params(LogPath, Reading, ("Last-Event-ID" = Option<u64>, Header, nullable = false,
        description = "With `follow`, go on after this record")),
    responses(
        (status = OK, description = "One record a line, or one an event whose id is its number",
            headers(("Vinelog-From" = u64, description = "The number at which the read starts")),
            content((RecordJson = "application/x-ndjson"), (String = "text/event-stream"), (String = "text/csv"))),
        (status = NO_CONTENT, description = "A follower that resumes has had all that it asked for"),
    ),
)]
pub(super) async fn read_records(
    State(gateway): Shared,
    caller: Caller,
    InPath(path): InPath<LogPath>,
    InQuery(reading): InQuery<Reading>,
    headers: HeaderMap,
) -> Reply {
    let Reading { from, count, since, until, follow, format } = reading;
    let (since, until) = (time("since", since.as_deref())?, time("until", until.as_deref())?);
    let mut range = Range { from, count, since, until, follows: follow == Some(true), resumes: false };
    let framing = match (range.follows, format == Some(Form::Csv)) {
        (true, true) => return Err(Problem::bad_input("format=csv cannot go with follow=true")),
        (true, false) => Framing::Events,
        (false, true) => Framing::Csv,
        (false, false) => Framing::Lines,
    };
    let log = caller.readable(&gateway.client, &path.log).await?;
    if let Some(last) = headers.get("last-event-id").filter(|last| range.follows && !last.is_empty()) {
        let last = last.to_str().ok().and_then(|last| last.parse().ok());
        range.resume_after(last.ok_or_else(|| Problem::bad_input("Last-Event-ID is no record's number"))?)?;
        if range.count == Some(0) {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
    }
    let pager = Pager::open(gateway.clone(), caller.clone(), log, range, framing).await?;
    let from = pager.next_number();
    let mut response = stream::respond(gateway, caller, framing, pager).await?;
    response.headers_mut().insert("vinelog-from", from.into());
    Ok(response)
}

/// Get one record's payload
///
/// Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/records/{n}", tag = "logs", params(RecordPath), responses(
    (status = OK, description = "The payload, verified", body = Binary, content_type = "application/octet-stream", headers(
        ("Vinelog-N" = u64, description = "The record's number"),
        ("Vinelog-Time" = String, description = "Its time"),
    )),
))]
pub(super) async fn get_record(State(gateway): Shared, caller: Caller, InPath(path): InPath<RecordPath>) -> Reply {
    let log = caller.readable(&gateway.client, &path.log).await?;
    let (_turn, record) = (caller.fetching(&gateway).await, log.get(path.n).await?);
    let mut response = caller.reply("application/octet-stream", record.data.to_vec()).await?;
    let time = HeaderValue::try_from(record.time().to_string()).expect("a time is plain ASCII");
    response.headers_mut().insert("vinelog-n", record.n.into());
    response.headers_mut().insert("vinelog-time", time);
    Ok(response)
}

/// Get a receipt for one record
///
/// It opens that record and no other, to anyone who knows the log's id. Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/records/{n}/receipt", tag = "logs", params(RecordPath), responses(
    (status = OK, description = "A c2sp.org/tlog-proof file", body = String, content_type = "text/plain"),
))]
pub(super) async fn get_receipt(State(gateway): Shared, caller: Caller, InPath(path): InPath<RecordPath>) -> Reply {
    let log = caller.readable(&gateway.client, &path.log).await?;
    let _turn = caller.fetching(&gateway).await;
    caller.reply("text/plain; charset=utf-8", log.prove(path.n).await?.into()).await
}

/// Check a receipt
///
/// Any token may.
#[utoipa::path(post, path = "/v1/receipts/check", tag = "logs", params(Claim),
    request_body(content = String, content_type = "text/plain"),
    responses((status = OK, description = "The record that it proves", body = RecordJson)),
)]
pub(super) async fn check_receipt(caller: Caller, InQuery(claim): InQuery<Claim>, body: Body) -> Reply {
    let id: LogId = claim.log.parse().map_err(|_| Problem::bad_input("log is no id of 64 hex digits"))?;
    let upload = Upload::read(&caller, body, "a receipt", MAX_RECEIPT_BYTES).await?;
    let proven = vinelog_client::check_receipt(&upload.bytes, &id).map_err(|error| match error.kind() {
        ErrorKind::Verification => Problem::new(Kind::BadReceipt, error),
        _ => error.into(),
    })?;
    caller.json(Line { log: &id.to_string(), n: proven.n, time_ns: proven.time_ns, data: &proven.data }.json()).await
}
