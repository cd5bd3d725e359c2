//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const MAX_CONNECTIONS: usize = 32;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics of one process. Their names get `vinelog_` before them, and those of counters `_total` after.
pub struct Metrics(Registry);

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("vinelog");
        registry.register("build", "The release", Info::new(vec![("version", env!("CARGO_PKG_VERSION"))]));
        Self(registry)
    }
}

impl Metrics {
    /// Adds a metric that starts empty, and returns it.
    pub fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.adopt(name, help, M::default())
    }

    /// Adds a metric, and returns it.
    pub fn adopt<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }
}

/// For times in seconds, from 0.25 ms to 8 s.
pub fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 16))
}

/// Serves for ever. `probe` brings the gauges up to date, and says why the process is not ready, if it is not.
pub async fn monitor<F: Future<Output = Result<(), String>> + Send + 'static>(
    listener: TcpListener,
    mut metrics: Metrics,
    probe: impl Fn() -> F + Send + Sync + 'static,
) {
    let ready: Gauge = metrics.add("ready", "1 while /readyz succeeds");
    let (probe, metrics) = (Arc::new(probe), Arc::new(metrics));
    let readyz = {
        let probe = probe.clone();
        async move || probe().await.map(|()| "ready\n").map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"))
    };
    let scrape = async move || {
        ready.set(probe().await.is_ok().into());
        let mut text = String::new();
        encode(&mut text, &metrics.0).expect("writing to memory cannot fail");
        ([(CONTENT_TYPE, OPEN_METRICS)], text)
    };
    let router =
        Router::new().route("/metrics", get(scrape)).route("/healthz", get("alive\n")).route("/readyz", get(readyz));
    crate::serve(listener, None, router, MAX_CONNECTIONS, std::future::pending()).await;
}
