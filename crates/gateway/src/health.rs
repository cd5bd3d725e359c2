//! Whether a process is doing its job, for `/readyz` and its own log.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use vinelog_http::Metrics;

/// What is wrong, if anything. It is `None` until the start is over.
#[derive(Clone)]
pub(crate) struct Health(Arc<Mutex<Option<Vec<Fault>>>>);

/// What cannot be used, and why.
type Fault = (String, String);

impl Health {
    /// Serves it with `metrics`, if there is a listener, until the process ends.
    pub(crate) fn monitored(listener: Option<TcpListener>, metrics: Metrics) -> Self {
        let health = Self(Arc::default());
        let shown = health.clone();
        // A cause may name a log, and anyone may ask here.
        let probe = move || {
            std::future::ready(match shown.0.lock().as_deref() {
                None => Err("starting".to_owned()),
                Some([(part, _), ..]) => Err(format!("cannot use {part}")),
                Some([]) => Ok(()),
            })
        };
        if let Some(listener) = listener {
            tokio::spawn(vinelog_http::monitor(listener, metrics, probe));
        }
        health
    }

    pub(crate) fn start(&self) {
        self.0.lock().get_or_insert_default();
    }

    /// Notes why `part` cannot be used, or that it can, and logs each change.
    pub(crate) fn set(&self, part: &str, fault: Option<String>) {
        let Some(faults) = &mut *self.0.lock() else { return };
        let before = faults.extract_if(.., |(known, _)| known == part).next().map(|(_, cause)| cause);
        match &fault {
            Some(cause) if before != fault => tracing::warn!(cause, "cannot use {part}; trying again"),
            None if before.is_some() => tracing::info!("using {part} again"),
            _ => {}
        }
        faults.extend(fault.map(|cause| (part.to_owned(), cause)));
    }
}
