//! The put/get store.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::limits::MAX_VALUE_BYTES;
use vinelog_client::{Error, Values};
use vinelog_export::ValueJson;

use super::caller::Caller;
use super::problem::{Kind, Problem};
use super::request::{Binary, InPath, InQuery, Upload, duration};
use super::stream::{self, Framing, Pages};
use super::{Gateway, Reply, Shared};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct KeyPath {
    /// The key, percent-encoded.
    #[param(example = "config/mode")]
    key: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Author {
    /// Only the values that this user put. Any user can put under any key.
    by: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Life {
    /// For how long it is kept, like `90s` or `7d`.
    #[param(example = "1h")]
    ttl: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Put {
    #[schema(value_type = String, format = DateTime)]
    expires: Timestamp,
}

struct Listing {
    gateway: Arc<Gateway>,
    caller: Caller,
    key: String,
    values: Values,
    has_any: bool,
}

/// Get a key's values
///
/// A key that has none is not found. Scope: `--get`.
#[utoipa::path(get, path = "/v1/values/{key}", tag = "values", params(KeyPath, Author), responses(
    (status = OK, description = "One verified value a line", body = ValueJson, content_type = "application/x-ndjson"),
))]
pub(super) async fn get_values(
    State(gateway): Shared,
    caller: Caller,
    InPath(KeyPath { key }): InPath<KeyPath>,
    InQuery(author): InQuery<Author>,
) -> Reply {
    caller.need(caller.rights.may_get(&key), "get this key", "--get KEY")?;
    let values = match gateway.client.get(&key, author.by.as_deref()).await {
        // What a name stands for is for those who may look it up.
        Err(Error::NotFound(_)) if !caller.rights.may_look_up() => return Err(no_value()),
        values => values?,
    };
    let listing = Listing { gateway: gateway.clone(), caller: caller.clone(), key, values, has_any: false };
    stream::respond(gateway, caller, Framing::Lines, listing).await
}

/// Put a value
///
/// The body goes beside the key's other values, signed by the gateway's user. Putting it again renews it. Scope: `--put`.
#[utoipa::path(post, path = "/v1/values/{key}", tag = "values", params(KeyPath, Life),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = CREATED, description = "It is stored", body = Put)),
)]
pub(super) async fn put_value(
    State(gateway): Shared,
    caller: Caller,
    InPath(KeyPath { key }): InPath<KeyPath>,
    InQuery(life): InQuery<Life>,
    body: Body,
) -> Reply<(StatusCode, Json<Put>)> {
    caller.need(caller.rights.may_put(&key), "put under this key", "--put KEY")?;
    let (ttl, upload) = (duration("ttl", &life.ttl)?, Upload::read(&caller, body, "a value", MAX_VALUE_BYTES).await?);
    Ok((StatusCode::CREATED, Json(Put { expires: gateway.client.put(&key, upload.bytes, ttl).await? })))
}

/// Remove a value
///
/// The body is the value, which the gateway's user must have put. Scope: `--put`.
#[utoipa::path(delete, path = "/v1/values/{key}", tag = "values", params(KeyPath),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = NO_CONTENT, description = "It is removed")),
)]
pub(super) async fn remove_value(
    State(gateway): Shared,
    caller: Caller,
    InPath(KeyPath { key }): InPath<KeyPath>,
    body: Body,
) -> Reply<StatusCode> {
    caller.need(caller.rights.may_put(&key), "remove under this key", "--put KEY")?;
    let upload = Upload::read(&caller, body, "a value", MAX_VALUE_BYTES).await?;
    gateway.client.remove(&key, &upload.bytes).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl Pages for Listing {
    async fn next_page(&mut self) -> Reply<Option<Bytes>> {
        let (_turn, mut page) = (self.caller.fetching(&self.gateway).await, Vec::new());
        let Some(values) = self.values.next_page().await? else {
            return if self.has_any { Ok(None) } else { Err(no_value()) };
        };
        for value in &values {
            serde_json::to_writer(&mut page, &ValueJson::new(&self.key, value)).expect("writing to memory cannot fail");
            page.push(b'\n');
        }
        self.has_any = true;
        self.caller.hold(page).await.map(Some)
    }
}

fn no_value() -> Problem {
    Problem::new(Kind::NotFound, "the key has no such value")
}
