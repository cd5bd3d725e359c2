//! The service that other servers call.

use std::sync::Arc;

use futures::FutureExt;
use tonic::{Request, Response, Streaming};
use vinelog_core::PublicKey;
use vinelog_proto::v1;
use vinelog_proto::v1::peers_server::Peers;

use super::parse_placed;
use crate::fair::Outflow;
use crate::logs::{Replies, Reply};
use crate::node::Node;
use crate::reading;
use crate::refusal::{decode, later};
use crate::writes::in_order;

/// The server at the other end is a member of `gv@gv`.
pub(crate) struct PeersService {
    pub(crate) node: Arc<Node>,
    pub(crate) sender: PublicKey,
}

#[tonic::async_trait]
impl Peers for PeersService {
    type CopyStream = Replies<v1::Verdict>;
    type FollowStream = Replies<v1::ReadReply>;

    async fn registrar(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let content = self.node.registrar.answer(self.sender, &request.into_inner().content).await.into();
        Ok(Response::new(v1::Packet { content }))
    }

    async fn copy(&self, request: Request<Streaming<v1::Copied>>) -> Reply<Self::CopyStream> {
        let (node, sender) = (self.node.clone(), self.sender);
        Ok(Response::new(in_order(request.into_inner(), move |batch| node.clone().take_copy(sender, batch).map(Ok))))
    }

    async fn hold(&self, request: Request<v1::HoldRequest>) -> Reply<v1::Holding> {
        self.node.hold(self.sender, request.into_inner()).await.map(Response::new)
    }

    async fn inspect(&self, request: Request<v1::InspectRequest>) -> Reply<v1::Holding> {
        self.node.answer_inspection(request.into_inner()).await.map(Response::new)
    }

    async fn pull(&self, request: Request<v1::PullRequest>) -> Reply<v1::PullReply> {
        self.node.give_batches(self.sender, request.into_inner()).await.map(Response::new)
    }

    async fn tell(&self, request: Request<v1::Tidings>) -> Reply<v1::Tidings> {
        Ok(Response::new(self.node.hear(self.sender, request.into_inner()).await))
    }

    async fn settle(&self, request: Request<v1::Placed>) -> Reply<v1::Checkpoint> {
        self.node.settle_placed(request.into_inner()).await.map(Response::new)
    }

    async fn dispute(&self, request: Request<v1::Placed>) -> Reply<v1::Done> {
        self.node.take_dispute(parse_placed(Some(request.get_ref()))?.0);
        Ok(Response::new(v1::Done {}))
    }

    async fn follow(&self, request: Request<v1::Placed>) -> Reply<Self::FollowStream> {
        let replica = self.node.voter(parse_placed(Some(request.get_ref()))?.0).await?;
        let settled = self.node.settle(&replica).await?.head();
        let from_now =
            v1::ReadRequest { from: settled.checkpoint.size, to: u64::MAX, follow: true, ..Default::default() };
        Ok(Outflow::response(reading::stream(self.node.clone(), None, replica, settled, from_now)))
    }

    async fn fetch(&self, request: Request<v1::FetchRequest>) -> Reply<v1::ReadReply> {
        let replica = self.node.voter(parse_placed(request.get_ref().placed.as_ref())?.0).await?;
        // A router must not be able to show what may yet be taken back.
        let size = request.get_ref().checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.size);
        if replica.settled_size() < Some(size) && self.node.settle(&replica).await?.tree().size() < size {
            return Err(later("no majority holds that checkpoint"));
        }
        reading::fetch(&self.node, &replica, request.into_inner()).await.map(Response::new)
    }

    async fn post(&self, request: Request<v1::Signposts>) -> Reply<v1::Done> {
        self.node.keep_signposts(&request.into_inner());
        Ok(Response::new(v1::Done {}))
    }

    async fn lookup(&self, request: Request<v1::Signpost>) -> Reply<v1::Signpost> {
        Ok(Response::new(self.node.signposts.read(request.into_inner())))
    }

    async fn values(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let content = self.node.answer_holder(self.sender, &request.into_inner().content).await?.into();
        Ok(Response::new(v1::Packet { content }))
    }

    async fn mail(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let content = self.node.answer_mail_server(self.sender, &request.into_inner().content).await?.into();
        Ok(Response::new(v1::Packet { content }))
    }

    async fn usage(&self, request: Request<v1::Packet>) -> Reply<v1::ServerUsage> {
        Ok(Response::new(self.node.usage_here(decode(&request.into_inner().content)?)))
    }

    async fn heaviest(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let registries: Vec<[u8; 32]> = decode(&request.into_inner().content)?;
        Ok(Response::new(v1::Packet { content: vinelog_core::encode(&self.node.heaviest_here(&registries)).into() }))
    }

    async fn describe(&self, _: Request<v1::HelloRequest>) -> Reply<v1::Report> {
        Ok(Response::new(self.node.describe().await))
    }
}
