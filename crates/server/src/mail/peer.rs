//! What servers ask of one another about mail.

use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tokio::sync::oneshot;
use tonic::Status;
use vinelog_core::{PublicKey, encode};
use vinelog_fair::Client;
use vinelog_mail::{Change, OVERHEAD_BYTES, Parcel, Verdict};
use vinelog_proto::v1::{self, Reason};
use vinelog_proto::{MAX_MAIL_MESSAGE_BYTES, carry_timeout};
use vinelog_registry::mail::{Addressee, Listed, MAX_BODY_BYTES, MAX_PAGE, MessageId};
use vinelog_registry::{Id, Ref};

use crate::fair::on_behalf;
use crate::node::Node;
use crate::peers::Lane;
use crate::refusal::{decode, invalid, refuse};

/// Each comment ends with the reply.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub(super) enum Request {
    /// Keeps parcels durably, as far as they fit: the verdicts on their rows.
    Keep(Vec<(Parcel, Fit)>),
    /// Lists a page of an inbox: what waits there.
    List(Ref, Option<Listed>),
    /// Asks which of these are or were in an inbox: each one's payer, and whether it was received.
    Look(Ref, Vec<MessageId>),
    /// Reads from an inbox: those that wait there, with their letters.
    Load(Ref, Vec<MessageId>),
    /// Lists the queue, of one sender or of all: a page of it.
    Queue(Option<Client>),
    /// Says that these users have new mail: nothing.
    Arrived(Vec<Id>),
    /// Says that the sender's copies of these are damaged: nothing.
    Recheck(Vec<MessageId>),
    /// Says that the sender may have lost any: nothing.
    RecheckAll,
}

/// What a parcel's rows need room in.
#[derive(Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub(super) enum Fit {
    /// Nothing, since they were accepted before.
    Always,
    /// A notice is not held to its payer's share.
    Inbox,
    InboxAndShare,
}

impl Node {
    /// `server` may be this one.
    pub(super) async fn ask_about_mail<T: BorshDeserialize>(
        self: &Arc<Self>,
        server: PublicKey,
        request: Request,
    ) -> Result<T, Status> {
        if server == self.key {
            return decode(&self.answer_about_mail(server, request).await?);
        }
        let packet = v1::Packet { content: encode(&request).into() };
        let limit: Duration =
            carry_timeout(if matches!(request, Request::Load(..)) { MAX_BODY_BYTES } else { packet.content.len() });
        let call = self.peers.call((server, Lane::Mail), limit, |peer| async move {
            peer.max_decoding_message_size(MAX_MAIL_MESSAGE_BYTES).mail(packet).await
        });
        decode(&self.while_up(server, Box::pin(call)).await?.content)
    }

    pub(crate) async fn answer_mail_server(
        self: &Arc<Self>,
        sender: PublicKey,
        request: &[u8],
    ) -> Result<Vec<u8>, Status> {
        self.answer_about_mail(sender, decode(request)?).await
    }

    /// Makes changes durably. `prepare` is called just before they are staged.
    pub(super) async fn change_mail(
        &self,
        prepare: impl FnOnce(&mut dyn FnMut(Vec<Change>)),
    ) -> Result<Vec<Vec<Verdict>>, Status> {
        let (sender, outcome) = oneshot::channel();
        let mut sender = Some(sender);
        prepare(&mut |changes| {
            let sender = sender.take();
            self.mail.room.stage(changes, move |verdicts| drop(sender.map(|sender| sender.send(verdicts))));
        });
        self.mail.commit_due.raise();
        outcome.await.map_err(|_| Reason::Failed.status("the server is stopping"))?.map_err(refuse)
    }

    async fn answer_about_mail(self: &Arc<Self>, sender: PublicKey, request: Request) -> Result<Vec<u8>, Status> {
        let roster = self.roster();
        let may_ask = match &request {
            Request::List(user, _) | Request::Look(user, _) | Request::Load(user, _) => {
                roster.holders(&user.registry).contains(&sender)
            }
            _ => roster.stores(&sender) && roster.stores(&self.key),
        };
        if !may_ask {
            return Err(Reason::NotAllowed
                .status("routers have no part in mail, and an inbox is read by its registry's servers"));
        }
        Ok(match request {
            Request::Look(_, ids) | Request::Load(_, ids) | Request::Recheck(ids) if ids.len() > MAX_PAGE => {
                return Err(invalid(format!("a request names up to {MAX_PAGE} messages")));
            }
            Request::Keep(parcels) => encode(&self.keep_parcels(parcels).await?),
            Request::List(user, after) => {
                encode(&self.with_mail(move |room| room.inbox(&user, after, MAX_PAGE)).await?)
            }
            Request::Look(user, ids) => encode(&self.with_mail(move |room| room.look(&user, &ids)).await?),
            Request::Load(user, ids) => {
                let (count, letters) = (ids.len(), self.with_mail(move |room| room.load(&user, &ids)).await?);
                if letters.len() < count {
                    self.mail.commit_due.raise();
                }
                encode(&letters)
            }
            Request::Queue(payer) => encode(&self.with_mail(move |room| room.queue(payer, MAX_PAGE)).await?),
            Request::RecheckAll => {
                let _ = self.news.users.send(None);
                Vec::new()
            }
            Request::Arrived(users) => encode(&self.mail.watchers.wake(users)),
            Request::Recheck(ids) => self
                .change_mail(|stage| stage(ids.into_iter().map(Change::Recheck).collect()))
                .await
                .map(|_| Vec::new())?,
        })
    }

    async fn keep_parcels(self: &Arc<Self>, parcels: Vec<(Parcel, Fit)>) -> Result<Vec<Vec<Verdict>>, Status> {
        let (mut changes, mut ids, mut bytes, mut is_queued) = (Vec::new(), Vec::new(), 0, false);
        // A new message takes its sender's turn, also where another server brings it.
        let payer = if let [(parcel, Fit::InboxAndShare)] = &parcels[..] { Some(parcel.payer) } else { None };
        for (parcel, fit) in parcels {
            let body_bytes = parcel.letter.as_ref().map(|letter| letter.body.len());
            body_bytes.iter().try_for_each(|bytes| self.check_disk(*bytes as u64))?;
            bytes += body_bytes.unwrap_or(0) + parcel.rows.len() * OVERHEAD_BYTES as usize;
            is_queued |= parcel.rows.iter().any(|row| !matches!(row.to, Addressee::Inbox(_)));
            let share_bytes = match fit {
                Fit::Always => None,
                Fit::Inbox => Some(u64::MAX),
                Fit::InboxAndShare => Some(self.mail_share(parcel.payer).await),
            };
            ids.push(parcel.id);
            changes.push(Change::Keep(parcel, share_bytes));
        }
        let node = self.clone();
        let keep = move |turn| async move {
            let verdicts = node.change_mail(|stage| {
                let mut moving = node.mail.moving.lock();
                ids.iter().for_each(|id| _ = moving.remove(id));
                stage(changes);
            });
            (verdicts.await, turn).0
        };
        let verdicts = on_behalf(payer, self.turns.staging.take(bytes, keep)).await;
        if is_queued {
            self.mail.queue_due.notify_one();
        }
        verdicts
    }
}
