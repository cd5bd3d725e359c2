//! Finding servers on the local network, for a client that knows none.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use libp2p::core::Transport;
use libp2p::core::transport::dummy::DummyTransport;
use libp2p::swarm::{self, SwarmEvent};
use libp2p::{PeerId, Swarm, mdns};
use tokio::time::{Instant, timeout_at};

use crate::address::server_of;

const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
const MORE_ANSWERS_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_FOUND: usize = 64;

/// Asks by mDNS, and returns the addresses of the servers that answer. Nothing vouches for them.
pub async fn discover() -> io::Result<Vec<String>> {
    let me = PeerId::random();
    let behaviour = mdns::tokio::Behaviour::new(mdns::Config::default(), me)?;
    let mut swarm = Swarm::new(DummyTransport::new().boxed(), behaviour, me, swarm::Config::with_tokio_executor());
    let (mut deadline, mut found) = (Instant::now() + FIRST_ANSWER_TIMEOUT, Vec::new());
    while let Ok(event) = timeout_at(deadline, swarm.select_next_some()).await {
        if let SwarmEvent::Behaviour(mdns::Event::Discovered(peers)) = event {
            found.extend(peers.iter().filter_map(|(_, address)| Some(server_of(address)?.to_string())));
            deadline = deadline.min(Instant::now() + MORE_ANSWERS_TIMEOUT);
        }
    }
    found.sort_unstable();
    found.dedup();
    found.truncate(MAX_FOUND);
    Ok(found)
}
