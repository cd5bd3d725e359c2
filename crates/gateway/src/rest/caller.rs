//! Who makes a request, what their token allows, and how much of the gateway it may hold.

use std::collections::HashMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa::ToSchema;
use vinelog_client::{Client, Error, Home, Log, LogId};

use super::problem::{Kind, Problem};
use super::{Gateway, Reply, Shared};
use crate::files::load;
use crate::tokens::{Rights, Scopes, Token, Tokens};

/// For the bodies that a token is sending, and the answers that it has yet to take.
const MEMORY_BYTES: usize = 64 << 20;
const MEMORY_PATIENCE: Duration = Duration::from_secs(2);
pub(super) const MAX_STREAMS: usize = 1000;
/// Its part of the gateway's fetches and scans.
const MAX_FETCHES: usize = 4;
const MAX_SCANS: usize = 2;

/// The tokens that have been used, by their files.
pub(super) struct Callers {
    tokens: Tokens,
    known: Mutex<HashMap<PathBuf, Caller>>,
}

#[derive(Clone)]
pub(super) struct Caller(Arc<Bearer>);

pub(super) struct Bearer {
    pub(super) name: String,
    pub(super) rights: Rights,
    expires: Option<Timestamp>,
    /// The token of the console's link has none.
    file: Option<PathBuf>,
    memory: Arc<Semaphore>,
    pub(super) streams: Arc<Semaphore>,
    fetches: Semaphore,
    scans: Semaphore,
}

/// Bytes that count against a token until they are dropped.
struct Held {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

/// A token, and whom it acts for.
#[derive(Serialize, ToSchema)]
pub(super) struct TokenInfo {
    name: String,
    /// The user whose keys the gateway holds, unless no server answers.
    user: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires: Option<Timestamp>,
    /// As in `vinelog token list --json`.
    #[schema(value_type = Object)]
    scopes: Scopes,
}

impl Callers {
    pub(super) fn new(home: &Home, link: Option<&str>) -> Self {
        let (tokens, scopes) = (Tokens::of(home), Scopes { console: true, ..Scopes::default() });
        let token = Token { name: "console link".to_owned(), created: Timestamp::now(), expires: None, scopes };
        let known = link.map(|secret| (tokens.path_of(secret), Caller::new(token, None)));
        Self { known: Mutex::new(known.into_iter().collect()), tokens }
    }

    pub(super) fn admit(&self, headers: &HeaderMap) -> Reply<Caller> {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let hint = "hint: make one with `vinelog token create`, and send `Authorization: Bearer TOKEN`";
            return Err(Problem::new(Kind::NoToken, format!("the request has no token\n{hint}")));
        };
        let (file, mut known) = (self.tokens.path_of(secret.trim()), self.known.lock());
        let caller = match known.get(&file) {
            Some(caller) => caller.clone(),
            None => {
                let caller = Caller::new(load(&file)?.ok_or_else(unknown_token)?, Some(file.clone()));
                known.entry(file.clone()).or_insert(caller).clone()
            }
        };
        drop(known);
        caller.check().inspect_err(|_| drop(self.known.lock().remove(&file))).map(|()| caller)
    }
}

impl Caller {
    fn new(Token { name, expires, scopes, .. }: Token, file: Option<PathBuf>) -> Self {
        let [memory, streams] = [MEMORY_BYTES, MAX_STREAMS].map(|permits| Arc::new(Semaphore::new(permits)));
        let [fetches, scans] = [MAX_FETCHES, MAX_SCANS].map(Semaphore::new);
        Self(Arc::new(Bearer { name, rights: Rights::new(scopes), expires, file, memory, streams, fetches, scans }))
    }

    /// Fails once the token is revoked or has expired.
    pub(super) fn check(&self) -> Reply<()> {
        match self.expires.filter(|expires| *expires <= Timestamp::now()) {
            Some(expires) => Err(Problem::new(Kind::NoToken, format!("the token expired at {expires:.0}"))),
            None if self.file.as_ref().is_some_and(|file| !file.exists()) => Err(unknown_token()),
            None => Ok(()),
        }
    }

    pub(super) fn need(&self, is_allowed: bool, what: &str, flag: &str) -> Reply<()> {
        if is_allowed { Ok(()) } else { Err(self.refusal(what, flag)) }
    }

