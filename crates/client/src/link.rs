//! The connection to a server: made when it is needed, and made again when it is lost.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::body::Body;
use tonic::{Code, Status};
use vinelog_core::{PublicKey, SigningKey};
use vinelog_proto::v1::logs_client::LogsClient;
use vinelog_proto::v1::registry_client::RegistryClient;
use vinelog_proto::v1::writes_client::WritesClient;
use vinelog_proto::v1::{self, Reason, Refusal};
use vinelog_proto::{MAX_FRAME_BYTES, MAX_RECORDS_MESSAGE_BYTES, MAX_REGISTRY_REPLY_BYTES, STREAM_WINDOW_BYTES, tls};
use vinelog_registry::Id;

use crate::options::Notify;
use crate::{Error, Home, Notice, Result, blocking};

/// How long a server has to answer a request that needs little work.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// After a timeout, the steps of one command do not each wait for their own.
const TIMEOUT_STANDS_FOR: Duration = Duration::from_secs(1);
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that HTTP/2 allows. Each stream has a bound of its own, so readers that stall block no other.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const MAX_SERVER_MESSAGE_CHARS: usize = 600;

pub(crate) struct Link {
    home: Home,
    /// Used in place of those that the home remembers.
    addresses: Vec<String>,
    tls: (TlsConnector, ServerName<'static>),
    notify: Notify,
    current: Mutex<Option<Channel>>,
    /// Held while dialling. It holds the last attempt, if that timed out.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

/// A connection to a server of the home's network.
#[derive(Clone)]
pub(crate) struct Channel {
    sender: http2::SendRequest<Body>,
    address: Arc<str>,
    pub(crate) key: PublicKey,
    pub(crate) network: Id,
}

/// Why a request failed.
pub(crate) enum Failure {
    /// The server said no, in these words.
    Refused(Refusal, String),
    /// No answer came.
    Lost(Error),
}

/// The pauses between attempts to reach a server.
pub(crate) struct Backoff(Duration);

impl Link {
    pub(crate) fn new(home: Home, addresses: Vec<String>, key: &SigningKey, notify: Notify) -> Self {
        let (config, name) = tls::client_config(key);
        Self { home, addresses, tls: (config.into(), name), notify, current: Mutex::default(), dialling: None.into() }
    }

    /// The first of the addresses that are used in place of the home's.
    pub(crate) fn first_given(&self) -> Option<&String> {
        self.addresses.first()
    }

    pub(crate) async fn channel(&self) -> Result<Channel> {
        let open = || self.current.lock().clone().filter(|channel| !channel.sender.is_closed());
        if let Some(channel) = open() {
            return Ok(channel);
        }
        let mut timed_out = self.dialling.lock().await;
        if let Some(channel) = open() {
            return Ok(channel);
        }
        if let Some((_, error)) = timed_out.as_ref().filter(|(at, _)| at.elapsed() < TIMEOUT_STANDS_FOR) {
            return Err(error.clone());
        }
        let started = Instant::now();
        let dialled = self.dial_any().await;
        let slow = dialled.as_ref().err().filter(|_| started.elapsed() >= CONNECT_TIMEOUT);
        *timed_out = slow.map(|error| (Instant::now(), error.clone()));
        self.current.lock().clone_from(&dialled.clone().ok());
        dialled
    }

    /// Makes a request that is harmless to repeat. A connection that died while it was idle shows that only when it
    /// is used, so a request that is lost at once gets a second try.
    pub(crate) async fn call<T, F>(&self, request: impl Fn(Channel) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let (started, mut tries) = (Instant::now(), 0);
        loop {
            let channel = self.channel().await.map_err(Failure::Lost)?;
            tries += 1;
            match self.wait(&channel, ANSWER_TIMEOUT, request(channel.clone())).await {
                Err(Failure::Lost(_)) if tries == 1 && started.elapsed() < CONNECT_TIMEOUT => {}
                outcome => return outcome.map(tonic::Response::into_inner),
            }
        }
    }

    /// Waits for an answer on `channel`, which is given up if none comes.
    pub(crate) async fn wait<T>(
        &self,
        channel: &Channel,
        limit: Duration,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Failure> {
        let cause = match tokio::time::timeout(limit, answer).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(status)) if Refusal::of(&status).reason() != Reason::Failed => {
                return Err(Failure::Refused(Refusal::of(&status), printable(status.message())));
            }
            Ok(Err(status)) if status.code() == Code::Unavailable => printable(status.message()),
            Ok(Err(_)) => "the connection broke".to_owned(),
            Err(_) => "it stopped answering".to_owned(),
        };
        self.current.lock().take_if(|current| Arc::ptr_eq(&current.address, &channel.address));
        Err(Failure::Lost(channel.lost(&cause)))
    }

    async fn dial_any(&self) -> Result<Channel> {
        let remembered = self.home.network()?.map(|network| network.addresses()).unwrap_or_default();
        let mut failure = Error::Unreachable(format!(
            "{} knows no server\n\
             hint: start one with `vinelog serve`, join one with `vinelog join INVITE`, or name one with --server",
            self.home.path().display()
        ));
        for address in if self.addresses.is_empty() { &remembered } else { &self.addresses } {
            let timed_out = |_| Err(unreachable(address, io::ErrorKind::TimedOut.into()));
            match tokio::time::timeout(CONNECT_TIMEOUT, self.dial(address)).await.unwrap_or_else(timed_out) {
                Ok(channel) => return Ok(channel),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn dial(&self, address: &str) -> Result<Channel> {
        let failed = |error| unreachable(address, error);
        let socket = TcpStream::connect(address).await.map_err(failed)?;
        socket.set_nodelay(true).map_err(failed)?;
        let stream = self.tls.0.connect(self.tls.1.clone(), socket).await.map_err(failed)?;
        let network = self.home.network()?;
        let key = tls::peer_key(stream.get_ref().1).filter(|key| network.as_ref().is_none_or(|known| known.has(*key)));
        let key = key.ok_or_else(|| Error::WrongServer { address: address.to_owned() })?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| failed(io::Error::other(error)))?;
        tokio::spawn(connection);
        let id = network.as_ref().map(|network| network.id).unwrap_or_default();
        let channel = Channel { sender, address: address.into(), key, network: id };
        if network.is_some() { Ok(channel) } else { self.pin(channel).await }
    }

    /// Makes the server's network the home's.
    async fn pin(&self, channel: Channel) -> Result<Channel> {
        let hello =
            self.wait(&channel, ANSWER_TIMEOUT, channel.registry().hello(v1::HelloRequest {})).await?.into_inner();
        let network = Id(hello.network[..].try_into().map_err(|_| channel.lost("its greeting is malformed"))?);
        let (home, address, key) = (self.home.clone(), channel.address.clone(), channel.key);
        blocking(move || home.record_server(network, &address, key)).await?;
        (self.notify)(Notice::Pinned { address: channel.address.to_string(), key: key.to_string() });
        Ok(Channel { network, ..channel })
    }
}

impl Channel {
    pub(crate) fn logs(&self) -> LogsClient<Self> {
        LogsClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_RECORDS_MESSAGE_BYTES)
    }

    pub(crate) fn registry(&self) -> RegistryClient<Self> {
        RegistryClient::with_origin(self.clone(), origin()).max_decoding_message_size(MAX_REGISTRY_REPLY_BYTES)
    }

    pub(crate) fn writes(&self) -> WritesClient<Self> {
        WritesClient::with_origin(self.clone(), origin())
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn lost(&self, cause: &str) -> Error {
        Error::Unreachable(format!("lost the server at {}: {cause}\nhint: try again", self.address))
    }
}

impl tower::Service<Request<Body>> for Channel {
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

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Lost(error) => error,
            Failure::Refused(refusal, message) => match refusal.reason() {
                Reason::NotAllowed => Self::NotAllowed(message),
                Reason::NotFound => Self::NotFound(message),
                Reason::TryLater => Self::TryLater(message),
                Reason::Full => Self::ServerFull,
                _ => Self::Failed(format!("the server refused: {message}")),
            },
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(50))
    }
}

impl Backoff {
    /// The next pause. Each is longer, up to 2 s, and partly random so that clients do not return in step.
    pub(crate) fn pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).min(Duration::from_secs(2));
        self.0 / 2 + self.0 * u32::from(vinelog_core::random::<1>()[0]) / 512
    }
}

fn origin() -> Uri {
    Uri::from_static("https://vinelog")
}

fn unreachable(address: &str, error: io::Error) -> Error {
    Error::Unreachable(format!("cannot reach {address}: {error}\nhint: check that `vinelog serve` is running there"))
}

/// A server's words, without what could take over a terminal.
fn printable(message: &str) -> String {
    message.chars().filter(|c| *c == '\n' || !c.is_control()).take(MAX_SERVER_MESSAGE_CHARS).collect()
}
