//! Keeping one client from taking what others need: of the disk, of the server's time, and of its memory.
//!
//! The rules are in `vinelog-fair`.

mod account;
mod disk;
mod meter;
mod outflow;
mod stock;
mod turns;
mod usage;

use std::time::Duration;

use tonic::Status;
use vinelog_proto::v1::{Reason, Refusal};

pub(crate) use account::{Account, Bounds, Portion, Use};
pub(crate) use disk::Shares;
pub(crate) use meter::metered;
pub(crate) use outflow::Outflow;
pub(crate) use turns::{AllTurns, ClientExecutor, on_behalf};

/// The refusal of a client who has had its share.
pub(crate) fn over_share(message: impl Into<String>, retry: Option<Duration>) -> Status {
    let retry_ms = retry.map(|retry| retry.as_millis() as u64);
    Refusal { reason: Reason::OverShare.into(), index: 0, retry_ms }.status(message)
}
