//! Which user this home is a device of.

use vinelog_core::MAIN_REGISTRY;
use vinelog_registry::{Founding, Id, Question, Ref, rows};

use super::{forged, other_answer, stranger};
use crate::home::Me;
use crate::{Client, Error, Result, blocking};

impl Client {
    /// This home's user, if it has one. The server is asked only if the home does not know.
    pub(crate) async fn me(&self) -> Result<Option<Me>> {
        match self.known_me()? {
            None => Box::pin(self.ask_me()).await,
            known => Ok(known),
        }
    }

    /// The user as whom this home signs changes. A stranger can sign none.
    pub(crate) async fn author(&self) -> Result<Me> {
        self.me().await?.ok_or_else(stranger)
    }

    pub(crate) fn known_me(&self) -> Result<Option<Me>> {
        let mut me = self.0.me.lock();
        if me.is_none() {
            *me = self.home().network()?.and_then(|network| network.me);
        }
        Ok(me.clone())
    }

    /// The user who has this home's key now.
    pub(crate) async fn ask_me(&self) -> Result<Option<Me>> {
        let main = Founding::of(self.network().await?).main;
        self.ask_me_in(self.known_me()?.map_or(main, |me| me.at.registry)).await
    }

    /// The same, by the word of one registry's servers.
    pub(super) async fn ask_me_in(&self, registry: Id) -> Result<Option<Me>> {
        let answer = match self.ask_in(registry, &Question::Caller).await {
            Err(Error::NotAllowed(_)) => return Ok(None),
            answer => answer?,
        };
        let entry = answer.entries()?.pop().flatten().ok_or_else(other_answer)?;
        let device = answer.read(|view| view.peek(rows::devices(&entry.at).and(&self.0.key)))?;
        let first =
            device.ok_or_else(|| forged("the server says that this home is a user whom it never joined as"))?.first;
        let Ref { registry, id, .. } = entry.at;
        let is_founder = entry.at == Founding::of(answer.channel.network).admin;
        let added_by =
            if is_founder { id } else { self.prove(&answer.channel, vec![(registry, id)]).await?[&id].author().id };
        let (me, home) = (Me { name: entry.name, at: entry.at, first, added_by }, self.home().clone());
        *self.0.me.lock() = Some(me.clone());
        blocking(move || home.record_me(&me).map(|()| Some(me))).await
    }

    pub(super) fn own_registry(&self) -> Result<String> {
        let me = self.known_me()?;
        Ok(me
            .as_ref()
            .and_then(|me| me.name.split_once('@'))
            .map_or(MAIN_REGISTRY, |(_, registry)| registry)
            .to_owned())
    }
}
