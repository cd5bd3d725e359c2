//! Between a server's own address and that of its overlay, which has the next port.

use std::io;
use std::net::{IpAddr, SocketAddr};

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

pub(crate) fn beside(address: SocketAddr) -> io::Result<SocketAddr> {
    let port = address.port().checked_add(1).ok_or_else(|| io::Error::other("there is no port after it"))?;
    Ok(SocketAddr::new(address.ip(), port))
}

/// The overlay of the server at `HOST:PORT`.
pub(crate) fn overlay_of(server: &str) -> Option<Multiaddr> {
    let (host, port) = server.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']).parse::<IpAddr>().map_or(Protocol::Dns(host.into()), Protocol::from);
    Some(Multiaddr::from(host).with(Protocol::Tcp(port.parse::<u16>().ok()?.checked_add(1)?)))
}

/// The server whose overlay is at an IP address.
pub(crate) fn server_of(overlay: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = overlay.iter();
    let (ip, port): (IpAddr, u16) = match (parts.next()?, parts.next()?) {
        (Protocol::Ip4(ip), Protocol::Tcp(port)) => (ip.into(), port),
        (Protocol::Ip6(ip), Protocol::Tcp(port)) => (ip.into(), port),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port.checked_sub(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overlay_has_the_next_port() {
        for (server, overlay) in [
            ("10.0.0.1:7470", "/ip4/10.0.0.1/tcp/7471"),
            ("[fd00::1]:7470", "/ip6/fd00::1/tcp/7471"),
            ("a.example:80", "/dns/a.example/tcp/81"),
        ] {
            assert_eq!(overlay_of(server).unwrap().to_string(), overlay);
            assert_eq!(server_of(&overlay.parse().unwrap()), server.parse().ok());
        }
        assert_eq!(overlay_of("a:65535"), None);
    }
}
