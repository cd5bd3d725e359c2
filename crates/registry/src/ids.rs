//! How entries are referred to. Rights name ids, so whoever takes over a name inherits none.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use vinelog_core::{LogId, PublicKey};

/// The hash of a change. A user or group has the id of the change that made it, a registry that of its group in `gv`,
/// and a network that of `gv`.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
pub struct Id(#[serde(with = "hex")] pub [u8; 32]);

/// What an entry is.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An individual: a person, a device or a server.
    User,
    /// A group.
    Group,
    /// A log.
    Log,
}

/// One entry, for ever.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
pub struct Ref {
    /// What it is.
    pub kind: Kind,
    /// The registry that holds it.
    pub registry: Id,
    /// Its own id.
    pub id: Id,
}

/// A user, on one of their devices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Caller {
    /// The user.
    pub user: Ref,
    /// The device's key.
    pub device: PublicKey,
}

impl Id {
    /// The entry with this id.
    pub fn of(self, kind: Kind, registry: Self) -> Ref {
        Ref { kind, registry, id: self }
    }
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::Log, Self::User, Self::Group];
}

impl From<LogId> for Id {
    fn from(id: LogId) -> Self {
        Self(id.0)
    }
}

impl From<Id> for LogId {
    fn from(id: Id) -> Self {
        Self(id.0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Log => "log",
        })
    }
}
