//! Clients that hold their owner's keys and work for others: the REST gateway with its console, the MQTT bridge, and
//! aggregation. They know nothing of servers but what the client tells.

pub mod aggregate;
pub mod bridge;
mod field;
mod files;
mod health;
pub mod rest;
pub mod tokens;
mod writers;

use tokio::net::TcpListener;
use vinelog_client::Client;

/// What each of the three runs with.
pub struct Run<Ready, Stop> {
    /// The owner's client.
    pub client: Client,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub monitor: Option<TcpListener>,
    /// Is called once it works.
    pub ready: Ready,
    /// It ends cleanly once this completes.
    pub stop: Stop,
}

/// 32 hex digits that stand for these parts.
fn digest(parts: &[&[u8]]) -> String {
    hex::encode(&vinelog_core::sha256(&vinelog_core::encode(&parts))[..16])
}
