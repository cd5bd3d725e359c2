//! What a client can ask a registry, and the form of the answers.

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::PublicKey;
use vinelog_core::epoch::{Link, Wrapped};

use crate::view::parse_name;
use crate::{Caller, Fact, Id, Kind, Placement, Ref, Result, Role, View, rows};

/// A question. Where it has a `from`, that is empty at first, and then the `next` of the answer before.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Question {
    /// Finds entries. A stranger may ask only this and the next two.
    Find(Vec<Sought>),
    /// The network's servers, and which of them hold each registry.
    Servers,
    /// Where a log is.
    Placement(Ref),
    /// How many of a registry's logs a server has a part in.
    Duties { registry: Id, server: PublicKey },
    /// The caller's own entry and device.
    Caller,
    /// Whether a group has a member, at any depth.
    Has { group: Sought, member: Sought },
    /// A user's devices, invite, contact address, inbox servers and forwarding list.
    Profile(Ref),
    /// One of a group's lists, and the contact addresses of the users on it.
    List { group: Ref, role: Role, from: Vec<u8> },
    /// A registry's users or groups, or for its administrators its logs.
    Entries { registry: Id, kind: Kind, from: Vec<u8> },
    /// A registry's changes, for its administrators.
    History { registry: Id, from: Vec<u8> },
    /// Who owns, writes and reads a log, for those who may read it.
    Readers(Ref),
    /// Whether a user or group can read one of the caller's logs, and through which share.
    Access { log: Ref, reader: Ref },
    /// A log's newest epoch, and the caller's key to it.
    Key(Ref),
    /// The caller's key to the newest epoch that it has one for, before this.
    OlderKey { log: Ref, before: u32 },
    /// The patterns that the caller shares in a registry.
    Patterns(Id),
    /// The devices that lack the key of a log that the caller owns or writes.
    KeyWork(Ref),
    /// The logs in a registry whose keys the caller has to hand out or change.
    KeysDue { registry: Id, from: Vec<u8> },
}

/// An entry that is looked for.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Sought {
    /// What is known of it.
    pub target: Target,
    /// The entry that the client found before. If that is deleted, the answer shows it.
    pub pinned: Option<Ref>,
}

/// How an entry is named.
#[derive(Debug, Clone, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Target {
    /// By its full name.
    Name(String),
    /// By its id.
    Id(Id),
    /// By its id, in this registry alone.
    Within(Id, Id),
    /// By its kind, registry and id.
    At(Ref),
}

/// An answer.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Answer {
    /// The rows that it rests on. A client proves them, and draws its conclusion from them alone.
    pub facts: Vec<Fact>,
    /// What no signature can show.
    pub claim: Claim,
    /// Where the next page starts, if there is one.
    pub next: Option<Vec<u8>>,
}

/// The server's own word.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Claim {
    /// Nothing.
    #[default]
    None,
    /// Where to look among the rows. For each entry that was sought, in order, it has one place or none.
    Entries(Vec<Option<Ref>>),
    /// Whether the user has a password, when their invite expires, in milliseconds since 1970, and the names of the inbox
    /// servers that were chosen for them.
    Profile { has_password: bool, invite_expires_ms: Option<i64>, inboxes: Vec<String> },
    /// The place in the order, id and time of each change.
    History(Vec<(u64, Id, i64)>),
    /// The key, if the caller has been given it, and the links to those before, oldest first.
    Key { wrapped: Option<Wrapped>, links: Vec<Link> },
    /// Whether to start a new epoch, and the devices to wrap the key for.
    KeyWork { needs_epoch: bool, lacking: Vec<Caller> },
    /// Where the log is.
    Placement(Placement),
    /// How many.
    Count(u64),
}

impl Question {
    /// The registry whose servers have the answer, if the question alone shows that.
    pub fn registry(&self) -> Option<Id> {
        match self {
            Self::Find(_) | Self::Servers | Self::Caller | Self::Has { .. } => None,
            Self::Duties { registry, .. }
            | Self::Entries { registry, .. }
            | Self::History { registry, .. }
            | Self::Patterns(registry)
            | Self::KeysDue { registry, .. } => Some(*registry),
            Self::Placement(at)
            | Self::Profile(at)
            | Self::List { group: at, .. }
            | Self::Readers(at)
            | Self::Access { log: at, .. }
            | Self::Key(at)
            | Self::OlderKey { log: at, .. }
            | Self::KeyWork(at) => Some(at.registry),
        }
    }

    /// Whether answering it honours a right to a log's key, which an old copy of the registry cannot do for long.
    pub fn is_about_keys(&self) -> bool {
        matches!(self, Self::Key(_) | Self::OlderKey { .. } | Self::KeyWork(_))
    }
}

impl Sought {
    /// Finds the entry, and cites it.
    pub(crate) fn find(&self, view: &View<'_>) -> Result<Option<Ref>> {
        let found = match &self.target {
            Target::Name(name) => view.aside().named(&parse_name(name)?)?,
            Target::Id(id) => view.with_id(*id)?,
            Target::Within(registry, id) => view.within(*registry, *id)?,
            Target::At(at) => Some(*at),
        };
        let found = found.map(|at| view.entry(&at)).transpose()?.flatten().map(|entry| entry.at);
        if let Some(pinned) = self.pinned.filter(|pinned| found != Some(*pinned)) {
            view.get(rows::gone(&pinned))?;
        }
        Ok(found)
    }
}
