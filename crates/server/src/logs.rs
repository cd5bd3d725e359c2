//! The service that readers call.

use std::sync::Arc;

use futures::future::join_all;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use vinelog_core::tree::TimeSpan;
use vinelog_core::{MAIN_REGISTRY, Pattern, PublicKey, encode};
use vinelog_proto::v1;
use vinelog_proto::v1::logs_server::Logs;

use crate::access::{Peer, Right};
use crate::fair::Outflow;
use crate::node::Node;
use crate::refusal::{decode, invalid, reason};
use crate::replicas::Replica;
use crate::{listing, reading, relay};

pub(crate) struct LogsService(pub(crate) Arc<Node>);

pub(crate) type Reply<T> = Result<Response<T>, Status>;
pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Logs for LogsService {
    type ListStream = Replies<v1::Listing>;
    type ReadStream = Replies<v1::ReadReply>;

    async fn list(&self, request: Request<v1::ListRequest>) -> Reply<Self::ListStream> {
        let (peer, request) = Peer::of(request);
        let pattern = Pattern::parse(&request.pattern, MAIN_REGISTRY).map_err(invalid)?;
        let owner = decode(&request.owner)?;
        Ok(Response::new(listing::stream(self.0.clone(), peer, owner, pattern, request.watch)))
    }

    async fn get_head(&self, request: Request<v1::HeadRequest>) -> Reply<v1::HeadReply> {
        let (peer, request) = Peer::of(request);
        let (replica, known_size) = (self.0.readable(&request.log, &peer).await?, request.known_size);
        let reply = self.0.view_settled(&replica, move |view| {
            Ok(v1::HeadReply {
                head: Some(reading::head(view, view.head(), known_size)?),
                tree: encode(view.tree()).into(),
            })
        });
        reply.await.map(Response::new)
    }

    async fn get_consistency(&self, request: Request<v1::ConsistencyRequest>) -> Reply<v1::Consistency> {
        let (peer, v1::ConsistencyRequest { log, old_size, new_size }) = Peer::of(request);
        let replica = self.0.readable(&log, &peer).await?;
        let reply = self.0.view_settled(&replica, move |view| reading::consistency(view, old_size, new_size));
        reply.await.map(Response::new)
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Reply<Self::ReadStream> {
        let (node, (peer, request)) = (self.0.clone(), Peer::of(request));
        let at = node.allow(&request.log, &peer, Right::Read).await?;
        Ok(Outflow::response(match node.voter(at).await {
            Ok(replica) => {
                reading::stream(node.clone(), Some(peer), replica.clone(), node.settle(&replica).await?.head(), request)
            }
            Err(moved) if request.follow && reason(&moved) == v1::Reason::Moved => {
                relay::stream(node, peer, at, request)
            }
            Err(refusal) => return Err(refusal),
        }))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Reply<v1::LocateReply> {
        let (peer, v1::LocateRequest { log, known_size, from, min_time_ns, max_time_ns }) = Peer::of(request);
        let replica = self.0.readable(&log, &peer).await?;
        let reply = self.0.view_settled(&replica, move |view| {
            let (ordered, proof) = view.locate(from, TimeSpan { min: min_time_ns, max: max_time_ns })?;
            Ok(v1::LocateReply {
                head: Some(reading::head(view, view.head(), known_size)?),
                ordered_from: ordered.start,
                ordered_to: ordered.end,
                time_proof: encode(&proof).into(),
            })
        });
        reply.await.map(Response::new)
    }

    async fn survey(&self, request: Request<v1::HeadRequest>) -> Reply<v1::Replicas> {
        let (peer, request) = Peer::of(request);
        let at = self.0.allow(&request.log, &peer, Right::Read).await?;
        let placement = self.0.placement(at).await?.value.0;
        let describe = async |server: &PublicKey| v1::Replica {
            server: server.0.to_vec().into(),
            counts: placement.counts(server),
            size: self
                .0
                .inspect(*server, at, &placement, 0)
                .await
                .ok()
                .and_then(|holding| Some(holding.checkpoint?.size)),
        };
        Ok(Response::new(v1::Replicas { replicas: join_all(placement.members().map(describe)).await }))
    }
}

impl Node {
    async fn readable(self: &Arc<Self>, id: &[u8], peer: &Peer) -> Result<Arc<Replica>, Status> {
        self.voter(self.allow(id, peer, Right::Read).await?).await
    }
}
