//! Mail, one message at a time.

use std::collections::{HashMap, VecDeque};

use vinelog_client::{Error, Mailbox, Message};

use crate::{Outcome, Source, Supply};

/// A mailbox.
pub type MailboxHandle = Source<Pages>;

/// What a mailbox has loaded.
pub struct Pages {
    mailbox: Mailbox,
    page: VecDeque<Message>,
    /// What was handed out and not acknowledged, without the bodies.
    shown: HashMap<String, Message>,
}

impl From<Mailbox> for MailboxHandle {
    fn from(mailbox: Mailbox) -> Self {
        Self::new(Pages { mailbox, page: VecDeque::new(), shown: HashMap::new() })
    }
}

impl MailboxHandle {
    /// Has the servers delete a message that this mailbox has handed out.
    pub async fn acknowledge(&self, id: &str) -> Outcome<()> {
        let (pages, id) = (self.supply.clone(), id.to_owned());
        crate::detached(async move {
            let mut pages = pages.at_once().await?;
            let unknown = || Error::NotFound(format!("this mailbox has no message {id} to acknowledge"));
            let message = pages.shown.get(&id).ok_or_else(unknown)?.clone();
            pages.mailbox.acknowledge(&[message]).await?;
            pages.shown.remove(&id);
            Ok(())
        })
        .await
    }
}

impl Supply for Pages {
    type Item = Message;
    const NAME: &str = "mailbox";

    async fn fill(&mut self) -> vinelog_client::Result<bool> {
        if self.page.is_empty() {
            self.page = self.mailbox.next_page().await?.unwrap_or_default().into();
        }
        Ok(self.has_item())
    }

    fn has_item(&self) -> bool {
        !self.page.is_empty()
    }

    fn take(&mut self) -> Option<Message> {
        let mut message = self.page.pop_front()?;
        let body = std::mem::take(&mut message.body);
        self.shown.insert(message.id.to_string(), message.clone());
        message.body = body;
        Some(message)
    }
}
