//! Users: their devices, passwords and addresses.

use jiff::Timestamp;
use vinelog_core::password::Verifier;
use vinelog_core::{PublicKey, encode};
use vinelog_proto::v1;
use vinelog_registry::limits::MAX_PASSWORD_BYTES;
use vinelog_registry::mail::Sorter;
use vinelog_registry::{Caller, Claim, Id, Kind, Op, Question, Ref, Roster, rows};

use super::{other_answer, stranger};
use crate::link::Channel;
use crate::route::Whom;
use crate::{Client, Error, Result, blocking};

/// The fewest digits of a key that pick a device.
const SHORTEST_KEY_PREFIX: usize = 6;

/// An individual: a person, a device or a server.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct User {
    /// Their full name.
    pub name: String,
    /// Their id.
    pub id: Id,
    /// Their devices. There are none until they have joined.
    pub devices: Vec<Device>,
    /// Where to reach them, or the service that they run.
    pub contact: Option<String>,
    /// The servers that hold their mail, in order: those that were chosen, and others to make two.
    pub inboxes: Vec<String>,
    /// Those who get their mail in their place.
    pub forward: Vec<String>,
    /// Whether they have a password.
    pub has_password: bool,
    /// When their unused invite expires, if they have one.
    pub invite_expires: Option<Timestamp>,
}

/// One home of a user.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Device {
    /// Its public key.
    pub key: PublicKey,
    /// What it was called when it joined.
    pub label: String,
}

/// What [`Client::set_profile`] changes. `None` leaves a field as it is, and an empty value clears it.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The contact address, which a user may set for themselves.
    pub contact: Option<String>,
    /// The inbox servers. A bare name is in `gv`.
    pub inboxes: Option<Vec<String>>,
    /// The forwarding list.
    pub forward: Option<Vec<String>>,
}

impl Client {
    /// The user whose device this home is. It asks the server, so it fails once the device is revoked.
    pub async fn whoami(&self) -> Result<User> {
        self.user_at(self.ask_me().await?.ok_or_else(stranger)?.at).await
    }

    /// The user who has a name or id.
    pub async fn user(&self, name: &str) -> Result<User> {
        self.user_at(self.find(name, &[Kind::User]).await?.at).await
    }

    /// Removes a user, and all their rights. Their logs stay, for those whom they are shared with.
    pub async fn remove_user(&self, name: &str) -> Result<()> {
        self.delete_entry(&self.find(name, &[Kind::User]).await?).await
    }

    /// Revokes a device, given its label or the start of its key. Without a name, it is one of this user's. The logs
    /// that it wrote are closed.
    pub async fn revoke_device(&self, user: Option<&str>, device: &str) -> Result<()> {
        let lost = self.pick_device(self.user_or_me(user).await?, Some(device)).await?;
        self.submit(Op::Revoke(lost), "revoked the device").await.map(drop)
    }