    pub(super) fn refusal(&self, what: &str, flag: &str) -> Problem {
        let hint = format!("hint: `vinelog token create NAME {flag}` makes one that may");
        Problem::new(Kind::NotAllowed, format!("the token {:?} may not {what}\n{hint}", self.name))
    }

    /// A log that the token may read. Of any other, it does not learn whether there is one by that id.
    pub(super) async fn readable(&self, client: &Client, name_or_id: &str) -> Reply<Log> {
        let (is_id, refusal) = (name_or_id.parse::<LogId>().is_ok(), |flags| self.refusal("read this log", flags));
        if !is_id && !self.rights.may_read_name(&client.parse_name(name_or_id)?) {
            return Err(refusal("--read PATTERN"));
        }
        match client.log(name_or_id).await {
            Ok(log) if self.rights.may_read(&log)? => Ok(log),
            Ok(_) if !is_id => Err(refusal("--read PATTERN --owner NAME")),
            Ok(_) => Err(refusal("--read PATTERN")),
            Err(Error::NotFound(_) | Error::NotAllowed(_)) if is_id && !self.rights.scopes.console => {
                Err(refusal("--read PATTERN"))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A turn at fetching one page. What is fetched is [held](Self::hold) before the turn is dropped.
    pub(super) async fn fetching<'a>(&'a self, gateway: &'a Gateway) -> impl Sized + 'a {
        (self.fetches.acquire().await, gateway.fetches.acquire().await)
    }

    /// The same for work that grows with a log or a registry.
    pub(super) async fn scanning<'a>(&'a self, gateway: &'a Gateway) -> impl Sized + 'a {
        (self.scans.acquire().await, gateway.scans.acquire().await)
    }

    /// Room for `bytes`, if the token has it now.
    pub(super) fn try_reserve(&self, bytes: usize) -> Reply<OwnedSemaphorePermit> {
        self.memory.clone().try_acquire_many_owned(bytes.min(MEMORY_BYTES) as u32).map_err(|_| too_much())
    }

    /// Counts an answer against the token until the client has taken it.
    pub(super) async fn hold(&self, mut bytes: Vec<u8>) -> Reply<Bytes> {
        bytes.shrink_to_fit();
        let room = self.memory.clone().acquire_many_owned(bytes.len().min(MEMORY_BYTES) as u32);
        let room = tokio::time::timeout(MEMORY_PATIENCE, room).await.ok().and_then(Result::ok).ok_or_else(too_much)?;
        Ok(Bytes::from_owner(Held { bytes, _room: room }))
    }

    /// Such an answer, of a media type.
    pub(super) async fn reply(&self, media_type: &'static str, bytes: Vec<u8>) -> Reply {
        Ok(([(CONTENT_TYPE, media_type)], self.hold(bytes).await?).into_response())
    }

    /// The same, in JSON.
    pub(super) async fn json(&self, value: impl Serialize) -> Reply {
        let bytes = serde_json::to_vec(&value).expect("the answers have only text keys");
        self.reply("application/json", bytes).await
    }
}

impl Deref for Caller {
    type Target = Bearer;

    fn deref(&self) -> &Bearer {
        &self.0
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        parts.extensions.remove().ok_or_else(unknown_token)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Describe this token
#[utoipa::path(get, path = "/v1/token", tag = "gateway", responses((status = OK, description = "The token", body = TokenInfo)))]
pub(super) async fn describe_token(State(gateway): Shared, caller: Caller) -> Json<TokenInfo> {
    let (user, scopes) = (gateway.client.whoami().await.ok().map(|user| user.name), caller.rights.scopes.clone());
    Json(TokenInfo { name: caller.name.clone(), user, expires: caller.expires, scopes })
}

fn unknown_token() -> Problem {
    Problem::new(
        Kind::NoToken,
        "the token is unknown or revoked\nhint: `vinelog token list` shows those of the gateway's home",
    )
}

fn too_much() -> Problem {
    let mib = MEMORY_BYTES >> 20;
    Problem::new(
        Kind::OverShare,
        format!(
            "a token may have {mib} MiB of bodies and answers under way, and this one has no room left\nhint: finish some"
        ),
    )
}
