//! The service that readers call.

use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use vinelog_core::tree::TimeSpan;
use vinelog_core::{MAIN_REGISTRY, Pattern, encode};
use vinelog_proto::v1;
use vinelog_proto::v1::logs_server::Logs;

use crate::access::{Peer, Right};
use crate::node::Node;
use crate::refusal::{decode, invalid};
use crate::{listing, reading};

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
        let log = self.0.log(&request.log, &peer, Right::Read).await?;
        let reply = self.0.view(&log, move |view| {
            Ok(v1::HeadReply { head: Some(reading::head(view, request.known_size)?), tree: encode(view.tree()).into() })
        });
        reply.await.map(Response::new)
    }

    async fn get_consistency(&self, request: Request<v1::ConsistencyRequest>) -> Reply<v1::Consistency> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer, Right::Read).await?;
        let reply = self.0.view(&log, move |view| reading::consistency(view, request.old_size, request.new_size));
        reply.await.map(Response::new)
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Reply<Self::ReadStream> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer, Right::Read).await?;
        Ok(Response::new(reading::stream(self.0.clone(), peer, log, request)))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Reply<v1::LocateReply> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer, Right::Read).await?;
        let reply = self.0.view(&log, move |view| {
            let wanted = TimeSpan { min: request.min_time_ns, max: request.max_time_ns };
            let (ordered, proof) = view.locate(request.from, wanted)?;
            Ok(v1::LocateReply {
                head: Some(reading::head(view, request.known_size)?),
                ordered_from: ordered.start,
                ordered_to: ordered.end,
                time_proof: encode(&proof).into(),
            })
        });
        reply.await.map(Response::new)
    }
}
