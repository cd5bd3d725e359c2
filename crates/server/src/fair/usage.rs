//! Telling a client, or another server, where the client stands.

use std::time::Duration;

use futures::future::join_all;
use tonic::Status;
use vinelog_core::{LogId, PublicKey, encode};
use vinelog_fair::{Client, Terms};
use vinelog_proto::v1;

use crate::node::Node;
use crate::peers::Lane;

const USAGE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Of whom, on what terms, and for which log. Without one, their share of values is wanted, which takes a look at all clients.
type Asked = (Client, Terms, Option<LogId>);

impl Node {
    /// On each server that stores and answers.
    pub(crate) async fn usage_everywhere(&self, client: Client) -> v1::Usage {
        let (terms, roster) = (self.terms(client).await, self.roster());
        let servers = roster.servers.iter().filter(|server| server.stores);
        let all = join_all(servers.map(|server| self.ask_usage(server.key, (client, terms, None), USAGE_TIMEOUT)));
        v1::Usage { terms: encode(&terms).into(), servers: all.await.into_iter().flatten().collect() }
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
