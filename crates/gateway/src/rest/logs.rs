//! Listing, making, describing and auditing logs.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::{Error, NewLog, Retention};
use vinelog_export::{AuditJson, LogJson, LogSummaryJson};

use super::caller::Caller;
use super::request::{InPath, InQuery, LogPath, duration};
use super::{Reply, Shared};

const DEFAULT_LIMIT: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
    /// A name in which `*` stands for any text. The default is `*`.
    pattern: Option<String>,
    /// Whose logs to list. The default is the token's `--owner`, or else the gateway's own user.
    owner: Option<String>,
    /// How many to pass over.
    skip: Option<usize>,
    /// The most to return. The default is 1000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Logs {
    /// How many match.
    total: usize,
    logs: Vec<LogSummaryJson>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Making {
    /// For how long to keep each record, like `30d`. The default is for ever.
    #[param(example = "30d")]
    keep: Option<String>,
}

/// List logs
///
/// Those that match and that the token may read, by name.
#[utoipa::path(get, path = "/v1/logs", tag = "logs", params(Search), responses((status = OK, description = "The logs", body = Logs)))]
pub(super) async fn list_logs(State(gateway): Shared, caller: Caller, InQuery(search): InQuery<Search>) -> Reply {
    let scopes = &caller.rights.scopes;
    caller.need(scopes.console || !scopes.read.is_empty(), "list logs", "--read PATTERN")?;
    let own_choice = scopes.owner.as_ref().map(|(name, _)| name.as_str());
    if search.owner.is_some() {
        // A listing tells whether there is such a user.
        caller.need(caller.rights.may_look_up(), "choose an owner", "--lookup")?;
    }
    let (_turn, mut logs) = (caller.scanning(&gateway).await, Vec::new());
    let (pattern, owner) = (search.pattern.as_deref().unwrap_or("*"), search.owner.as_deref().or(own_choice));
    for log in gateway.client.list(pattern, owner).await? {
        logs.extend(caller.rights.may_read(&log)?.then_some(log));
    }
    let page = logs.iter().skip(search.skip.unwrap_or(0)).take(search.limit.unwrap_or(DEFAULT_LIMIT));
    caller.json(Logs { total: logs.len(), logs: page.map(LogSummaryJson::from).collect() }).await
}

/// Describe a log
///
/// Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}", tag = "logs", params(LogPath), responses((status = OK, description = "The log", body = LogJson)))]
pub(super) async fn describe_log(State(gateway): Shared, caller: Caller, InPath(path): InPath<LogPath>) -> Reply {
    caller.json(LogJson::of(&caller.readable(&gateway.client, &path.log).await?).await?).await
}

/// Make a private log
///
/// It is safe to repeat. Scope: `--create`.
#[utoipa::path(put, path = "/v1/logs/{log}", tag = "logs", params(LogPath, Making), responses(
    (status = CREATED, description = "It was made", body = LogSummaryJson),
    (status = OK, description = "The gateway has such a log already", body = LogSummaryJson),
))]
pub(super) async fn create_log(
    State(gateway): Shared,
    caller: Caller,
    InPath(LogPath { log: name }): InPath<LogPath>,
    InQuery(making): InQuery<Making>,
) -> Reply<(StatusCode, Json<LogSummaryJson>)> {
    let client = &gateway.client;
    caller.need(caller.rights.may_create(&client.parse_name(&name)?), "make this log", "--create PATTERN")?;
    let keep = making.keep.map(|text| duration("keep", &text)).transpose()?;
    // A part of a second counts as a whole one, so that nothing is trimmed early.
    let seconds = keep.map(|keep| keep.as_secs().saturating_add((keep.subsec_nanos() > 0).into()));
    let keep = seconds.map_or(Retention::All, Retention::Seconds);
    match client.create(&name, NewLog::default().keep(keep)).await {
        Err(taken @ Error::NameTaken(_)) => match client.log(&name).await {
            Ok(log) if log.is_writable()? && !log.metadata().public && log.metadata().keep == keep => {
                Ok((StatusCode::OK, Json((&log).into())))
            }
            _ => Err(taken.into()),
        },
        log => Ok((StatusCode::CREATED, Json((&log?).into()))),
    }
}

/// Verify a whole log
///
/// A problem names the first bad record. Scope: `--read`.
#[utoipa::path(get, path = "/v1/logs/{log}/audit", tag = "logs", params(LogPath), responses(
    (status = OK, description = "All records are sound", body = AuditJson),
))]
pub(super) async fn audit_log(State(gateway): Shared, caller: Caller, InPath(path): InPath<LogPath>) -> Reply {
    let log = caller.readable(&gateway.client, &path.log).await?;
    let _turn = caller.scanning(&gateway).await;
    caller.json(AuditJson::new(&log, log.verify(|_, _| ()).await?)).await
}
