//! The verifications that have failed since the gateway started, whoever's request met them.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::Notice;

use super::caller::Caller;
use super::problem::{Kind, Problem};
use super::{Reply, Shared};

const MAX_KEPT: usize = 20;

/// Keeps the newest failures, for the console to show.
#[derive(Clone, Default)]
pub struct Alarms {
    kept: Arc<Mutex<VecDeque<Alarm>>>,
    counter: Counter,
}

/// A verification that failed.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Alarm {
    /// When it last did.
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    detail: String,
}

impl Alarms {
    /// Notes a replica that lied, although another served the request.
    pub fn hear(&self, notice: &Notice) {
        if matches!(notice, Notice::BadReplica { .. }) {
            self.raise(notice.to_string());
        }
    }

    pub(super) fn see(&self, problem: &Problem) {
        if problem.kind == Kind::Verification && self.raise(problem.detail.clone()) {
            tracing::error!(cause = problem.detail, "verification failed");
        }
    }

    pub(super) fn counter(&self) -> Counter {
        self.counter.clone()
    }

    /// Returns whether it is a new one.
    fn raise(&self, detail: String) -> bool {
        let mut kept = self.kept.lock();
        let is_new = kept.iter().position(|alarm| alarm.detail == detail).and_then(|at| kept.remove(at)).is_none();
        kept.push_front(Alarm { time: Timestamp::now(), detail });
        kept.truncate(MAX_KEPT);
        self.counter.inc();
        is_new
    }
}

/// List failed verifications
///
/// The newest 20 since the gateway started. Scope: `--console`.
#[utoipa::path(get, path = "/v1/alarms", tag = "gateway", responses((status = OK, description = "The newest first", body = Vec<Alarm>)))]
pub(super) async fn list_alarms(State(gateway): Shared, caller: Caller) -> Reply<Json<Vec<Alarm>>> {
    caller.need(caller.rights.scopes.console, "see alarms", "--console")?;
    Ok(Json(gateway.alarms.kept.lock().iter().cloned().collect()))
}
