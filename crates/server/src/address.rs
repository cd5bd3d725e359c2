//! The addresses at which others reach a server.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use vinelog_registry::limits::MAX_ADDRESSES;

/// The address at which a client on this machine reaches a server that listens on `address`.
pub fn local_address(mut address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) if address.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// What a server tells the network: the addresses that were `given`, or else those of the interfaces that it listens on.
pub(crate) fn announced(listening: SocketAddr, given: &[String]) -> io::Result<Vec<String>> {
    if !given.is_empty() {
        return Ok(given.to_vec());
    }
    let mut ips: Vec<IpAddr> = Vec::new();
    if listening.ip().is_unspecified() {
        let is_useful = |found: &if_addrs::Interface| !found.is_loopback() && !found.is_link_local();
        ips.extend(if_addrs::get_if_addrs()?.into_iter().filter(is_useful).map(|found| found.ip()));
        ips.retain(|ip| ip.is_ipv4() || listening.is_ipv6());
        ips.truncate(MAX_ADDRESSES);
    }
    if ips.is_empty() {
        ips.push(local_address(listening).ip());
    }
    Ok(ips.into_iter().map(|ip| SocketAddr::new(ip, listening.port()).to_string()).collect())
}
