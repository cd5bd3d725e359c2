//! Mail: sending it, and looking at the queue.

mod mailbox;

use std::time::{Duration, Instant};

use borsh::BorshDeserialize;
use jiff::Timestamp;
use tonic::{Request, Response, Status};
use vinelog_core::LogId;
use vinelog_core::limits::MAX_NAME_BYTES;
use vinelog_proto::v1::{self, Reason};
use vinelog_proto::{UNLESS_CUT_OFF, carry_timeout};
use vinelog_registry::mail::{MAX_BODY_BYTES, MAX_NAMES, MessageId};

pub use mailbox::{Mailbox, Message};

use crate::error::quoted;
use crate::link::{Channel, Failure, printable};
use crate::registry::other_answer;
use crate::route::Whom;
use crate::{Client, Error, Result};

/// After only servers that are cut off have answered, no other is waited for during this time.
const ANY_SERVER_FOR: Duration = Duration::from_secs(10);

/// A message that has yet to reach some inbox.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Queued {
    /// Its id.
    pub id: MessageId,
    /// Its sender.
    pub from: String,
    /// When it was accepted.
    pub time: Timestamp,
    /// What it waits for, once it has been tried.
    pub cause: Option<String>,
}

impl Queued {
    /// The most that [`Client::mail_queue`] returns.
    pub const MAX_LISTED: usize = vinelog_registry::mail::MAX_PAGE;
}

impl Client {
    /// Sends a message to users and groups. Once this returns, it reaches each of their inboxes once, or comes back.
    pub async fn send_mail(&self, to: &[impl AsRef<str>], body: impl Into<Vec<u8>>) -> Result<MessageId> {
        self.send_mail_once(&hex::encode(vinelog_core::random::<16>()), to, body).await
    }

    /// The same, under a token of your own. For a week, sending the same again with it adds nothing, so that is safe after
    /// [`Error::Unknown`].
    pub async fn send_mail_once(
        &self,
        token: &str,
        to: &[impl AsRef<str>],
        body: impl Into<Vec<u8>>,
    ) -> Result<MessageId> {
        let body: Vec<u8> = body.into();
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::BadInput(format!("a message has up to 25 MiB, and this has {} bytes", body.len())));
        }
        if !(1..=MAX_NAMES).contains(&to.len()) || !(1..=MAX_NAME_BYTES).contains(&token.len()) {
            return Err(Error::BadInput(format!(
                "a message has from 1 to {MAX_NAMES} names, and a token of up to 255 bytes"
            )));
        }
        let me = self.author().await?.at;
        let full = |name: &str| {
            Ok(if name.parse::<LogId>().is_ok() { name.to_owned() } else { self.parse_name(name)?.to_string() })
        };
        let to = to.iter().map(|name| full(name.as_ref())).collect::<Result<Vec<_>>>()?;
        let (id, limit) = (MessageId::sent(&me, token.as_bytes(), &to, &body), carry_timeout(body.len()));
        let request = v1::SendRequest { token: token.as_bytes().to_vec().into(), to, body: body.into() };
        let send = |channel: Channel| {
            let request = request.clone();
            async move { channel.mail().send(request).await }
        };
        match self.call_to_change(Whom::Storing(me.registry), limit, send).await {
            Ok(_) => Ok(id),
            Err((_, true)) => Err(Error::Unknown(format!(
                "a server was lost while it took the message\nhint: send the same again with --token {}, which never makes two",
                quoted(token)
            ))),
            Err((Failure::Refused(refusal, message), _)) if refusal.reason() == Reason::Invalid => {
                Err(Error::BadInput(message))
            }
            Err((failure, _)) => Err(failure.into()),
        }
    }

    /// Up to 1,000 of this user's messages that have yet to reach some inbox. The network's administrators get everyone's.
    pub async fn mail_queue(&self) -> Result<Vec<Queued>> {
        let ask = |channel: Channel| async move { channel.mail().queue(v1::HelloRequest {}).await };
        let (_, reply) = self.call(Whom::Storing(self.author().await?.at.registry), ask).await?;
        let describe = |queued: vinelog_registry::mail::Queued| Queued {
            id: queued.id,
            from: one_line(&queued.from),
            time: timestamp(queued.time_us),
            cause: Some(one_line(&queued.cause)).filter(|cause| !cause.is_empty()),
        };
        Ok(decode::<Vec<_>>(&reply)?.into_iter().map(describe).collect())
    }

    /// Asks a server of this user's registry about their inbox. One that is cut off from the registry's majority may lack new
    /// mail and the receipts of old, so it will do only if no other answers.
    async fn ask_inbox<M: Clone, T, F>(
        &self,
        limit: Duration,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<(Channel, T)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let whom = Whom::Registry(self.author().await?.at.registry);
        let mut takes_any = self.0.inbox_cut_off_at.lock().is_some_and(|at| at.elapsed() < ANY_SERVER_FOR);
        loop {
            let ask = |channel| {
                let mut request = Request::new(message.clone());
                if !takes_any {
                    request.metadata_mut().insert(UNLESS_CUT_OFF, 1.into());
                }
                send(channel, request)
            };
            match self.call_to_change(whom, limit, ask).await {
                Err((failure, _)) if !takes_any && failure.reason() == Some(Reason::TryLater) => {}
                outcome => return outcome.map_err(|(failure, _)| failure.into()),
            }
            *self.0.inbox_cut_off_at.lock() = Some(Instant::now());
            takes_any = true;
        }
    }
}

fn decode<T: BorshDeserialize>(packet: &v1::Packet) -> Result<T> {
    T::try_from_slice(&packet.content).map_err(|_| other_answer())
}

fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

fn timestamp(time_us: u64) -> Timestamp {
    i64::try_from(time_us).ok().and_then(|time_us| Timestamp::from_microsecond(time_us).ok()).unwrap_or(Timestamp::MAX)
}
