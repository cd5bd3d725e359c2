//! Clients that hold their owner's keys and work for others: the REST gateway with its console, the MQTT bridge, and
//! aggregation. They know nothing of servers but what the client tells.

pub mod aggregate;
pub mod bridge;
mod field;
mod health;
pub mod rest;
pub mod tokens;
mod writers;

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use vinelog_client::{Client, Error, Result};
use vinelog_core::versioned;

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

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::File { path: path.to_owned(), error: error.into() }
}

/// Reads a small file of the home, if it is there.
fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            bytes.and_then(|bytes| versioned::decode(&bytes).map_err(io::Error::other)).map(Some).map_err(at(path))
        }
    }
}

/// Writes one, durably. This blocks.
fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    make_parent(path).and_then(|()| vinelog_disk::write_replacing(path, &versioned::encode(value))).map_err(at(path))
}

/// Opens a file that is there to be locked.
fn lock_file(path: &Path) -> Result<File> {
    make_parent(path).and_then(|()| vinelog_disk::open_private(path)).map_err(at(path))
}

/// Locks it for this process alone, or fails with `taken`.
fn lock_alone(path: &Path, taken: impl FnOnce() -> String) -> Result<File> {
    let file = lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Failed(taken())),
        Err(TryLockError::Error(error)) => Err(at(path)(error)),
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), vinelog_disk::create_private_folder)
}

/// 32 hex digits that stand for these parts.
fn digest(parts: &[&[u8]]) -> String {
    hex::encode(&vinelog_core::sha256(&vinelog_core::encode(&parts))[..16])
}

/// The cause in an error, without its hint.
fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
