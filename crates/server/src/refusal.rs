//! The errors of the store and the registries, as clients are told them.

use borsh::BorshDeserialize;
use tonic::Status;
use vinelog_proto::v1::{Reason, Refusal};
use vinelog_store::StoreError;

pub(crate) fn refuse(error: impl Into<StoreError>) -> Status {
    let error = error.into();
    let (reason, index) = match &error {
        StoreError::Invalid(_) | StoreError::IdUsed => (Reason::Invalid, 0),
        StoreError::Conflict { .. } | StoreError::Trimmed { .. } => (Reason::Conflict, 0),
        StoreError::Deleted => (Reason::NotFound, 0),
        StoreError::Damaged(records) => (Reason::Damaged, records.start),
        StoreError::Severed(size) => (Reason::Damaged, *size),
        StoreError::Full => (Reason::Full, 0),
        StoreError::Index(_) | StoreError::Io(_) => {
            tracing::error!("{error}");
            (Reason::Failed, 0)
        }
    };
    Refusal { reason: reason.into(), index, retry_ms: None }.status(error.to_string())
}

pub(crate) fn later(message: impl Into<String>) -> Status {
    Reason::TryLater.status(message)
}

pub(crate) fn reason(status: &Status) -> Reason {
    Refusal::of(status).reason()
}

pub(crate) fn invalid(error: impl ToString) -> Status {
    Reason::Invalid.status(error.to_string())
}

pub(crate) fn registry_refusal(refusal: vinelog_registry::Refusal) -> Status {
    use vinelog_registry::Refusal::{Invalid, NotAllowed, NotFound, Overtaken, Taken, Unknown};
    match refusal {
        Invalid(message) => Reason::Invalid.status(message),
        NotAllowed(message) => Reason::NotAllowed.status(message),
        NotFound(message) => Reason::NotFound.status(message),
        Taken(name) => Reason::NameTaken.status(name),
        Overtaken(message) => Reason::Conflict.status(message),
        Unknown(cause) => Reason::TryLater.status(format!("the server could not find out: {cause}")),
    }
}

pub(crate) fn decode<T: BorshDeserialize>(bytes: &[u8]) -> Result<T, Status> {
    T::try_from_slice(bytes).map_err(|_| invalid("the request is malformed, or from a later release"))
}
