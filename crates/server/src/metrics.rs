//! What a server tells its monitoring. No metric names a user or a log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use tokio::net::TcpListener;
use vinelog_http::{Metrics, latency_histogram};
use vinelog_proto::v1::Report;

use crate::node::Node;

/// What is counted as it happens.
pub(crate) struct Meters {
    pub(crate) is_started: AtomicBool,
    pub(crate) connections: Gauge,
    pub(crate) requests: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) appended_bytes: Counter,
    pub(crate) refused_batches: Counter,
    pub(crate) append_seconds: Histogram,
}

/// What is looked up for each probe.
struct Sample {
    report: Report,
    records: u64,
    servers: u64,
    servers_up: u64,
    held_bytes: u64,
    free_bytes: u64,
}

type Reading = (&'static str, &'static str, fn(&Sample) -> u64);

const READINGS: [Reading; 11] = [
    ("logs", "Logs with records here", |now| now.report.logs),
    ("records", "Records that those logs have had", |now| now.records),
    ("logs_behind", "Logs that are behind another replica, or damaged", |now| now.report.logs_behind),
    ("records_behind", "Records that such logs lack", |now| now.report.records_behind),
    ("values", "Values that are kept", |now| now.report.values),
    ("messages", "Messages in inboxes and the queue", |now| now.report.messages),
    ("relayed_followers", "Followers of logs that are elsewhere", |now| now.report.followers),
    ("servers", "Servers of the network", |now| now.servers),
    ("servers_up", "Servers that this one hears from, and itself", |now| now.servers_up),
    ("held_bytes", "What logs and mail take", |now| now.held_bytes),
    ("free_bytes", "What logs and mail can still take", |now| now.free_bytes),
];

impl Default for Meters {
    fn default() -> Self {
        Self {
            is_started: AtomicBool::new(false),
            connections: Gauge::default(),
            requests: Family::default(),
            appended_bytes: Counter::default(),
            refused_batches: Counter::default(),
            append_seconds: latency_histogram(),
        }
    }
}

impl Node {
    pub(crate) async fn monitor(self: Arc<Self>, listener: TcpListener) {
        let (mut metrics, meters) = (Metrics::default(), &self.meters);
        metrics.adopt("connections", "Open connections", meters.connections.clone());
        metrics.adopt("requests", "Requests and streams that were begun", meters.requests.clone());
        metrics.adopt("appended_bytes", "What writers appended through this server", meters.appended_bytes.clone());
        metrics.adopt("refused_batches", "Batches that found no room or share", meters.refused_batches.clone());
        metrics.adopt("append_seconds", "From a batch's arrival to its acknowledgement", meters.append_seconds.clone());
        let gauges = READINGS.map(|(name, help, read)| (metrics.add::<Gauge>(name, help), read));
        let probe = move || {
            let (node, gauges) = (self.clone(), gauges.clone());
            async move {
                if !node.meters.is_started.load(Ordering::Relaxed) {
                    return Err("starting".to_owned());
                }
                let sample = node.sample().await;
                gauges.iter().for_each(|(gauge, read)| _ = gauge.set(read(&sample).try_into().unwrap_or(i64::MAX)));
                node.check_ready().await
            }
        };
        vinelog_http::monitor(listener, metrics, probe).await;
    }

    async fn sample(self: &Arc<Self>) -> Sample {
        let roster = self.roster();
        Sample {
            report: self.describe().await,
            records: self.store.logs().iter().map(|log| log.size()).sum(),
            servers: roster.servers.len() as u64,
            servers_up: roster.servers.iter().filter(|server| self.is_up(&server.key)).count() as u64,
            held_bytes: self.shares.total_bytes(),
            free_bytes: self.measure_free(),
        }
    }

    async fn check_ready(&self) -> Result<(), String> {
        let network = self.network;
        let reading = self.registries(move |view| view.position(network)).await;
        if reading.stale.is_some() || reading.value.is_err() {
            return Err("cut off: no majority of the network's servers answers".to_owned());
        }
        let stores = self.roster().stores(&self.key);
        if stores && self.is_disk_full() { Err("the disk is full".to_owned()) } else { Ok(()) }
    }
}
