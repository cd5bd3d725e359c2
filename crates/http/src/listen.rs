//! Connections: TCP, TLS, then HTTP/1.1. None can hold memory or a place by being slow.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::Certificate;

/// For the TLS handshake, and for each request's head, which also ends a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// The kernel ends a connection whose peer takes nothing for this long.
const STALL_TIMEOUT_MS: u32 = 60_000;
/// Left to itself, the kernel would hold megabytes for each such peer.
const SEND_BUFFER_BYTES: usize = 192 << 10;
/// Closing on a body that is still coming would reset the connection, and the client would never see why.
const LINGER: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// One other machine may have one in this many of the connections.
const HOST_PARTS: usize = 8;
const TLS_HANDSHAKE: u8 = 0x16;
const NEEDS_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
    This port needs https://. A token that was sent here in the clear should be revoked.\n";

/// Serves until `stop` completes, and then gives the requests that are under way a moment to end.
pub async fn serve(
    listener: TcpListener,
    certificate: Option<Certificate>,
    router: Router,
    max_connections: usize,
    stop: impl Future<Output = ()>,
) {
    let (mut connections, mut stop, stopping) = (JoinSet::new(), pin!(stop), watch::Sender::new(false));
    let (mut hosts, mut counts) = (HashMap::new(), HashMap::<Ipv6Addr, usize>::new());
    loop {
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(ended) = connections.join_next_with_id() => {
                let host = hosts.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                if let Some((host, count @ 2..)) = host.and_then(|host| counts.remove_entry(&host)) {
                    counts.insert(host, count - 1);
                }
            }
            accepted = listener.accept(), if connections.len() < max_connections => match accepted {
                Ok((socket, from)) => {
                    let (host, is_local) = (host_of(from.ip()), from.ip().to_canonical().is_loopback());
                    let count = counts.entry(host).or_default();
                    if is_local || *count <= max_connections / HOST_PARTS {
                        *count += 1;
                        let tls = certificate.as_ref().map(Certificate::acceptor);
                        let task = connections.spawn(connection(socket, tls, router.clone(), stopping.subscribe()));
                        hosts.insert(task.id(), host);
                    }
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    stopping.send_replace(true);
    let _ = timeout(STOP_PATIENCE, async { while connections.join_next().await.is_some() {} }).await;
}

/// What connections from `address` are counted against. One host has a whole /64.
pub fn host_of(address: IpAddr) -> Ipv6Addr {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address & Ipv6Addr::from_bits(u128::MAX << 64),
    }
}

/// How many files this process may have open, once that is raised as far as it can be.
pub fn open_files_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

async fn connection(mut socket: TcpStream, tls: Option<TlsAcceptor>, router: Router, stopping: watch::Receiver<bool>) {
    let _ = socket.set_nodelay(true);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT_MS);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES);
    let Some(tls) = tls else { return converse(socket, router, stopping).await };
    let handshake = async {
        let mut first = [0];
        socket.peek(&mut first).await.ok()?;
        if first != [TLS_HANDSHAKE] {
            socket.write_all(NEEDS_TLS).await.and(socket.shutdown().await).ok()?;
            linger(&mut socket).await;
            return None;
        }
        tls.accept(socket).await.ok()
    };
    if let Ok(Some(stream)) = timeout(HEAD_TIMEOUT, handshake).await {
        converse(stream, router, stopping).await;
    }
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    mut stopping: watch::Receiver<bool>,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let ended = {
        let mut served = pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        tokio::select! {
            ended = served.as_mut() => ended,
            () = async { drop(stopping.wait_for(|is_stopping| *is_stopping).await) } => {
                served.as_mut().graceful_shutdown();
                return drop(served.await);
            }
        }
    };
    if ended.err().is_none_or(|error| error.is_parse()) {
        linger(&mut stream).await;
    }
}

async fn linger(stream: &mut (impl AsyncRead + Unpin)) {
    let _ = timeout(LINGER, tokio::io::copy(stream, &mut tokio::io::sink())).await;
}
