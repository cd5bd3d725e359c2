//! The Vinelog server: the store, the registries and the gRPC services, wired together.
//!
//! It never sees a private log's key, and it knows nothing of a client's home.

mod access;
mod data;
mod listen;
mod listing;
mod logs;
mod news;
mod node;
mod passwords;
mod reading;
mod refusal;
mod registry;
mod throttle;
mod workers;
mod writes;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;
use vinelog_store::StoreError;

pub use data::{Audit, DataDir, Founding};

use crate::news::News;
use crate::node::Node;
use crate::workers::Workers;

/// A server whose store is open.
pub struct Server {
    node: Arc<Node>,
    founding: Founding,
    /// Holds the folder's lock.
    _data: DataDir,
}

/// Why a server cannot start or stop cleanly.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// Another process has the data folder.
    #[error("{} is in use by another server\nhint: stop that one first, or give another --data", .0.display())]
    InUse(PathBuf),
    /// The folder holds no server.
    #[error("{} holds no server's data\nhint: give the folder that `vinelog serve --data` was given", .0.display())]
    Empty(PathBuf),
    /// A file of the data folder cannot be used.
    #[error("{}: {error}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        error: io::Error,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Server {
    /// Opens the store and the registries, recovering from a crash if need be. This blocks.
    pub fn open(data: DataDir) -> Result<Self, ServerError> {
        let founding = data.founding()?.ok_or_else(|| data.empty())?;
        let (store, findings) = data.open_store()?;
        findings.iter().for_each(|finding| tracing::error!("{finding}"));
        let news = Arc::new(News::default());
        let registrar = data.open_registrar(&founding, news.listener())?;
        registrar.faults().iter().for_each(|fault| tracing::error!("{fault}"));
        Ok(Self { node: Arc::new(Node::new(store, registrar, founding.network, news)), founding, _data: data })
    }

    /// Serves until `stop` completes, then closes the connections and the store.
    pub async fn run(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<(), ServerError> {
        self.node.registrar.start().await;
        let workers = Workers::start(self.node.clone());
        listen::serve(listener, &self.founding.identity.signing_key(), self.node.clone(), stop).await;
        self.node.registrar.stop().await;
        match node::blocking(move || workers.stop()).await {
            // Only the index is behind, and the next start replays what it lacks.
            Err(StoreError::Full) => Ok(()),
            closed => Ok(closed?),
        }
    }
}

/// The address at which a client on this machine reaches a server that listens on `address`.
pub fn local_address(mut address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => address.set_ip(std::net::Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) if address.ip().is_unspecified() => address.set_ip(std::net::Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
