//! Invites, and joining by one.
//!
//! An invite holds the private half of a key whose public half its maker signed into the registry. The joining device
//! has that key vouch for its own, so no server can put another device in its place.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{FORMAT_VERSION, Invalid, Name, PublicKey, SigningKey, encode, sha256};
use vinelog_registry::{Id, Kind, Op, Question, Sought, Target, rows, voucher_message};

use super::{other_answer, stranger};
use crate::{Client, Error, Result, blocking};

const PREFIX: &str = "vinelog";
const CHECK_BYTES: usize = 4;

/// The settings of [`Client::join`].
#[derive(Debug, Clone, Default)]
pub struct Joining {
    name: Option<String>,
    label: String,
}

#[derive(BorshSerialize, BorshDeserialize)]
struct Invite {
    network: Id,
    address: String,
    server: PublicKey,
    registry: Id,
    change: Id,
    seed: [u8; 32],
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
        let invite = Invite::parse(invite)?;
        let address = self.0.link.first_given().unwrap_or(&invite.address).to_owned();
        let (home, network, server) = (self.home().clone(), invite.network, invite.server);
        blocking(move || home.record_server(network, &address, server)).await?;
        let proved = self.prove(vec![(invite.registry, invite.change)]).await?;
        let (device, reader) = (self.0.key, self.0.identity.reader_key());
        let voucher = SigningKey::from_seed(&invite.seed).sign(&voucher_message(&invite.change, &device));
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
        let me = match self.ask_me().await {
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
        Ok(self.ask_me().await?.ok_or_else(stranger)?.name)
    }

    pub(super) async fn invite_text(&self, registry: Id, change: Id, seed: [u8; 32]) -> Result<String> {
        let channel = self.0.link.channel().await?;
        let (network, address, server) = (channel.network, channel.address().to_owned(), channel.key);
        Ok(Invite { network, address, server, registry, change, seed }.text())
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

impl Invite {
    fn text(&self) -> String {
        let bytes = encode(self);
        format!(
            "{PREFIX}{FORMAT_VERSION}.{}",
            BASE64_URL_SAFE_NO_PAD.encode([&bytes, &sha256(&bytes)[..CHECK_BYTES]].concat())
        )
    }

    /// A mail program or a terminal may have broken the line.
    fn parse(text: &str) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let broken =
            || Error::bad_input("this is not a whole invite\nhint: paste all of the line, from `vinelog1.` on");
        let (version, content) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')).ok_or_else(broken)?;
        let version = version.parse().map_err(|_| broken())?;
        if version > u64::from(FORMAT_VERSION) {
            return Err(Error::bad_input(Invalid::Newer { what: "the invite", version }));
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(content).map_err(|_| broken())?;
        let (bytes, _) = bytes
            .split_last_chunk::<CHECK_BYTES>()
            .filter(|(bytes, check)| sha256(bytes).starts_with(*check))
            .ok_or_else(broken)?;
        Self::try_from_slice(bytes).map_err(|_| broken())
    }
}

fn terms(seed: &[u8; 32], valid_for: Duration, first: Option<PublicKey>) -> rows::Invite {
    rows::Invite { key: SigningKey::from_seed(seed).public(), seconds: valid_for.as_secs(), first }
}
