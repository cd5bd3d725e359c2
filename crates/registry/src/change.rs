//! Changes to a registry, each signed by its author.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::epoch::{Link, ReaderKey, Wrapped};
use vinelog_core::{Descriptor, FORMAT_VERSION, Identity, Invalid, PublicKey, Signature, SigningKey, encode, sha256};

use crate::limits::MAX_CHANGE_BYTES;
use crate::rows::{Invite, Reach, ServerInvite};
use crate::{Caller, Id, Kind, Placement, Ref};

/// A change, and who makes it.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Change {
    /// The network's id; zeros in the change that founds it.
    pub network: Id,
    /// The author, unless this change makes them.
    pub user: Option<Ref>,
    /// The key that signs.
    pub device: PublicKey,
    /// Tells a new change from the repeat of an old one.
    pub nonce: [u8; 16],
    /// What changes.
    pub op: Op,
}

/// An encoded change and its signature.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct SignedChange {
    bytes: Vec<u8>,
    signature: Signature,
}

/// What a change does. Stored data depends on the order of the variants.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Op {
    /// Makes `gv` and `main`, their first server, and the author their administrator `admin@main`.
    Found { reader: ReaderKey, server_name: String, server: PublicKey, server_reader: ReaderKey },
    /// Makes the group `name`, in `gv`, and with it a registry that the author administers and `servers` hold.
    CreateRegistry { name: String, servers: Vec<Ref> },
    /// Lets whoever has the private half of `key` register. Without a key, it ends that.
    Open { registry: Id, key: Option<PublicKey> },
    /// Makes a user who has yet to join.
    AddUser { registry: Id, name: String, invite: Invite },
    /// Gives a user a new invite, in place of any other.
    Invite { user: Ref, invite: Invite },
    /// Uses up the invite that the change `invite` made, and adds the author's device to its user.
    Join { invite: Id, voucher: Signature, first: PublicKey, reader: ReaderKey, label: String },
    /// Makes the author a user, by the standing invite that the change `invite` made.
    Register { registry: Id, name: String, invite: Id, voucher: Signature, reader: ReaderKey, label: String },
    /// Takes a device from a user, for good.
    Revoke(Caller),
    /// Sets a password. The change holds only the hash of its salted verifier, so history gives no help in guessing.
    SetPassword { user: Ref, digest: [u8; 32] },
    /// Sets those of a user's contact address, inbox servers and forwarding list that are given.
    SetProfile { user: Ref, contact: Option<String>, inboxes: Option<Vec<Ref>>, forward: Option<Vec<Ref>> },
    /// Makes a group that the author owns.
    CreateGroup { registry: Id, name: String },
    /// Adds users and groups to one of a group's lists.
    Add { group: Ref, role: Role, members: Vec<Ref> },
    /// Removes them.
    Remove { group: Ref, role: Role, members: Vec<Ref> },
    /// Makes a log that the author owns. If another device writes it, `writer_key` is the log's key, wrapped for that.
    CreateLog {
        registry: Id,
        descriptor: Descriptor,
        written_by: Caller,
        writer_key: Option<Wrapped>,
        replicas: Option<u8>,
    },
    /// Lets a user or group read.
    Share { what: Shared, reader: Ref },
    /// Takes that back.
    Unshare { what: Shared, reader: Ref },
    /// Hands out the key of a log's newest epoch, which `new` starts.
    Keys { log: Ref, epoch: u32, new: Option<NewEpoch>, wraps: Vec<Wrap> },
    /// Deletes a user, a group, an empty registry or a log.
    Delete(Ref),
    /// Lets one server join.
    InviteServer(ServerInvite),
    /// Makes the author a server, by the invite that the change `invite` made. It `replaces` one that had its name.
    Enlist {
        invite: Id,
        voucher: Signature,
        name: String,
        reader: ReaderKey,
        stores: bool,
        addresses: Vec<String>,
        replaces: Option<Ref>,
    },
    /// Says where the author, a server, now is.
    Announce(Reach),
    /// Has all that a server holds moved to the others.
    Drain(Ref),
    /// Removes servers, whatever they hold. A server may do that only to recover from their loss.
    Dismiss(Vec<Ref>),
    /// Moves logs on to their next generations. A registry's own servers do this.
    Place { registry: Id, logs: Vec<(Id, Placement)> },
    /// Sets those of a weight and a cap that are given, for a user or for a registry's group in `gv`.
    SetShare { holder: Ref, weight: Option<u32>, cap: Option<Option<u64>> },
}

/// One of a group's three lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Role {
    /// Those who are in the group.
    Member,
    /// Those who may edit it.
    Owner,
    /// Those who may add and remove themselves as members.
    Friend,
}

/// What a share opens.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Shared {
    /// One log.
    Log(Ref),
    /// The author's logs in a registry that match a pattern, now or later.
    Pattern(Id, String),
}

/// The start of an epoch.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct NewEpoch {
    /// Tells its key from any other.
    pub commitment: [u8; 32],
    /// The key of the epoch before, under its key.
    pub link: Option<Link>,
}

/// An epoch's key, for one device.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Wrap {
    /// The device.
    pub to: Caller,
    /// The key.
    pub key: Wrapped,
}

