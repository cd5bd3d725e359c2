//! Telling a client, or another server, where the client stands.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use tonic::Status;
use vinelog_core::{LogId, PublicKey, encode};
use vinelog_fair::{Client, Terms};
use vinelog_proto::v1;
use vinelog_registry::{Id, Ref};

use crate::node::Node;
use crate::peers::Lane;
use crate::refusal::registry_refusal;

const MAX_LISTED: usize = 100;
const USAGE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Of whom, on what terms, and for which log. Without one, their share of values is wanted, which takes a look at all clients.
type Asked = (Client, Terms, Option<LogId>);

impl Node {
    /// On each server that stores and answers.
    pub(crate) async fn usage_everywhere(&self, client: Client) -> v1::Usage {
        let (terms, roster) = (self.terms(client).await, self.roster());
        let servers = roster.servers.iter().filter(|server| server.stores);
        let all = join_all(servers.map(|server| self.ask_usage(server.key, (client, terms, None), USAGE_TIMEOUT)));
        let servers = all.await.into_iter().flatten().collect();
        v1::Usage { terms: encode(&terms).into(), servers, client: encode(&client).into() }
    }

    /// The same for `asker`, and for the heaviest users of the registries that they administer.
    pub(crate) async fn usage_of_heaviest(&self, asker: Ref) -> Result<Vec<v1::Usage>, Status> {
        let (network, roster) = (self.network, self.roster());
        let all: Vec<Id> = roster.registries.iter().map(|registry| registry.id).collect();
        let administered = self.registries(move |view| {
            let has_all = view.administers(&asker, network)?;
            let is_theirs = |registry: &Id| has_all || view.administers(&asker, *registry).unwrap_or(false);
            Ok(all.into_iter().filter(is_theirs).map(|registry| registry.0).collect::<Vec<_>>())
        });
        let administered = &administered.await.within(self.settings.stale_limit).map_err(registry_refusal)?;
        let servers = roster.servers.iter().filter(|server| server.stores && !administered.is_empty());
        let mut held = HashMap::from([(asker.client(), u64::MAX)]);
        for found in join_all(servers.map(|server| self.ask_heaviest(server.key, administered))).await {
            for (client, bytes) in found.into_iter().flatten() {
                let sum = held.entry(client).or_default();
                *sum = sum.saturating_add(bytes);
            }
        }
        let mut clients: Vec<Client> = held.keys().copied().collect();
        clients.sort_by_key(|client| (Reverse(held[client]), client.user));
        clients.truncate(MAX_LISTED);
        // All at once, so that a server that is silent is waited for once.
        Ok(join_all(clients.into_iter().map(|client| self.usage_everywhere(client))).await)
    }

    /// Those with the most logs and mail here, then those with the most values.
    pub(crate) fn heaviest_here(&self, registries: &[[u8; 32]]) -> Vec<(Client, u64)> {
        let is_wanted = |registry: &[u8; 32]| registries.contains(registry);
        let values = self.values.shelf.heaviest(self.now(), MAX_LISTED, is_wanted);
        [self.shares.heaviest(MAX_LISTED, is_wanted), values].concat()
    }

    async fn ask_heaviest(&self, server: PublicKey, registries: &[[u8; 32]]) -> Option<Vec<(Client, u64)>> {
        if server == self.key {
            return Some(self.heaviest_here(registries));
        }
        let request = v1::Packet { content: encode(&registries).into() };
        let ask = |mut peer: v1::peers_client::PeersClient<_>| async move { peer.heaviest(request).await };
        borsh::from_slice(&self.peers.call((server, Lane::Control), USAGE_TIMEOUT, ask).await.ok()?.content).ok()
    }

    pub(crate) fn usage_here(&self, (client, terms, log): Asked) -> v1::ServerUsage {
        let log_bytes = log.map_or(0, |log| self.shares.log_bytes(&log));
        let (shelf, now, logs, free_bytes) =
            (&self.values.shelf, self.now(), self.shares.held(&client), self.measure_free());
        let mail_bytes = self.shares.mail_bytes(&client);
        v1::ServerUsage {
            server: self.key.0.to_vec().into(),
            logs_bytes: logs.user.saturating_sub(mail_bytes),
            mail_bytes,
            log_bytes,
            logs_room_bytes: self.room_for(&client, terms, free_bytes),
            free_bytes,
            values_bytes: shelf.held(now, &client).user,
            values_share_bytes: if log.is_none() { shelf.share(now, &client, terms.less(logs)) } else { 0 },
        }
    }

    pub(super) async fn ask_usage(
        &self,
        server: PublicKey,
        asked: Asked,
        limit: Duration,
    ) -> Result<v1::ServerUsage, Status> {
        if server == self.key {
            return Ok(self.usage_here(asked));
        }
        let request = v1::Packet { content: encode(&asked).into() };
        let usage =
            self.peers.call((server, Lane::Control), limit, |mut peer| async move { peer.usage(request).await });
        Ok(v1::ServerUsage { server: server.0.to_vec().into(), ..usage.await? })
    }
}
