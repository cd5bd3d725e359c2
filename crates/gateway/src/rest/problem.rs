//! Errors, as RFC 9457 problems.

use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::{Error, ErrorKind};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

/// An error, as in RFC 9457.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(super) struct Problem {
    /// `urn:vinelog:problem:` and a word that never changes.
    r#type: String,
    pub(super) title: &'static str,
    status: u16,
    /// The cause.
    pub(super) detail: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip)]
    pub(super) kind: Kind,
    #[serde(skip)]
    retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    BadInput,
    NoToken,
    NotAllowed,
    NotFound,
    BadMethod,
    TooSlow,
    NameTaken,
    Trimmed,
    TooLarge,
    KeyReused,
    BadReceipt,
    OverShare,
    Failed,
    Verification,
    TryLater,
    Unknown,
}

impl Problem {
    /// A hint is on a line of its own, as in the client's errors.
    pub(super) fn new(kind: Kind, message: impl ToString) -> Self {
        let (status, word, title) = match kind {
            Kind::BadInput => (400, "bad-input", "Bad input"),
            Kind::NoToken => (401, "no-token", "A valid token is needed"),
            Kind::NotAllowed => (403, "not-allowed", "Not allowed"),
            Kind::NotFound => (404, "not-found", "Not found"),
            Kind::BadMethod => (405, "bad-method", "Method not allowed"),
            Kind::TooSlow => (408, "too-slow", "The body came too slowly"),
            Kind::NameTaken => (409, "name-taken", "The name is taken"),
            Kind::Trimmed => (410, "trimmed", "Trimmed"),
            Kind::TooLarge => (413, "too-large", "The body is too large"),
            Kind::KeyReused => (422, "key-reused", "The idempotency key was used for another request"),
            Kind::BadReceipt => (422, "bad-receipt", "The receipt proves nothing"),
            Kind::OverShare => (429, "over-share", "Over your share"),
            Kind::Failed => (500, "failed", "The gateway failed"),
            Kind::Verification => (502, "verification", "Verification failed"),
            Kind::TryLater => (503, "try-later", "Nothing was done; try later"),
            Kind::Unknown => (504, "unknown-outcome", "The outcome is unknown"),
        };
        let message = message.to_string();
        let (detail, hint) =
            message.split_once("\nhint: ").map_or((&*message, None), |(cause, hint)| (cause, Some(hint)));
        let (detail, hint, r#type) =
            (detail.to_owned(), hint.map(str::to_owned), format!("urn:vinelog:problem:{word}"));
        Self { r#type, title, status, detail, hint, kind, retry_after: None }
    }

    pub(super) fn bad_input(message: impl ToString) -> Self {
        Self::new(Kind::BadInput, message)
    }

    pub(super) fn json(&self) -> String {
        serde_json::to_string(self).expect("a problem has only text and numbers")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let kind = match (&error, error.kind()) {
            (Error::OverShare { retry_after, .. }, _) => {
                return Self { retry_after: *retry_after, ..Self::new(Kind::OverShare, &error) };
            }
            (Error::File { .. }, _) => {
                tracing::error!(cause = error.to_string(), "a file of the home cannot be used");
                return Self::new(Kind::Failed, "a file of the gateway cannot be used\nhint: its log says which");
            }
            (Error::Trimmed { .. }, _) => Kind::Trimmed,
            (Error::NameTaken(_), _) => Kind::NameTaken,
            (_, ErrorKind::BadInput) => Kind::BadInput,
            (_, ErrorKind::Verification) => Kind::Verification,
            (_, ErrorKind::NotFound) => Kind::NotFound,
            (_, ErrorKind::NotAllowed) => Kind::NotAllowed,
            (_, ErrorKind::TryLater) => Kind::TryLater,
            (_, ErrorKind::Journaled | ErrorKind::Unknown) => Kind::Unknown,
            (_, ErrorKind::Other) => Kind::Failed,
        };
        Self::new(kind, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("each kind has a valid status");
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], self.json() + "\n").into_response();
        match self.kind {
            Kind::NoToken => drop(response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Kind::OverShare | Kind::TryLater => {
                let seconds = self.retry_after.unwrap_or_default().as_secs().saturating_add(1);
                response.headers_mut().insert(RETRY_AFTER, seconds.into());
            }
            _ => {}
        }
        response.extensions_mut().insert(self);
        response
    }
}
