//! The service that changes and asks the registries.

use std::sync::Arc;

use tonic::{Request, Response};
use vinelog_core::encode;
use vinelog_proto::v1::registry_server::Registry;
use vinelog_proto::v1::{self, Reason};
use vinelog_registrar::SubmitError;
use vinelog_registry::{Op, Question, SignedChange};

use crate::access::{Peer, Right};
use crate::logs::Reply;
use crate::node::{Node, wall_ms};
use crate::refusal::{decode, invalid, refuse, registry_refusal};

pub(crate) struct RegistryService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Registry for RegistryService {
    async fn hello(&self, _: Request<v1::HelloRequest>) -> Reply<v1::HelloReply> {
        Ok(Response::new(v1::HelloReply { network: self.0.network.0.to_vec().into() }))
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::Done> {
        let (node, (peer, request)) = (&self.0, Peer::of(request));
        let signed: SignedChange = decode(&request.change)?;
        let password = (!request.password.is_empty()).then(|| decode(&request.password)).transpose()?;
        let change = signed.decode().map_err(invalid)?;
        // Otherwise a change that was once refused could be made later, by anyone who saw it.
        if peer.key != Some(change.device) {
            return Err(Reason::NotAllowed.status("a change must come from the device that signed it"));
        }
        // Rights can be ended on a full disk, and deleting makes room.
        if !change.op.removes() {
            node.store.check_room(0).map_err(refuse)?;
        }
        node.registrar.submit(signed, password, wall_ms()).await.map_err(|error| match error {
            SubmitError::Refused(refusal) => registry_refusal(refusal),
            in_doubt => Reason::Failed.status(in_doubt.to_string()),
        })?;
        if let Op::CreateLog { descriptor, .. } = change.op {
            // If this fails, the log's first use tries again.
            let _ = node.log(&vinelog_core::LogId::of(&descriptor.metadata).0, &peer, Right::Read).await;
        }
        Ok(Response::new(v1::Done {}))
    }

    async fn ask(&self, request: Request<v1::AskRequest>) -> Reply<v1::AskReply> {
        let (peer, request) = Peer::of(request);
        let (question, rights): (Question, _) = (decode(&request.question)?, self.0.news.rights_count());
        let answer =
            self.0.as_caller(&peer, move |view, caller| vinelog_registry::answer(view, caller, &question)).await?;
        Ok(Response::new(v1::AskReply { answer: encode(&answer).into(), rights }))
    }

    async fn prove(&self, request: Request<v1::ProveRequest>) -> Reply<v1::ProveReply> {
        let (wanted, with_cited) = (decode(&request.get_ref().changes)?, request.get_ref().with_cited);
        let records = self.0.registries(move |view| vinelog_registry::records(view, wanted, with_cited)).await;
        Ok(Response::new(v1::ProveReply { records: encode(&records.map_err(registry_refusal)?).into() }))
    }

    async fn authenticate(&self, request: Request<v1::AuthenticateRequest>) -> Reply<v1::Done> {
        let (peer, request) = Peer::of(request);
        self.0.authenticate(&peer, decode(&request.user)?, request.password).await.map(|()| Response::new(v1::Done {}))
    }
}
