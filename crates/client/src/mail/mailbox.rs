//! Fetching mail from all of a user's inboxes, each message once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use tonic::Streaming;
use vinelog_core::encode;
use vinelog_proto::{carry_timeout, v1};
use vinelog_registry::mail::{Form, Letter, Listed, MAX_PAGE, MAX_PAGE_BYTES, MessageId};

use super::{decode, one_line, timestamp};
use crate::home::MailTurn;
use crate::link::{ANSWER_TIMEOUT, Backoff, Channel};
use crate::registry::other_answer;
use crate::{Client, Error, ErrorKind, Notice, Result, blocking};

/// One message.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Message {
    /// Its id.
    pub id: MessageId,
    /// Its sender, by the word of the servers. A notice is from a server.
    pub from: String,
    /// The names that it was sent to.
    pub to: Vec<String>,
    /// When a server accepted it.
    pub time: Timestamp,
    /// The message that it brings back, if it does.
    pub returns: Option<MessageId>,
    /// Its body.
    pub body: Vec<u8>,
}

/// This user's mail, the oldest first. A message stays on the servers until it is acknowledged.
pub struct Mailbox {
    client: Client,
    follows: bool,
    /// How many more are passed over.
    to_skip: usize,
    /// What has been handed out and not acknowledged.
    shown: HashSet<MessageId>,
    /// How far the inbox has been listed since it was last begun.
    after: Option<Listed>,
    listed: VecDeque<Listed>,
    /// What the caller has yet to acknowledge of the last page.
    in_hand: HashSet<MessageId>,
    /// Other readers of this home wait from a listing until all of it is acknowledged, or more is asked for.
    turn: Option<MailTurn>,
    watch: Option<(Channel, Streaming<v1::Done>)>,
}

impl Client {
    /// The mail that waits for this user.
    pub fn mailbox(&self) -> Mailbox {
        let (shown, listed) = Default::default();
        Mailbox {
            client: self.clone(),
            follows: false,
            to_skip: 0,
            shown,
            after: None,
            listed,
            in_hand: HashSet::new(),
            turn: None,
            watch: None,
        }
    }

    /// How many messages wait for this user.
    pub async fn poll_mail(&self) -> Result<u64> {
        Ok(self.waiting_mail().await?.len() as u64)
    }

    /// Has the servers delete a message that waits for this user, as [`Mailbox::acknowledge`] does.
    pub async fn delete_mail(&self, id: MessageId) -> Result<()> {
        let Some(time_us) = self.waiting_mail().await?.remove(&id) else {
            return Err(Error::NotFound(format!("no message {id} waits in the inbox")));
        };
        self.mailbox().acknowledge_all(vec![(id, time_us)]).await
    }

    /// Each with the time at which it was accepted.
    async fn waiting_mail(&self) -> Result<HashMap<MessageId, u64>> {
        let (home, mut after, mut waiting) = (self.home().clone(), None, HashMap::new());
        let received = blocking(move || home.receipts()).await?;
        loop {
            let (_, page) = self.list_mail(after).await?;
            let Some(last) = page.last() else { return Ok(waiting) };
            let shown = self.home().shown_of(&page)?;
            let new = page.iter().filter(|listed| !received.contains_key(&listed.id) && !shown.contains(&listed.id));
            waiting.extend(new.map(|listed| (listed.id, listed.time_us)));
            after = Some(*last);
        }
    }

    async fn list_mail(&self, after: Option<Listed>) -> Result<(Channel, Vec<Listed>)> {
        let list = |channel: Channel, request| async move { channel.mail().list(request).await };
        let (channel, reply) = self.ask_inbox(ANSWER_TIMEOUT, packet(&after), list).await?;
        let page: Vec<Listed> = decode(&reply)?;
        if page.last().is_some_and(|last| Some(*last) <= after) { Err(other_answer()) } else { Ok((channel, page)) }
    }
}

impl Mailbox {
    /// Makes it wait for new mail, and for servers that are away.
    #[must_use]
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// Makes it pass over the oldest `count` messages, which stay where they are.
    #[must_use]
    pub fn skip(self, count: usize) -> Self {
        Self { to_skip: count, ..self }
    }