    /// Sets a user's password, or else this user's own. The password itself is not sent.
    pub async fn set_password(&self, user: Option<&str>, password: &str) -> Result<()> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Err(Error::BadInput(format!("a password has from 1 to {MAX_PASSWORD_BYTES} bytes")));
        }
        let (user, me, password) = (self.user_or_me(user).await?, self.user_or_me(None).await?, password.to_owned());
        let verifier = blocking(move || Verifier::of(&password)).await;
        let op = Op::SetPassword { user, digest: verifier.digest() };
        self.submit_as(Some(me), op, Some(verifier), "set the password").await.map(drop)
    }

    /// Has the server check a user's password. A wrong one is [`Error::NotAllowed`].
    pub async fn authenticate(&self, name: &str, password: &str) -> Result<()> {
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(Error::BadInput(format!("a password has up to {MAX_PASSWORD_BYTES} bytes")));
        }
        let user = self.find(name, &[Kind::User]).await?.at;
        let request = v1::AuthenticateRequest { user: encode(&user).into(), password: password.to_owned() };
        let check = |channel: Channel| {
            let request = request.clone();
            async move { channel.registry().authenticate(request).await }
        };
        Ok(self.call(Whom::Registry(user.registry), check).await.map(drop)?)
    }

    /// Changes a user's addresses, all at once.
    pub async fn set_profile(&self, name: &str, Profile { contact, inboxes, forward }: Profile) -> Result<()> {
        let user = self.find(name, &[Kind::User]).await?.at;
        let inboxes = match inboxes {
            Some(names) => Some(inbox_servers(&self.current_roster().await?, &names)?),
            None => None,
        };
        let forward = match forward {
            Some(names) => Some(self.find_principals(&names).await?),
            None => None,
        };
        self.submit(Op::SetProfile { user, contact, inboxes, forward }, "changed the user").await.map(drop)
    }

    /// The device that `wanted` names, or else the user's only one.
    pub(super) async fn pick_device(&self, at: Ref, wanted: Option<&str>) -> Result<Caller> {
        let user = self.user_at(at).await?;
        let fits = |device: &&Device| {
            let is_key = |wanted: &str| {
                wanted.len() >= SHORTEST_KEY_PREFIX && device.key.to_string().starts_with(&wanted.to_lowercase())
            };
            wanted.is_none_or(|wanted| (device.label == wanted && !wanted.is_empty()) || is_key(wanted))
        };
        let hint = format!(
            "hint: `vinelog user show` lists the devices of {}; name one by the start of its key, with --device for a writer",
            user.name
        );
        match (&user.devices.iter().filter(fits).collect::<Vec<_>>()[..], wanted) {
            ([device], _) => Ok(Caller { user: at, device: device.key }),
            ([], None) => Err(Error::NotFound(format!("{} has no device\nhint: they must join first", user.name))),
            ([], Some(wanted)) => Err(Error::NotFound(format!("{} has no device {wanted:?}\n{hint}", user.name))),
            _ => Err(Error::BadInput(format!("several devices could be meant\n{hint}"))),
        }
    }

    async fn user_or_me(&self, name: Option<&str>) -> Result<Ref> {
        match name {
            Some(name) => Ok(self.find(name, &[Kind::User]).await?.at),
            None => Ok(self.author().await?.at),
        }
    }

    async fn user_at(&self, at: Ref) -> Result<User> {
        let answer = self.ask(&Question::Profile(at)).await?;
        let Claim::Profile { has_password, invite_expires_ms, inboxes: ref chosen } = answer.claim else {
            return Err(other_answer());
        };
        let names = |list| -> Result<Vec<String>> {
            let entries: Vec<Ref> = answer.read(|view| view.peek(list))?.unwrap_or_default();
            entries.iter().filter_map(|at| answer.name_of(at).transpose()).collect()
        };
        let (devices, roster) = (answer.read(|view| view.all(rows::devices(&at)))?, self.roster().await?);
        let order = Sorter::new(&roster).order(&at.id.0, chosen);
        let inboxes = order.inbox_servers().iter().filter(|_| at.registry != answer.channel.network);
        Ok(User {
            name: answer.name_of(&at)?.ok_or_else(other_answer)?,
            id: at.id,
            devices: devices.into_iter().map(|device| Device { key: device.key, label: device.label }).collect(),
            contact: answer.read(|view| view.peek(rows::contact(&at)))?.filter(|contact| !contact.is_empty()),
            inboxes: inboxes.map(|server| roster.name_of(server)).collect(),
            forward: names(rows::forward(&at))?,
            has_password,
            invite_expires: invite_expires_ms.and_then(|ms| Timestamp::from_millisecond(ms).ok()),
        })
    }
}

fn inbox_servers(roster: &Roster, names: &[String]) -> Result<Vec<Ref>> {
    let find = |name: &String| match super::servers::server_in(roster, name)? {
        server if server.takes_data() => Ok(server.at),
        unfit => Err(Error::BadInput(format!("{} is a router, or is being removed, and holds no mail", unfit.name))),
    };
    names.iter().map(find).collect()
}
