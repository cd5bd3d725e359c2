//! The service that readers call.

use std::sync::Arc;

use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use vinelog_core::tree::TimeSpan;
use vinelog_core::{MAIN_REGISTRY, Name, Pattern, encode};
use vinelog_proto::log_id;
use vinelog_proto::v1::logs_server::Logs;
use vinelog_proto::v1::{self, resolve_request};

use crate::node::{Node, Peer, blocking};
use crate::refusal::invalid;
use crate::{listing, reading};

pub(crate) struct LogsService(pub(crate) Arc<Node>);

pub(crate) type Reply<T> = Result<Response<T>, Status>;
pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl Logs for LogsService {
    type ListStream = Replies<v1::Listing>;
    type ReadStream = Replies<v1::ReadReply>;

    async fn hello(&self, _: Request<v1::HelloRequest>) -> Reply<v1::HelloReply> {
        Ok(Response::new(v1::HelloReply { founder: self.0.founder.0.to_vec().into() }))
    }

    async fn resolve(&self, request: Request<v1::ResolveRequest>) -> Reply<v1::ResolveReply> {
        let (peer, request) = Peer::of(request);
        let (id, asked_for) = match request.log.ok_or_else(|| invalid("no log is named"))? {
            resolve_request::Log::Name(name) => {
                let name = Name::parse(&name, MAIN_REGISTRY).map_err(invalid)?;
                (self.0.names.read().id(&name), log_id(&request.pinned).ok())
            }
            resolve_request::Log::Id(id) => log_id(&id).map(|id| (Some(id), Some(id))).map_err(invalid)?,
        };
        let (mut reply, log) = (v1::ResolveReply::default(), id.and_then(|id| self.0.store.log(&id)));
        if let Some(log) = &log {
            reply.descriptor = encode(self.0.log(&log.id().0, &peer)?.descriptor()).into();
        }
        if let Some(asked_for) = asked_for.filter(|id| log.is_none_or(|log| log.id() != *id)) {
            let node = self.0.clone();
            let deletion = blocking(move || node.store.deletion(&asked_for)).await;
            reply.deletion = deletion.map(|deletion| encode(&deletion)).unwrap_or_default().into();
        }
        Ok(Response::new(reply))
    }

    async fn list(&self, request: Request<v1::ListRequest>) -> Reply<Self::ListStream> {
        let (peer, request) = Peer::of(request);
        let pattern = Pattern::parse(&request.pattern, MAIN_REGISTRY).map_err(invalid)?;
        Ok(Response::new(listing::stream(self.0.clone(), peer, pattern, request.watch)))
    }

    async fn get_head(&self, request: Request<v1::HeadRequest>) -> Reply<v1::HeadReply> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer)?;
        let reply = self.0.view(&log, move |view| {
            Ok(v1::HeadReply { head: Some(reading::head(view, request.known_size)?), tree: encode(view.tree()).into() })
        });
        reply.await.map(Response::new)
    }

    async fn get_consistency(&self, request: Request<v1::ConsistencyRequest>) -> Reply<v1::Consistency> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer)?;
        let reply = self.0.view(&log, move |view| reading::consistency(view, request.old_size, request.new_size));
        reply.await.map(Response::new)
    }

    async fn read(&self, request: Request<v1::ReadRequest>) -> Reply<Self::ReadStream> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer)?;
        Ok(Response::new(reading::stream(self.0.clone(), peer, log, request)))
    }

    async fn locate(&self, request: Request<v1::LocateRequest>) -> Reply<v1::LocateReply> {
        let (peer, request) = Peer::of(request);
        let log = self.0.log(&request.log, &peer)?;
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