    /// The next messages, or `None` at the end. Cancelling this loses nothing.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Message>>> {
        let (mut backoff, mut has_told) = (Backoff::default(), false);
        loop {
            match self.step().await {
                Ok(Some(page)) if page.is_empty() => {}
                Err(error) if self.follows && error.kind() == ErrorKind::TryLater => {
                    (self.turn, self.watch, self.after, self.listed) = Default::default();
                    if !std::mem::replace(&mut has_told, true) {
                        self.client.notify(Notice::Offline(error));
                    }
                    tokio::time::sleep(backoff.pause()).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Has the servers delete messages. This home never shows them again, and if no server answers, it tells them later.
    pub async fn acknowledge(&mut self, messages: &[Message]) -> Result<()> {
        self.acknowledge_all(
            messages.iter().map(|message| (message.id, message.time.as_microsecond() as u64)).collect(),
        )
        .await
    }

    async fn acknowledge_all(&mut self, messages: Vec<(MessageId, u64)>) -> Result<()> {
        let ids: Vec<MessageId> = messages.iter().map(|(id, _)| *id).collect();
        self.note_receipts(ids.clone(), Vec::new()).await?;
        // On a full disk, the receipts must still go out.
        self.turn.iter().for_each(|turn| _ = self.client.home().note_shown(turn, &messages));
        ids.iter().for_each(|id| _ = (self.shown.remove(id), self.in_hand.remove(id)));
        let sent = self.send_receipts().await;
        self.turn.take_if(|_| self.listed.is_empty() && self.in_hand.is_empty());
        sent
    }

    /// An empty page says to go on.
    async fn step(&mut self) -> Result<Option<Vec<Message>>> {
        if !self.listed.is_empty() {
            return self.load().await.map(Some);
        }
        (self.turn, self.in_hand) = Default::default();
        if self.follows && self.watch.is_none() {
            self.start_watching().await?;
        }
        self.turn = Some(self.take_turn().await?);
        self.send_receipts().await?;
        let (channel, page) = self.client.list_mail(self.after).await?;
        if let Some(last) = page.last() {
            let offered_again = self.client.home().shown_of(&page)?;
            if !offered_again.is_empty() {
                self.note_receipts(Vec::from_iter(offered_again), Vec::new()).await?;
            }
            self.after = Some(*last);
            let received = self.client.home().receipts()?;
            self.listed.extend(
                page.iter().filter(|listed| !self.shown.contains(&listed.id) && !received.contains_key(&listed.id)),
            );
            let skipped = self.to_skip.min(self.listed.len());
            self.shown.extend(self.listed.drain(..skipped).map(|listed| listed.id));
            self.to_skip -= skipped;
            return Ok(Some(Vec::new()));
        }
        (self.turn, self.after) = (None, None);
        // A server that could not list the inbox may not hear of new mail either.
        if let Some((watched, stream)) = &mut self.watch
            && (watched.key != channel.key
                || !self
                    .client
                    .0
                    .link
                    .wait(watched, Duration::MAX, stream.message())
                    .await
                    .is_ok_and(|news| news.is_some()))
        {
            self.watch = None;
        }
        Ok(self.follows.then(Vec::new))
    }

    async fn load(&mut self) -> Result<Vec<Message>> {
        let mut bytes = 0;
        let fits = |listed: &&Listed| {
            let before = bytes;
            bytes += listed.presented_bytes as usize;
            before < MAX_PAGE_BYTES
        };
        let ids: Vec<MessageId> = self.listed.iter().take(MAX_PAGE).take_while(fits).map(|listed| listed.id).collect();
        let load = |channel: Channel, request| async move { channel.mail().load(request).await };
        let mut letters: Vec<(MessageId, Letter)> =
            decode(&self.client.ask_inbox(carry_timeout(bytes), packet(&ids), load).await?.1)?;
        self.listed.drain(..ids.len());
        letters.retain(|(id, _)| ids.contains(id) && self.shown.insert(*id));
        self.in_hand = letters.iter().map(|(id, _)| *id).collect();
        let message = |(id, Letter { envelope, body }): (MessageId, Letter)| Message {
            id,
            from: one_line(&envelope.from),
            to: envelope.to.iter().map(|name| one_line(name)).collect(),
            time: timestamp(envelope.time_us),
            returns: if let Form::Return(returned) = envelope.form { Some(returned) } else { None },
            body,
        };
        Ok(letters.into_iter().map(message).collect())
    }

    async fn start_watching(&mut self) -> Result<()> {
        let watch = |channel: Channel, request| async move {
            let mut stream = channel.mail().watch(request).await?;
            stream.get_mut().message().await.map(|_| stream)
        };
        (self.watch, self.after) =
            (Some(self.client.ask_inbox(ANSWER_TIMEOUT, v1::HelloRequest {}, watch).await?), None);
        Ok(())
    }

    async fn take_turn(&mut self) -> Result<MailTurn> {
        match self.turn.take() {
            Some(turn) => Ok(turn),
            None => self.client.home().mail_turn().await,
        }
    }

    async fn note_receipts(&mut self, shown: Vec<MessageId>, stored: Vec<MessageId>) -> Result<()> {
        let (home, turn) = (self.client.home().clone(), self.take_turn().await?);
        self.turn = Some(blocking(move || home.change_receipts(&turn, &shown, &stored).map(|()| turn)).await?);
        Ok(())
    }

    /// Those that no server takes now stay in the home.
    async fn send_receipts(&mut self) -> Result<()> {
        for ids in Vec::from_iter(self.client.home().receipts()?.into_keys()).chunks(MAX_PAGE) {
            let receive = |channel: Channel, request| async move { channel.mail().receive(request).await };
            match self.client.ask_inbox(ANSWER_TIMEOUT, packet(&ids), receive).await {
                Err(error) if error.kind() == ErrorKind::TryLater => break,
                stored => self.note_receipts(Vec::new(), decode(&stored?.1)?).await?,
            }
        }
        Ok(())
    }
}

fn packet(content: &impl borsh::BorshSerialize) -> v1::Packet {
    v1::Packet { content: encode(content).into() }
}
