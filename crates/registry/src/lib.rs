//! The registry: names, people, groups and rights. No I/O, no clock and no consensus.
//!
//! A registry is a table of rows, and each row is the effect of one signed [`Change`]. A server [`admit`]s a change,
//! which finds the rows that give its author the right to make it, and then [`apply`]s it. It answers a [`Question`]
//! with the rows that the answer rests on. A client follows those back, change by change, to the one that founded the
//! network, and checks each step with the same rules in [`prove`]. So a server can withhold a change, and can invent none.

mod access;
mod answer;
mod authority;
mod change;
mod checks;
mod effects;
mod forks;
mod groups;
mod ids;
mod invite;
pub mod limits;
mod machine;
pub mod mail;
mod placement;
mod proof;
mod question;
mod roster;
pub mod rows;
mod servers;
mod shares;
mod view;

pub use answer::{answer, listing};
pub use change::{Change, Founding, NewEpoch, Op, Role, Shared, SignedChange, Wrap, voucher_message};
pub use forks::Tails;
pub use ids::{Caller, Id, Kind, Ref};
pub use invite::{Contact, Invitation};
pub use machine::{Command, Write, admit, apply};
pub use placement::{Health, Outlook, Placement, Rewind, Step, choose_voters};
pub use proof::{Proved, Record, prove, records};
pub use question::{Answer, Claim, Question, Sought, Target};
pub use roster::{Holding, Roster, Server};
pub use servers::check_addresses;
pub use view::{Fact, Memory, Rows, View};

/// The registry that describes all registries and servers.
pub const GV: &str = "gv";

/// Why a change was refused, or a question not answered.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub enum Refusal {
    /// It is malformed, or past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The caller lacks the right.
    #[error("{0}")]
    NotAllowed(String),
    /// What it names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// Another entry has this name.
    #[error("{0} exists already")]
    Taken(String),
    /// Another change came first. Asking again may succeed.
    #[error("{0}")]
    Overtaken(String),
    /// The answer could not be found out. It is not a no.
    #[error("{0}")]
    Unknown(String),
}

/// The result of a registry's operation.
pub type Result<T, E = Refusal> = std::result::Result<T, E>;

impl Refusal {
    fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// The refusal of a key that no user has.
    pub fn stranger() -> Self {
        Self::NotAllowed(
            "this home is not a device of any user: it has not joined, or was removed or revoked\n\
             hint: ask for an invite, and run `vinelog join INVITE`"
                .to_owned(),
        )
    }
}

fn require(holds: bool, refusal: fn(String) -> Refusal, message: impl ToString) -> Result<()> {
    if holds { Ok(()) } else { Err(refusal(message.to_string())) }
}
