//! The store's errors, as clients are told them.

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
    Refusal { reason: reason.into(), index, ..Refusal::default() }.status(error.to_string())
}

pub(crate) fn invalid(error: impl ToString) -> Status {
    Reason::Invalid.status(error.to_string())
}
