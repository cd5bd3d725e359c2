//! Routing: passing a client's connection on to another server, byte for byte.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use vinelog_core::PublicKey;
use vinelog_proto::dial::{ROUTE, first_of};

use crate::node::Node;

/// What a TLS handshake starts with.
const HANDSHAKE: u8 = 22;
const BUFFER_BYTES: usize = 64 << 10;
/// After this long without a byte, TCP checks that both ends are still there.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// The connection to the server that a client asks for, unless that is this one.
pub(crate) async fn onward(socket: &mut TcpStream, node: &Node) -> io::Result<Option<TcpStream>> {
    if starts_tls(socket).await? {
        return Ok(None);
    }
    let (mut route, mut key) = ([0; ROUTE.len()], PublicKey([0; 32]));
    socket.read_exact(&mut route).await?;
    if route != ROUTE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    socket.read_exact(&mut key.0).await?;
    // Only TLS is passed on, and only to members, so nobody can be routed in a circle or out of the network.
    if !starts_tls(socket).await? {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if key == node.key {
        return Ok(None);
    }
    let onward = first_of(node.peers.addresses(&key).into_iter().map(TcpStream::connect)).await;
    onward.map(Some).map_err(|_| io::ErrorKind::HostUnreachable.into())
}

pub(crate) async fn splice(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    for socket in [&client, &server] {
        rustix::net::sockopt::set_socket_keepalive(socket, true)?;
        rustix::net::sockopt::set_tcp_keepidle(socket, KEEP_ALIVE)?;
    }
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES / 4, BUFFER_BYTES).await.map(drop)
}

async fn starts_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(first == [HANDSHAKE])
}