/// The entries that the founding of a network makes.
#[derive(Debug, Clone, Copy)]
pub struct Founding {
    /// The registry `main`.
    pub main: Id,
    /// `admin@main`.
    pub admin: Ref,
    /// The first server.
    pub server: Ref,
}

impl Change {
    /// The registry that the change is made in. The founding of a network is made in two.
    pub fn registry(&self) -> Id {
        match &self.op {
            Op::Found { .. }
            | Op::CreateRegistry { .. }
            | Op::InviteServer(_)
            | Op::Enlist { .. }
            | Op::Announce(_)
            | Op::Drain(_)
            | Op::Dismiss(_) => self.network,
            Op::Join { .. } => self.user.map(|user| user.registry).unwrap_or_default(),
            Op::Open { registry, .. }
            | Op::AddUser { registry, .. }
            | Op::Register { registry, .. }
            | Op::CreateGroup { registry, .. }
            | Op::Place { registry, .. }
            | Op::CreateLog { registry, .. } => *registry,
            Op::Share { what, .. } | Op::Unshare { what, .. } => match what {
                Shared::Log(log) => log.registry,
                Shared::Pattern(registry, _) => *registry,
            },
            Op::Invite { user: entry, .. }
            | Op::Revoke(Caller { user: entry, .. })
            | Op::SetPassword { user: entry, .. }
            | Op::SetProfile { user: entry, .. }
            | Op::Add { group: entry, .. }
            | Op::Remove { group: entry, .. }
            | Op::Keys { log: entry, .. }
            | Op::SetShare { holder: entry, .. }
            | Op::Delete(entry) => entry.registry,
        }
    }
}

impl Op {
    /// Whether the change can end a right.
    pub fn removes(&self) -> bool {
        matches!(
            self,
            Self::Open { key: None, .. }
                | Self::Revoke(_)
                | Self::Remove { .. }
                | Self::Unshare { .. }
                | Self::Delete(_)
                | Self::Dismiss(_)
        )
    }

    /// Whether it can change who a key belongs to, who may read or write a log that exists, or anyone's share.
    pub fn moves_rights(&self) -> bool {
        self.removes()
            || matches!(
                self,
                Self::Join { .. }
                    | Self::Register { .. }
                    | Self::Add { .. }
                    | Self::Share { .. }
                    | Self::SetShare { .. }
            )
    }
}

impl SignedChange {
    /// Makes a change as `user`, and signs it.
    pub fn new(network: Id, user: Option<Ref>, key: &SigningKey, op: Op) -> Self {
        let bytes = encode(&(
            FORMAT_VERSION,
            Change { network, user, device: key.public(), nonce: vinelog_core::random(), op },
        ));
        Self { signature: key.sign(&message(&bytes)), bytes }
    }

    /// The change that founds a network. Its id is the network's.
    pub fn found(founder: &Identity, server_name: &str, server: PublicKey, server_reader: ReaderKey) -> Self {
        let server_name = format!("{server_name}@{}", crate::GV);
        let op = Op::Found { reader: founder.reader_key(), server_name, server, server_reader };
        Self::new(Id::default(), None, &founder.signing_key(), op)
    }

    /// The change's id.
    pub fn id(&self) -> Id {
        Id(sha256(&message(&self.bytes)))
    }

    /// The change, if its device signed it. Whether it had the right is another matter.
    pub fn verify(&self) -> Result<Change, Invalid> {
        let change = self.decode()?;
        let is_signed = change.device.signed(&message(&self.bytes), &self.signature);
        is_signed.then_some(change).ok_or(Invalid::Content("its author did not sign the change"))
    }

    /// The change, whoever signed it.
    pub fn decode(&self) -> Result<Change, Invalid> {
        match self.bytes.split_first() {
            _ if self.bytes.len() > MAX_CHANGE_BYTES => Err(Invalid::Content("the change is longer than 160 KiB")),
            Some((&FORMAT_VERSION, rest)) => {
                Change::try_from_slice(rest).map_err(|_| Invalid::Content("the change is malformed"))
            }
            Some((&version, _)) if version > FORMAT_VERSION => {
                Err(Invalid::Newer { what: "the change", version: version.into() })
            }
            _ => Err(Invalid::Content("the change has no version")),
        }
    }
}

impl Founding {
    /// Those of the network with this id.
    pub fn of(network: Id) -> Self {
        let derived = |label: &[u8]| Id(sha256(&[b"vinelog founding v1\0", &network.0[..], label].concat()));
        let main = derived(b"main");
        Self { main, admin: derived(b"admin").of(Kind::User, main), server: derived(b"server").of(Kind::User, network) }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Member => "member",
            Self::Owner => "owner",
            Self::Friend => "friend",
        })
    }
}

/// What an invite's key signs to let `device` in. No server ever has that key, so none can put another in its place.
pub fn voucher_message(invite: &Id, device: &PublicKey) -> Vec<u8> {
    [b"vinelog voucher v1\0", &invite.0[..], &device.0].concat()
}

fn message(change: &[u8]) -> Vec<u8> {
    [b"vinelog change v1\0", change].concat()
}
