//! Reading the parts of a request. Whatever is wrong with one is a problem.

use std::error::Error;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use utoipa::{IntoParams, ToSchema};

use super::Reply;
use super::caller::Caller;
use super::problem::{Kind, Problem};

/// A body has this long, and more for each byte that has come.
const BODY_TIMEOUT: Duration = Duration::from_secs(15);
const TIME_FOR_A_BYTE: Duration = Duration::from_micros(250);
const MAX_KEY_BYTES: usize = 255;

/// The parameters in a path.
pub(super) struct InPath<T>(pub(super) T);

/// Those in a query.
pub(super) struct InQuery<T>(pub(super) T);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct LogPath {
    /// The log's id, or its name, percent-encoded.
    #[param(example = "room/temp")]
    pub(super) log: String,
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Binary(#[expect(dead_code, reason = "it only describes bodies")] Vec<u8>);

/// A body, which counts against its token until it is dropped.
pub(super) struct Upload {
    pub(super) bytes: Vec<u8>,
    room: OwnedSemaphorePermit,
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let found = Path::from_request_parts(parts, state).await;
        found.map(|Path(value)| Self(value)).map_err(|refusal| Problem::bad_input(refusal.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for InQuery<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        // As in a form, a parameter without a value is not given.
        let pairs = || parts.uri.query().unwrap_or_default().split('&');
        let is_given = |pair: &&str| pair.split_once('=').is_none_or(|(_, value)| !value.is_empty());
        let uri = match pairs().all(|pair| is_given(&pair)) {
            true => parts.uri.clone(),
            false => format!("/?{}", pairs().filter(is_given).collect::<Vec<_>>().join("&"))
                .parse()
                .map_err(Problem::bad_input)?,
        };
        let bad = |refusal: QueryRejection| {
            Problem::bad_input(format!(
                "the query is wrong: {}",
                refusal.source().map(ToString::to_string).unwrap_or_default()
            ))
        };
        Query::try_from_uri(&uri).map(|Query(value)| Self(value)).map_err(bad)
    }
}

impl Upload {
    /// Reads a body that may be as long as `what`.
    pub(super) async fn read(caller: &Caller, mut body: Body, what: &str, limit_bytes: usize) -> Reply<Self> {
        let too_large = || Problem::new(Kind::TooLarge, format!("{what} has up to {limit_bytes} bytes"));
        if body.size_hint().lower() > limit_bytes as u64 {
            return Err(too_large());
        }
        let (mut upload, started) = (Self { bytes: Vec::new(), room: caller.try_reserve(0)? }, Instant::now());
        while !body.is_end_stream() {
            let deadline = started + BODY_TIMEOUT + TIME_FOR_A_BYTE * upload.bytes.len() as u32;
            let too_slow = |_| Problem::new(Kind::TooSlow, "a body has 15 s, and 1 s more for each 4 kB");
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? else { break };
            let frame =
                frame.map_err(|error| Problem::bad_input(format!("the body is malformed or cut short: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            if upload.bytes.len() + data.len() > limit_bytes {
                return Err(too_large());
            }
            upload.room.merge(caller.try_reserve(data.len())?);
            upload.bytes.extend_from_slice(data);
        }
        // The token may have been revoked while a slow body came.
        if started.elapsed() > Duration::from_millis(1) { caller.check().map(|()| upload) } else { Ok(upload) }
    }
}

/// Reads the time that a parameter gives.
pub(super) fn time(name: &str, text: Option<&str>) -> Reply<Option<Timestamp>> {
    let bad = |_| {
        Problem::bad_input(format!(
            "the parameter {name} is not in RFC 3339\nhint: give one like 2024-01-31T14:30:00Z, with + as %2B"
        ))
    };
    text.map(|text| text.parse().map_err(bad)).transpose()
}

/// The same for a duration.
pub(super) fn duration(name: &str, text: &str) -> Reply<Duration> {
    // `5M` would be five months.
    let duration = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    duration.ok_or_else(|| Problem::bad_input(format!("{name} is no duration\nhint: give one like 90s, 12h or 7d")))
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Reply<Option<&[u8]>> {
    match headers.get("idempotency-key").map(|value| value.as_bytes()) {
        Some(key) if !(1..=MAX_KEY_BYTES).contains(&key.len()) => {
            Err(Problem::bad_input("an Idempotency-Key has from 1 to 255 bytes"))
        }
        key => Ok(key),
    }
}
