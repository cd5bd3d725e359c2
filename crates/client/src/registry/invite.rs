//! Invites, and joining by one.

use std::time::Duration;

use vinelog_core::{Name, PublicKey, SigningKey};
use vinelog_proto::v1;
use vinelog_registry::{Contact, Id, Invitation, Kind, Op, Question, Roster, Sought, Target, rows};

use super::{other_answer, stranger};
use crate::link::Channel;
use crate::route::{Whom, is_loopback};
use crate::{Client, Error, Result, blocking};

const CONTACTS_IN_INVITE: usize = 4;

/// The settings of [`Client::join`].
#[derive(Debug, Clone, Default)]
pub struct Joining {
    name: Option<String>,
    label: String,
}

impl Joining {
    /// The name to register, with an open registry's invite. The default is `guest-` and eight hex digits.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What to call this device, to tell it from the user's others.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }
}

impl Client {
    /// Makes a user, and returns the invite with which their first device joins. Whoever has it can, once.
    pub async fn add_user(&self, name: &str, valid_for: Duration) -> Result<String> {
        let name = self.parse_name(name)?;
        let (registry, seed) = (self.find_registry(Some(name.registry())).await?, vinelog_core::random());
        let op = Op::AddUser { registry, name: name.to_string(), invite: terms(&seed, valid_for, None) };
        let made = self.create_entry(&name, Kind::User, registry, op).await?;
        self.invite_text(registry, made, seed).await
    }

    /// Gives a user who has not joined a new invite, in place of the last.
    pub async fn invite_user(&self, name: &str, valid_for: Duration) -> Result<String> {
        self.invite(self.find(name, &[Kind::User]).await?.at, valid_for, None).await
    }

    /// An invite with which another device becomes this same user. It replaces any that is unused.
    pub async fn invite_device(&self, valid_for: Duration) -> Result<String> {
        let me = self.author().await?;
        self.invite(me.at, valid_for, Some(me.first)).await
    }

    /// Makes this home a user's device, and returns the user's name. The home's key never leaves it.
    pub async fn join(&self, invite: &str, Joining { name, label }: Joining) -> Result<String> {
        let invite = Invitation::parse(invite).map_err(Error::bad_input)?;
        if invite.registry == invite.network {
            return Err(Error::bad_input("this invite is for a server\nhint: run `vinelog serve --join INVITE`"));
        }
        let (home, network, mut contacts) = (self.home().clone(), invite.network, invite.contacts.clone());
        if let Some((first, given)) = contacts.first().zip(self.0.doors.given.first()) {
            contacts.insert(0, Contact { address: given.clone(), key: first.key });
        }
        blocking(move || home.record_servers(network, contacts)).await?;
        let hello = |channel: Channel| async move { channel.registry().hello(v1::HelloRequest {}).await };
        let (channel, _) = self.call(Whom::Registry(invite.registry), hello).await?;
        let proved = self.prove(&channel, vec![(invite.registry, invite.change)]).await?;
        let (device, reader) = (self.0.key, self.0.identity.reader_key());
        let voucher = invite.voucher(&device);
        let join = |user, first: Option<PublicKey>| {
            (
                Some(user),
                Op::Join {
                    invite: invite.change,
                    voucher,
                    first: first.unwrap_or(device),
                    reader,
                    label: label.clone(),
                },
            )
        };
        let (user, op) = match (&proved[&invite.change].change().op, name) {
            (Op::AddUser { registry, .. }, None) => join(invite.change.of(Kind::User, *registry), None),
            (Op::Invite { user, invite }, None) => join(*user, invite.first),
            (&Op::Open { registry, .. }, name) => {
                let name = name.unwrap_or_else(|| format!("guest-{:.8}", device.to_string()));
                let name =
                    Name::parse(&name, &self.registry_name(registry).await?).map_err(Error::bad_input)?.to_string();
                (None, Op::Register { registry, name, invite: invite.change, voucher, reader, label })
            }
            _ => return Err(Error::bad_input("this invite is for a user who has a name already")),
        };
        let me = match self.ask_me_in(invite.registry).await {
            // Another registry may be damaged, which need not keep anyone out of this one.
            Err(Error::TryLater(_)) => None,
            me => me?,
        };
        // Joining again finishes a join whose answer was lost.
        if let Some(me) = me.filter(|me| user.map_or(me.at.registry == invite.registry, |user| user == me.at)) {
            return if user.is_some() {
                Ok(me.name)
            } else {
                Err(Error::BadInput(format!("this home is {} already", me.name)))
            };
        }
        self.submit_as(user, op, None, "added this device").await?;
        Ok(self.ask_me_in(invite.registry).await?.ok_or_else(stranger)?.name)
    }

    pub(super) async fn invite_text(&self, registry: Id, change: Id, seed: [u8; 32]) -> Result<String> {
        let (entry, roster) = (self.entry().await?, self.roster().await?);
        let mut contacts = vec![Contact { address: entry.address().to_owned(), key: entry.key }];
        let others = Roster::contacts(roster.servers.iter().filter(|server| server.takes_data()));
        // A server that joins takes the word of these.
        contacts.retain(|contact| registry != entry.network || roster.holders(&registry).contains(&contact.key));
        contacts.extend(
            others.into_iter().filter(|contact| (&contact.address[..], contact.key) != (entry.address(), entry.key)),
        );
        contacts.sort_by_key(|contact| is_loopback(&contact.address));
        contacts.truncate(CONTACTS_IN_INVITE);
        Ok(Invitation { network: entry.network, contacts, registry, change, seed }.to_string())
    }

    async fn invite(
        &self,
        user: vinelog_registry::Ref,
        valid_for: Duration,
        first: Option<PublicKey>,
    ) -> Result<String> {
        let seed = vinelog_core::random();
        let change =
            self.submit(Op::Invite { user, invite: terms(&seed, valid_for, first) }, "made the invite").await?;
        self.invite_text(user.registry, change, seed).await
    }

    async fn registry_name(&self, registry: Id) -> Result<String> {
        let group = registry.of(Kind::Group, self.network().await?);
        let answer = self.ask(&Question::Find(vec![Sought { target: Target::At(group), pinned: None }])).await?;
        let name =
            answer.name_of(&group)?.ok_or_else(|| Error::NotFound("the invite's registry was deleted".to_owned()))?;
        Ok(name.split_once('@').ok_or_else(other_answer)?.0.to_owned())
    }
}

/// Whether an invite names only servers on the machine where it was made.
pub fn is_local_invite(invite: &str) -> bool {
    Invitation::parse(invite).is_ok_and(|invite| invite.contacts.iter().all(|contact| is_loopback(&contact.address)))
}

fn terms(seed: &[u8; 32], valid_for: Duration, first: Option<PublicKey>) -> rows::Invite {
    rows::Invite { key: SigningKey::from_seed(seed).public(), seconds: valid_for.as_secs(), first }
}
