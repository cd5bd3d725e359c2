//! Connections: TCP, TLS, then HTTP/2, each with its bounds. Whatever goes wrong on one ends only that one.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::body::Body;
use tower::ServiceExt;
use vinelog_core::SigningKey;
use vinelog_overlay::Overlay;
use vinelog_proto::v1::Reason;
use vinelog_proto::v1::logs_server::LogsServer;
use vinelog_proto::v1::mail_server::MailServer;
use vinelog_proto::v1::network_server::NetworkServer;
use vinelog_proto::v1::peers_server::PeersServer;
use vinelog_proto::v1::registry_server::RegistryServer;
use vinelog_proto::v1::values_server::ValuesServer;
use vinelog_proto::v1::writes_server::WritesServer;
use vinelog_proto::{
    MAX_FRAME_BYTES, MAX_MAIL_MESSAGE_BYTES, MAX_PEER_MESSAGE_BYTES, MAX_PUT_REQUEST_BYTES, MAX_RECORDS_MESSAGE_BYTES,
    MAX_REGISTRY_REQUEST_BYTES, MAX_REQUEST_BYTES, STREAM_WINDOW_BYTES, tls,
};

use crate::access::Peer;
use crate::fair::{Account, Bounds, ClientExecutor, metered};
use crate::logs::LogsService;
use crate::mail::{MailService, Programs};
use crate::node::Node;
use crate::registry::RegistryService;
use crate::replicas::PeersService;
use crate::status::NetworkService;
use crate::values::ValuesService;
use crate::writes::WritesService;
use crate::{memory, route};

const SERVICES: [&str; 7] = ["Logs", "Registry", "Writes", "Values", "Mail", "Network", "Peers"];
const MIN_CONNECTIONS: u64 = 8;
const MAX_CONNECTIONS: u64 = 50_000;
/// The descriptors that connections leave for the stores.
const RESERVED_FILES: u64 = 116;
/// Each registry beyond these takes one more.
const FIRST_REGISTRIES: usize = 2;
/// Talking to each other server takes these, as long as that leaves half.
const FILES_FOR_EACH_PEER: u64 = 5;
/// Idle connections then take less than half of the memory.
const MEMORY_FOR_EACH_BYTES: u64 = 100 << 10;
const MAX_STREAMS: u32 = 4096;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(60);
/// Most requests show whose a connection is. One that has made none of those by then is looked up.
const IDENTIFY_AFTER: Duration = Duration::from_secs(1);

/// Listens on `address`, if the port after it is free too. With port 0, it looks for such a pair.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let mut tries_left = if address.ends_with(":0") { 100 } else { 1 };
    loop {
        let listener = TcpListener::bind(address).await?;
        tries_left -= 1;
        match Overlay::check_port(listener.local_addr()?) {
            Ok(()) => return Ok(listener),
            Err(_) if tries_left > 0 => {}
            Err(error) => return Err(io::Error::new(error.kind(), format!("it also needs the next port: {error}"))),
        }
    }
}

/// Counts the connections of all listeners together.
pub(crate) struct Gate {
    bounds: Bounds,
    places: Arc<Semaphore>,
    /// Of all connections, however few files other servers and registries take.
    limit: u64,
    spare_files: u64,
    node: Arc<Node>,
}

