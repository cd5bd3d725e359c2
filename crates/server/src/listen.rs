//! Connections: TCP, TLS, then HTTP/2, each with its bounds. Whatever goes wrong on one ends only that one.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;
use tower::ServiceExt;
use vinelog_core::SigningKey;
use vinelog_proto::v1::Reason;
use vinelog_proto::v1::logs_server::LogsServer;
use vinelog_proto::v1::registry_server::RegistryServer;
use vinelog_proto::v1::writes_server::WritesServer;
use vinelog_proto::{
    MAX_FRAME_BYTES, MAX_RECORDS_MESSAGE_BYTES, MAX_REGISTRY_REQUEST_BYTES, MAX_REQUEST_BYTES, STREAM_WINDOW_BYTES, tls,
};

use crate::access::Peer;
use crate::logs::LogsService;
use crate::node::Node;
use crate::registry::RegistryService;
use crate::writes::WritesService;

const MAX_CONNECTIONS: u64 = 50_000;
/// The descriptors that connections leave for the store.
const RESERVED_FILES: u64 = 96;
const MAX_STREAMS: u32 = 4096;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Serves until `stop` completes. Clients take a closed connection as a reason to try again, so none is waited for.
pub(crate) async fn serve(listener: TcpListener, key: &SigningKey, node: Arc<Node>, stop: impl Future<Output = ()>) {
    let (acceptor, limit) = (TlsAcceptor::from(tls::server_config(key)), connection_limit());
    let (mut connections, mut stop) = (JoinSet::new(), pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => return connections.shutdown().await,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if connections.len() < limit => {
                    connections.spawn(connection(socket, acceptor.clone(), node.clone()));
                }
                Ok((_, address)) => tracing::debug!("refused {address}: {limit} connections are open"),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
}

fn connection_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(RESERVED_FILES).clamp(8, MAX_CONNECTIONS) as usize
}

async fn connection(socket: TcpStream, acceptor: TlsAcceptor, node: Arc<Node>) {
    let _ = socket.set_nodelay(true);
    let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await else { return };
    let peer = Peer::new(tls::peer_key(stream.get_ref().1));
    let service = hyper::service::service_fn(|request| route(request, peer.clone(), node.clone()));
    let served = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    if let Err(error) = served {
        tracing::debug!("a connection failed: {error}");
    }
}

async fn route(mut request: Request<Incoming>, peer: Peer, node: Arc<Node>) -> Result<Response<Body>, Infallible> {
    request.extensions_mut().insert(peer.clone());
    match request.uri().path().split('/').nth(1).unwrap_or_default() {
        "vinelog.v1.Logs" => {
            LogsServer::new(LogsService(node)).max_decoding_message_size(MAX_REQUEST_BYTES).oneshot(request).await
        }
        "vinelog.v1.Registry" => {
            let service =
                RegistryServer::new(RegistryService(node)).max_decoding_message_size(MAX_REGISTRY_REQUEST_BYTES);
            service.oneshot(request).await
        }
        "vinelog.v1.Writes" => match node.check_registered(&peer).await {
            Ok(()) => {
                let service =
                    WritesServer::new(WritesService(node)).max_decoding_message_size(MAX_RECORDS_MESSAGE_BYTES);
                service.oneshot(request).await
            }
            // Refused before the body is read, so that a stranger cannot make the server hold large messages.
            Err(refusal) => Ok(refusal.into_http()),
        },
        other => {
            let message = format!("this server speaks vinelog.v1, not {other:.64}\nhint: upgrade the server");
            Ok(Reason::Unsupported.status(message).into_http())
        }
    }
}
