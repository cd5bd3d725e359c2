//! Sending mail as the gateway's user, and their inbox.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::limits::MAX_BODY_BYTES;
use vinelog_client::{Error, MessageId};
use vinelog_export::MessageJson;

use super::caller::Caller;
use super::problem::{Kind, Problem};
use super::request::{Binary, InPath, InQuery, Upload, idempotency_key};
use super::{Reply, Shared};

const DEFAULT_LIMIT: usize = 50;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// How many of the oldest to pass over.
    skip: Option<usize>,
    /// The most to return. The default is 50, and there are fewer once they make 4 MiB.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct MessagePath {
    /// The message's id.
    #[param(value_type = String, pattern = "^[0-9a-f]{32}$")]
    id: MessageId,
}

#[derive(Serialize, ToSchema)]
struct Inbox<'a> {
    /// How many wait.
    total: u64,
    messages: Vec<MessageJson<'a>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Sent {
    id: String,
}

/// Send a message
///
/// It reaches each inbox once, or comes back. Scope: `--send`.
#[utoipa::path(post, path = "/v1/mail", tag = "mail",
    params(
        ("to" = Vec<String>, Query, min_items = 1, example = json!(["admin"]), description = "A user or group; repeat it for more"),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, min_length = 1, max_length = 255,
            description = "For a week, the same message with the same key adds nothing"),
    ),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = CREATED, description = "The servers have accepted it", body = Sent)),
)]
pub(super) async fn send_mail(
    State(gateway): Shared,
    caller: Caller,
    InQuery(query): InQuery<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<Sent>)> {
    let (client, (keys, to)): (_, (Vec<String>, Vec<String>)) = (&gateway.client, query.into_iter().unzip());
    if to.is_empty() || keys.iter().any(|key| key != "to") {
        return Err(Problem::bad_input("the query names the recipients and nothing else, like ?to=alice&to=ops"));
    }
    for name in &to {
        caller.need(caller.rights.may_send(&client.parse_name(name)?), &format!("send to {name}"), "--send PATTERN")?;
    }
    let random = vinelog_core::random::<16>();
    let token = crate::digest(&[caller.name.as_bytes(), idempotency_key(&headers)?.unwrap_or(&random)]);
    let upload = Upload::read(&caller, body, "a message", MAX_BODY_BYTES).await?;
    match client.send_mail_once(&token, &to, upload.bytes).await {
        Err(Error::Unknown(_)) => {
            let hint = "hint: with an Idempotency-Key, sending again is safe";
            Err(Problem::new(Kind::Unknown, format!("a server was lost while it took the message\n{hint}")))
        }
        id => Ok((StatusCode::CREATED, Json(Sent { id: id?.to_string() }))),
    }
}

/// Read the inbox
///
/// Messages stay until they are deleted. Scope: `--inbox`.
#[utoipa::path(get, path = "/v1/mail", tag = "mail", params(Paging), responses(
    (status = OK, description = "The oldest first", body = Inbox),
))]
pub(super) async fn list_mail(State(gateway): Shared, caller: Caller, InQuery(paging): InQuery<Paging>) -> Reply {
    need_inbox(&caller)?;
    let (_turn, total) = (caller.scanning(&gateway).await, gateway.client.poll_mail().await?);
    let (limit, mut mailbox) =
        (paging.limit.unwrap_or(DEFAULT_LIMIT), gateway.client.mailbox().skip(paging.skip.unwrap_or(0)));
    let page = if limit == 0 { None } else { in_time(mailbox.next_page()).await? }.unwrap_or_default();
    drop(mailbox);
    let messages = page.iter().take(limit).map(MessageJson::from).collect();
    caller.json(Inbox { total, messages }).await
}

/// Delete a message
///
/// Scope: `--inbox`.
#[utoipa::path(delete, path = "/v1/mail/{id}", tag = "mail", params(MessagePath), responses(
    (status = NO_CONTENT, description = "It is never shown again"),
))]
pub(super) async fn delete_mail(
    State(gateway): Shared,
    caller: Caller,
    InPath(path): InPath<MessagePath>,
) -> Reply<StatusCode> {
    need_inbox(&caller)?;
    in_time(gateway.client.delete_mail(path.id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn need_inbox(caller: &Caller) -> Reply<()> {
    caller.need(caller.rights.may_use_inbox(), "use the inbox", "--inbox")
}

/// The readers of a home's mail take turns, and one may be stuck.
async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Reply<T> {
    let busy =
        |_| Problem::new(Kind::TryLater, "the inbox is slow, or another program of the gateway's home is fetching it");
    Ok(tokio::time::timeout(PATIENCE, work).await.map_err(busy)??)
}
