//! The service that changes and asks the registries.

use std::sync::Arc;
use std::time::Duration;

use tonic::{Request, Response};
use vinelog_core::{LogId, encode};
use vinelog_proto::v1::registry_server::Registry;
use vinelog_proto::v1::{self, Reason};
use vinelog_registrar::SubmitError;
use vinelog_registry::{Caller, Id, Kind, Op, Question, SignedChange, View};

use crate::access::Peer;
use crate::logs::Reply;
use crate::node::Node;
use crate::refusal::{decode, invalid, registry_refusal};

pub(crate) struct RegistryService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Registry for RegistryService {
    async fn hello(&self, _: Request<v1::HelloRequest>) -> Reply<v1::HelloReply> {
        Ok(Response::new(v1::HelloReply { network: self.0.network.0.to_vec().into() }))
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::Submitted> {
        let (node, (peer, request)) = (&self.0, Peer::of(request));
        let signed: SignedChange = decode(&request.change)?;
        let password = (!request.password.is_empty()).then(|| decode(&request.password)).transpose()?;
        let change = signed.decode().map_err(invalid)?;
        // Otherwise a change that was once refused could be made later, by anyone who saw it.
        if peer.key != Some(change.device) {
            return Err(Reason::NotAllowed.status("a change must come from the device that signed it"));
        }
        // Rights can be ended on a full disk, and deleting or adding a server makes room.
        if !change.op.removes()
            && !matches!(change.op, Op::InviteServer(_) | Op::Enlist { .. } | Op::Drain(_) | Op::SetShare { .. })
        {
            node.admit_change(&change, request.change.len() as u64).await?;
        }
        let position = node.registrar.submit(signed, password).await.map_err(|error| match error {
            SubmitError::Refused(refusal) => registry_refusal(refusal),
            in_doubt => Reason::Failed.status(in_doubt.to_string()),
        })?;
        if let Op::CreateLog { registry, descriptor, .. } = change.op {
            // If this fails, the log's first use tries again.
            let _ = node.voter(Id::from(LogId::of(&descriptor.metadata)).of(Kind::Log, registry)).await;
        }
        Ok(Response::new(v1::Submitted { position }))
    }

    async fn ask(&self, request: Request<v1::AskRequest>) -> Reply<v1::AskReply> {
        let (node, (peer, request)) = (&self.0, Peer::of(request));
        let (question, rights): (Question, _) = (decode(&request.question)?, node.news.rights_count());
        let registry = vinelog_proto::array(&request.registry).map_or(node.network, Id);
        let limit = if question.is_about_keys() { node.settings.stale_limit } else { Duration::MAX };
        // Finding out who asks reads other registries, on which these answers do not depend.
        let peer = if matches!(question, Question::Servers | Question::Placement(_)) { peer.nameless() } else { peer };
        let answer = move |view: &View<'_>, caller: Option<&Caller>| {
            let position = view.position(registry)?;
            Ok((vinelog_registry::answer(view, caller, &question)?, position))
        };
        let reading = node.read_as(&peer, answer).await;
        let stale_ms = reading.stale.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX));
        let (answer, position) = reading.within(limit).map_err(registry_refusal)?;
        // Catching up with the registries may have brought a change of rights, which the answer may or may not have.
        let rights =
            if rights == node.news.rights_count() { rights } else { u64::from_le_bytes(vinelog_core::random()) };
        let answer = encode(&answer);
        peer.reply(answer.len(), v1::AskReply { answer: answer.into(), rights, position, stale_ms })
    }

    async fn prove(&self, request: Request<v1::ProveRequest>) -> Reply<v1::ProveReply> {
        let (peer, v1::ProveRequest { changes, with_cited }) = Peer::of(request);
        let wanted = decode(&changes)?;
        let reading = self.0.registries(move |view| vinelog_registry::records(view, wanted, with_cited)).await;
        let records = encode(&reading.value.map_err(registry_refusal)?);
        peer.reply(records.len(), v1::ProveReply { records: records.into(), is_stale: reading.stale.is_some() })
    }

    async fn authenticate(&self, request: Request<v1::AuthenticateRequest>) -> Reply<v1::Done> {
        let (peer, request) = Peer::of(request);
        self.0
            .authenticate(&peer, None, decode(&request.user)?, request.password)
            .await
            .map(|_| Response::new(v1::Done {}))
    }
}