/// Serves until `stop` completes. Clients take a closed connection as a reason to try again, so none is waited for.
pub(crate) async fn serve(
    listener: TcpListener,
    programs: Option<Programs>,
    key: &SigningKey,
    node: Arc<Node>,
    stop: impl Future<Output = ()>,
) {
    let memory_bytes = memory::limit_bytes();
    let spare_files = vinelog_http::open_files_limit().saturating_sub(RESERVED_FILES).max(MIN_CONNECTIONS);
    let limit = spare_files.min(memory_bytes / MEMORY_FOR_EACH_BYTES).clamp(MIN_CONNECTIONS, MAX_CONNECTIONS);
    let (acceptor, bounds) = (TlsAcceptor::from(tls::server_config(key)), Bounds::new(memory_bytes));
    let gate =
        Gate { bounds, places: Arc::new(Semaphore::new(limit as usize)), limit, spare_files, node: node.clone() };
    let serve = |socket, _, account| connection(socket, account, acceptor.clone(), node.clone(), gate.places.clone());
    let serve_programs = async {
        if let Some(programs) = programs {
            programs.serve(&gate, &node).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = gate.admit(listener, b"", stop, serve) => {}
        () = serve_programs => {}
    }
}

impl Gate {
    /// Gives each connection that there is room for a task, until `stop` completes. Any other is sent `refusal`.
    pub(crate) async fn admit<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        refusal: &[u8],
        stop: impl Future<Output = ()>,
        serve: impl Fn(TcpStream, IpAddr, Arc<Account>) -> F,
    ) {
        let (mut connections, mut stop, mut quiet_until) = (JoinSet::new(), pin!(stop), Instant::now());
        let open = &self.node.meters.connections;
        let mut warn = |message: String| {
            if quiet_until <= Instant::now() {
                tracing::warn!("{message}");
                quiet_until = Instant::now() + WARN_EVERY;
            }
        };
        loop {
            tokio::select! {
                () = &mut stop => return connections.shutdown().await,
                Some(_) = connections.join_next() => drop(open.dec()),
                accepted = listener.accept() => match accepted {
                    Ok((socket, address)) => match self.places.clone().try_acquire_owned().ok().zip(self.bounds.open(address.ip(), self.limit_for_clients())) {
                        Some((place, account)) => {
                            let _ = socket.set_nodelay(true);
                            open.inc();
                            let served = serve(socket, address.ip(), account);
                            connections.spawn(async move { (served.await, place).0 });
                        }
                        None => {
                            let _ = socket.into_std().and_then(|mut socket| socket.write(refusal));
                            warn(format!("refusing connections, as from {address}: {} are open", open.get()));
                        }
                    },
                    Err(error) => {
                        warn(format!("cannot accept a connection: {error}"));
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
    }

    fn limit_for_clients(&self) -> u64 {
        let roster = self.node.roster();
        let held = roster.registries.iter().filter(|registry| registry.servers.contains(&self.node.key)).count();
        let spare_files = self.spare_files.saturating_sub(held.saturating_sub(FIRST_REGISTRIES) as u64);
        let for_peers = (FILES_FOR_EACH_PEER * roster.servers.len().saturating_sub(1) as u64).min(spare_files / 2);
        (spare_files - for_peers).clamp(MIN_CONNECTIONS, self.limit)
    }
}

/// An idle connection keeps this future, so what it needs only at the start is boxed.
async fn connection(
    socket: TcpStream,
    account: Arc<Account>,
    acceptor: TlsAcceptor,
    node: Arc<Node>,
    places: Arc<Semaphore>,
) {
    if let Some(stream) = Box::pin(route_or_greet(socket, &account, acceptor, &node, places)).await {
        serve_requests(stream, account, node).await;
    }
}

/// Returns a connection that is for this server.
async fn route_or_greet(
    mut socket: TcpStream,
    account: &Account,
    acceptor: TlsAcceptor,
    node: &Arc<Node>,
    places: Arc<Semaphore>,
) -> Option<Box<TlsStream<TcpStream>>> {
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let onward = timeout_at(deadline, route::onward(&mut socket, node)).await.ok()?.ok()?;
    if let Some(onward) = onward {
        if let Ok(_second_place) = places.try_acquire()
            && account.route()
        {
            let _ = route::splice(socket, onward).await;
        }
        return None;
    }
    timeout_at(deadline, acceptor.accept(socket)).await.ok()?.ok().map(Box::new)
}

async fn serve_requests(stream: Box<TlsStream<TcpStream>>, account: Arc<Account>, node: Arc<Node>) {
    let peer = Peer::new(tls::peer_key(stream.get_ref().1), account.clone());
    peer.key.iter().filter(|key| node.roster().server(key).is_some()).for_each(|key| account.identify_server(key));
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let (peer, node, account) = (peer.clone(), node.clone(), account.clone());
        let is_stream = matches!(request.uri().path(), "/vinelog.v1.Writes/Append" | "/vinelog.v1.Values/Put");
        Box::pin(async move { metered(&account, request, is_stream, |request| dispatch(request, peer, node)).await })
    });
    let served = http2::Builder::new(ClientExecutor(account.clone()))
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let identify = async {
        tokio::time::sleep(IDENTIFY_AFTER).await;
        if !account.is_known() {
            let _ = Box::pin(node.read_as(&peer, |_, _| Ok(()))).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        served = served => served.unwrap_or_else(|error| tracing::debug!("a connection failed: {error}")),
        () = identify => {}
        () = account.overstayed() => {}
    }
}

async fn dispatch(mut request: Request<Body>, peer: Peer, node: Arc<Node>) -> Result<Response<Body>, Infallible> {
    request.extensions_mut().insert(peer.clone());
    let asked = request.uri().path().split('/').nth(1).unwrap_or_default();
    let Some(service) = SERVICES.into_iter().find(|service| asked.strip_prefix("vinelog.v1.") == Some(service)) else {
        let message = format!("this server speaks vinelog.v1, not {asked:.64}\nhint: upgrade the server");
        return Ok(Reason::Unsupported.status(message).into_http());
    };
    node.meters.requests.get_or_create(&[("service", service)]).inc();
    // Refused before the body is read, so that a stranger cannot make the server hold large messages.
    if matches!(service, "Writes" | "Values" | "Mail")
        && let Err(refusal) = node.registered(&peer).await
    {
        return Ok(refusal.into_http());
    }
    match service {
        "Logs" => {
            LogsServer::new(LogsService(node)).max_decoding_message_size(MAX_REQUEST_BYTES).oneshot(request).await
        }
        "Registry" => {
            let service = RegistryServer::new(RegistryService(node));
            service.max_decoding_message_size(MAX_REGISTRY_REQUEST_BYTES).oneshot(request).await
        }
        "Writes" => {
            let service = WritesServer::new(WritesService(node));
            service.max_decoding_message_size(MAX_RECORDS_MESSAGE_BYTES).oneshot(request).await
        }
        "Values" => {
            let service = ValuesServer::new(ValuesService(node));
            service.max_decoding_message_size(MAX_PUT_REQUEST_BYTES).oneshot(request).await
        }
        "Mail" => {
            MailServer::new(MailService(node)).max_decoding_message_size(MAX_MAIL_MESSAGE_BYTES).oneshot(request).await
        }
        "Network" => {
            NetworkServer::new(NetworkService(node)).max_decoding_message_size(MAX_REQUEST_BYTES).oneshot(request).await
        }
        _ => match peer.key.filter(|key| node.roster().server(key).is_some()) {
            Some(sender) => {
                peer.account.identify_server(&sender);
                let is_mail = request.uri().path() == "/vinelog.v1.Peers/Mail";
                let limit = if is_mail { MAX_MAIL_MESSAGE_BYTES } else { MAX_PEER_MESSAGE_BYTES };
                PeersServer::new(PeersService { node, sender }).max_decoding_message_size(limit).oneshot(request).await
            }
            None => Ok(Reason::NotAllowed.status("only the members of gv@gv may call this").into_http()),
        },
    }
}
