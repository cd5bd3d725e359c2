//! The service that sends and fetches mail.

use std::sync::Arc;

use tonic::{Request, Response, Status};
use vinelog_core::encode;
use vinelog_core::limits::MAX_NAME_BYTES;
use vinelog_proto::v1::mail_server::Mail;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::Ref;
use vinelog_registry::mail::Form;

use super::inbox::Inboxes;
use crate::access::Peer;
use crate::fair::Use;
use crate::logs::{Replies, Reply};
use crate::node::Node;
use crate::refusal::{decode, invalid, later};

pub(crate) struct MailService(pub(crate) Arc<Node>);

#[tonic::async_trait]
impl Mail for MailService {
    type WatchStream = Replies<v1::Done>;

    async fn send(&self, request: Request<v1::SendRequest>) -> Reply<v1::Done> {
        let (_, user, v1::SendRequest { token, to, body }) = self.caller(request).await?;
        if token.len() > MAX_NAME_BYTES {
            return Err(invalid(format!("a message's token has up to {MAX_NAME_BYTES} bytes")));
        }
        self.0
            .accept_mail(user, token.into(), to, (Form::Opaque, body.into()))
            .await
            .map(|_| Response::new(v1::Done {}))
    }

    async fn list(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let (peer, inboxes, request) = self.inboxes(request).await?;
        packet(&peer, &inboxes.list(decode(&request.content)?).await?)
    }

    async fn load(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let (peer, inboxes, request) = self.inboxes(request).await?;
        let mut held = peer.account.hold_patiently(Use::Mail, vinelog_proto::MAX_MAIL_MESSAGE_BYTES).await?;
        let content = encode(&inboxes.load(decode(&request.content)?).await?);
        peer.account.hold_instead(&mut held, Use::Mail, content.len())?;
        Ok(held.lasting_for(v1::Packet { content: content.into() }))
    }

    async fn receive(&self, request: Request<v1::Packet>) -> Reply<v1::Packet> {
        let (peer, inboxes, request) = self.inboxes(request).await?;
        packet(&peer, &inboxes.receive(decode(&request.content)?).await?)
    }

    async fn watch(&self, request: Request<v1::HelloRequest>) -> Reply<Self::WatchStream> {
        let (peer, Inboxes { user, .. }, _) = self.inboxes(request).await?;
        Ok(Response::new(self.0.clone().watch_mail(peer, user)))
    }

    async fn queue(&self, request: Request<v1::HelloRequest>) -> Reply<v1::Packet> {
        let (peer, user, _) = self.caller(request).await?;
        packet(&peer, &self.0.queue_of(user).await?)
    }
}

impl MailService {
    /// A server that is cut off may lack new mail and receipts, so a client first looks for one that is not.
    async fn inboxes<T>(&self, request: Request<T>) -> Result<(Peer, Inboxes<'_>, T), Status> {
        let must_be_current = request.metadata().contains_key(vinelog_proto::UNLESS_CUT_OFF);
        let (peer, user, request) = self.caller(request).await?;
        let inboxes = self.0.inboxes(user).await?;
        if must_be_current && !inboxes.is_current {
            return Err(later("this server is cut off from your registry"));
        }
        Ok((peer, inboxes, request))
    }

    async fn caller<T>(&self, request: Request<T>) -> Result<(Peer, Ref, T), Status> {
        let (node, (peer, request)) = (&self.0, Peer::of(request));
        let user = node.registered(&peer).await?.0.user;
        if user.registry == node.network {
            return Err(Reason::NotAllowed.status("a server sends no mail as a user"));
        }
        if node.roster().stores(&node.key) {
            Ok((peer, user, request))
        } else {
            Err(Reason::Moved.status("a router has no part in mail"))
        }
    }
}

fn packet(peer: &Peer, content: &impl borsh::BorshSerialize) -> Reply<v1::Packet> {
    let content = encode(content);
    peer.reply(content.len(), v1::Packet { content: content.into() })
}
