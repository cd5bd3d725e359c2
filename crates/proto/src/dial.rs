//! Making a connection to a server, directly or through a router.
//!
//! A routed connection starts with [`ROUTE`] and the key of the server that it is for. The router then passes bytes
//! both ways, so it can neither read nor forge what TLS carries between the two ends.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use vinelog_core::{PublicKey, SigningKey};

use crate::v1::logs_client::LogsClient;
use crate::v1::mail_client::MailClient;
use crate::v1::network_client::NetworkClient;
use crate::v1::peers_client::PeersClient;
use crate::v1::registry_client::RegistryClient;
use crate::v1::values_client::ValuesClient;
use crate::v1::writes_client::WritesClient;
use crate::{
    MAX_FRAME_BYTES, MAX_MAIL_MESSAGE_BYTES, MAX_PEER_MESSAGE_BYTES, MAX_RECORDS_MESSAGE_BYTES,
    MAX_REGISTRY_REPLY_BYTES, STREAM_WINDOW_BYTES, tls,
};

/// What a routed connection starts with. Its last byte is the format version.
pub const ROUTE: [u8; 4] = *b"VLR\x01";
/// The next address is tried as well once one has been silent for this long.
const STAGGER: Duration = Duration::from_millis(150);
/// The most that HTTP/2 allows. Each stream has a bound of its own, so readers that stall block no other.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// Makes connections as the holder of one key.
#[derive(Clone)]
pub struct Dialer {
    tls: TlsConnector,
    name: ServerName<'static>,
}

/// An HTTP/2 connection. It closes when all its clones and streams are dropped.
#[derive(Clone)]
pub struct Connection {
    sender: http2::SendRequest<Body>,
    /// Tells its clones from other connections.
    identity: Arc<()>,
    /// The key that the other end holds. Whether that is the right one is for the caller to say.
    pub key: PublicKey,
    /// This end's address.
    pub local: SocketAddr,
}

impl Dialer {
    /// A dialer for `key`.
    pub fn new(key: &SigningKey) -> Self {
        let (config, name) = tls::client_config(key);
        Self { tls: config.into(), name }
    }

    /// Connects to the server at `address`, or through it to the server `beyond`. While the connection has streams open
    /// it is given up after `silence`.
    pub async fn dial(&self, address: &str, beyond: Option<PublicKey>, silence: Duration) -> io::Result<Connection> {
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        if let Some(key) = beyond {
            socket.write_all(&[&ROUTE[..], &key.0].concat()).await?;
        }
        let (local, stream) = (socket.local_addr()?, self.tls.connect(self.name.clone(), socket).await?);
        let key = tls::peer_key(stream.get_ref().1).ok_or_else(|| io::Error::other("it shows no key"))?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(silence / 3)
            .keep_alive_timeout(silence * 2 / 3)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Connection { sender, identity: Arc::default(), key, local })
    }
}

/// The first of the attempts to succeed, or all of their errors. Each starts when the one before fails or is slow.
pub async fn first_of<T, E>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let (mut waiting, mut running, mut errors) =
        (Vec::from_iter(attempts).into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        match tokio::time::timeout(STAGGER, running.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => return Err(errors),
            Err(_) => {}
        }
    }
}

impl Connection {
    /// Whether it can take no more requests.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Whether `other` is a clone of it.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.identity, &other.identity)
    }

    /// The service that reads logs.
    pub fn logs(&self) -> LogsClient<Self> {
        LogsClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_RECORDS_MESSAGE_BYTES)
    }

    /// The service of the registries.
    pub fn registry(&self) -> RegistryClient<Self> {
        RegistryClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_REGISTRY_REPLY_BYTES)
    }

    /// The service that appends.
    pub fn writes(&self) -> WritesClient<Self> {
        WritesClient::with_origin(self.clone(), origin())
    }

    /// The service that puts and gets values.
    pub fn values(&self) -> ValuesClient<Self> {
        ValuesClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_RECORDS_MESSAGE_BYTES)
    }

    /// The service that sends and fetches mail.
    pub fn mail(&self) -> MailClient<Self> {
        MailClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_MAIL_MESSAGE_BYTES)
    }

    /// The service that tells of the other servers.
    pub fn network(&self) -> NetworkClient<Self> {
        NetworkClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_REGISTRY_REPLY_BYTES)
    }

    /// The service for other servers.
    pub fn peers(&self) -> PeersClient<Self> {
        PeersClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
    }
}

impl tower::Service<Request<Body>> for Connection {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Response<Incoming>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.sender.send_request(request))
    }
}

fn origin() -> Uri {
    Uri::from_static("https://vinelog")
}
