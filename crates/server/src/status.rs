//! The service that tells of the other servers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tonic::{Request, Response};
use vinelog_proto::v1;
use vinelog_proto::v1::network_server::Network;
use vinelog_registry::{Id, Refusal, Roster, Server, View};

use crate::access::Peer;
use crate::logs::{Replies, Reply};
use crate::node::{Node, blocking};
use crate::peers::Lane;
use crate::refusal::registry_refusal;

const REPORT_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct NetworkService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Network for NetworkService {
    type WatchStream = Replies<v1::Done>;

    async fn watch(&self, request: Request<v1::Known>) -> Reply<Self::WatchStream> {
        let (mut rosters, position) = (self.0.registrar.watch_roster(), request.get_ref().position);
        Ok(Response::new(Box::pin(async_stream::stream! {
            let mut known = Some(rosters.borrow().clone()).filter(|roster| roster.position <= position);
            loop {
                let roster = rosters.borrow_and_update().clone();
                // A restart changes the roster too, and is no cause for all clients to ask.
                let is_same = |known: Arc<Roster>| {
                    known.registries == roster.registries && Roster::contacts(&known.servers) == Roster::contacts(&roster.servers)
                };
                if !known.replace(roster.clone()).is_some_and(is_same) {
                    yield Ok(v1::Done {});
                }
                if rosters.changed().await.is_err() {
                    return;
                }
            }
        })))
    }

    async fn whereis(&self, request: Request<v1::Signpost>) -> Reply<v1::Signpost> {
        Ok(Response::new(self.0.whereis(request.into_inner().log).await))
    }

    async fn get_usage(&self, request: Request<v1::HelloRequest>) -> Reply<v1::Usage> {
        let (caller, _) = self.0.registered(&Peer::of(request).0).await?;
        Ok(Response::new(self.0.usage_everywhere(caller.user.client()).await))
    }

    async fn list_usage(&self, request: Request<v1::HelloRequest>) -> Reply<v1::UsageList> {
        let (caller, _) = self.0.registered(&Peer::of(request).0).await?;
        Ok(Response::new(v1::UsageList { clients: self.0.usage_of_heaviest(caller.user).await? }))
    }

    async fn status(&self, request: Request<v1::HelloRequest>) -> Reply<v1::Reports> {
        let (node, roster) = (&self.0, self.0.roster());
        let is_registered = |_: &View<'_>, caller: Option<&_>| caller.map(drop).ok_or_else(Refusal::stranger);
        // This is most needed when registries cannot be read, so only one who is known to be a stranger is refused.
        let caller = node.read_as(&Peer::of(request).0, is_registered).await;
        if let Err(stranger @ Refusal::NotAllowed(_)) = caller.value {
            return Err(registry_refusal(stranger));
        }
        let ask = async |server: &Server| {
            let describe =
                |mut peer: v1::peers_client::PeersClient<_>| async move { peer.describe(v1::HelloRequest {}).await };
            let report = match server.key == node.key {
                true => node.describe().await,
                false => node.peers.call((server.key, Lane::Control), REPORT_TIMEOUT, describe).await.ok()?,
            };
            Some(v1::Report { server: server.key.0.to_vec().into(), ..report })
        };
        let reports = join_all(roster.servers.iter().map(ask)).await;
        Ok(Response::new(v1::Reports { reports: reports.into_iter().flatten().collect() }))
    }
}

impl Node {
    pub(crate) async fn describe(self: &Arc<Self>) -> v1::Report {
        let node = self.clone();
        blocking(move || {
            let ((logs_behind, records_behind), (followers, upstreams)) =
                (node.replicas.lag(&node.key), node.relays.counts());
            let copy = |(id, position, votes): (Id, _, _)| v1::RegistryCopy {
                registry: id.0.to_vec().into(),
                position,
                votes,
            };
            v1::Report {
                server: node.key.0.to_vec().into(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                logs: node.store.logs().iter().filter(|log| log.size() > 0).count() as u64,
                logs_behind,
                records_behind,
                registries: node.registrar.copies().into_iter().map(copy).collect(),
                followers,
                upstreams,
                values: node.values.shelf.count(),
                // A server that cannot tell must not pass for drained.
                messages: node.mail.room.waiting().unwrap_or(1),
            }
        })
        .await
    }
}
