//! The command line of the registry.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use vinelog_client::NewShare;

use super::parse;

#[derive(Subcommand)]
pub(crate) enum User {
    /// Make a user, and print the invite with which they join
    Add {
        name: String,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Print a new invite for a user who has not joined
    Invite {
        name: String,
        #[command(flatten)]
        expiry: Expiry,
    },
    /// Set your password, or as an administrator another user's. It comes from the terminal or standard input
    Passwd { name: Option<String> },
    /// Check a user's password, from the terminal or standard input; exit 5 if it is wrong
    Auth { name: String },
    /// Show a user's id, devices and addresses
    Show { name: String },
    /// Remove a user and all their rights
    Remove { name: String },
    /// List the users of all registries, or of one
    List { registry: Option<String> },
    /// Print the user whose device this home is
    Whoami,
    /// Set a user's addresses, weight or cap. An empty value clears one
    #[command(group = clap::ArgGroup::new("fields").required(true).multiple(true))]
    Set {
        name: String,
        /// Where to reach the user, or the service that they run
        #[arg(long, value_name = "ADDRESS", group = "fields")]
        contact: Option<String>,
        /// The servers that hold their mail, in order
        #[arg(long, value_name = "SERVER,…", group = "fields")]
        inboxes: Option<String>,
        /// Those who get their mail in their place
        #[arg(long, value_name = "NAME,…", group = "fields")]
        forward: Option<String>,
        #[command(flatten)]
        share: Allowance,
    },
}

#[derive(Subcommand)]
pub(crate) enum Device {
    /// Print an invite with which another device joins as you
    Add {
        #[command(flatten)]
        expiry: Expiry,
    },
    /// List your devices, or another user's
    List { name: Option<String> },
    /// Revoke a device, for good. The logs that it wrote are closed
    Revoke {
        /// Its label, or the start of its key
        device: String,
        /// As an administrator: whose it is
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Go on even if this may leave you without the keys to some logs, or without any device
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum Group {
    /// Make a group that you own
    Create { group: String },
    /// Delete a group, and end all that is shared with it
    Delete { group: String },
    /// List the groups of all registries, or of one
    List { registry: Option<String> },
    /// Add users and groups
    Add(Edit),
    /// Remove users and groups
    Remove(Edit),
    /// Print a group's members, one full name a line
    Members {
        group: String,
        /// Follow nested groups, and print only users
        #[arg(long)]
        all: bool,
        /// Also print each contact address, after a tab
        #[arg(long)]
        contacts: bool,
        /// Print this list instead
        #[arg(long = "as", default_value = "member")]
        role: Role,
    },
    /// Say whether a group has a member, at any depth; exit 4 if not
    Has { group: String, name: String },
}

#[derive(Subcommand)]
pub(crate) enum Registry {
    /// Make a registry that you administer
    Create {
        name: String,
        /// Print a standing invite, with which anyone may register
        #[arg(long)]
        open: bool,
        /// The servers that hold it [default: those of main]
        #[arg(long, value_name = "SERVER,…", value_delimiter = ',')]
        on: Vec<String>,
    },
    /// List the registries
    List,
    /// Print a new standing invite, in place of any other
    Open { name: String },
    /// Withdraw the standing invite
    Close { name: String },
    /// Set a registry's weight among all, or a cap for its users together
    #[command(group = clap::ArgGroup::new("fields").required(true).multiple(true))]
    Set {
        name: String,
        #[command(flatten)]
        share: Allowance,
    },
    /// List all logs of a registry, whoever owns them
    Logs { name: String },
    /// Delete an empty registry
    Delete { name: String },
    /// Print every change, verified, with who signed it [default: your registry]
    History { name: Option<String> },
}

#[derive(Args)]
pub(crate) struct Edit {
    pub(crate) group: String,
    #[arg(value_name = "NAME", required = true)]
    pub(crate) names: Vec<String>,
    /// Owners edit the group; friends may add and remove themselves
    #[arg(long = "as", default_value = "member")]
    pub(crate) role: Role,
}

#[derive(Args)]
pub(crate) struct Join {
    /// The invite, or - to read it from standard input
    pub(crate) invite: String,
    /// The name to register, with an open registry's invite [default: guest- and eight hex digits]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// What to call this device [default: this machine's name]
    #[arg(long)]
    pub(crate) label: Option<String>,
}

#[derive(Args)]
pub(crate) struct Share {
    #[arg(value_name = "LOG|PATTERN")]
    pub(crate) source: String,
    /// A user or a group
    pub(crate) name: String,
}

#[derive(Args)]
pub(crate) struct Expiry {
    /// For how long the invite is valid
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse::duration)]
    pub(crate) expires: Duration,
}

#[derive(Args)]
pub(crate) struct Allowance {
    /// For how many it counts when room is shared out, from 1 to 1000
    #[arg(long, value_name = "N", group = "fields", value_parser = clap::value_parser!(u32).range(1..=1000))]
    weight: Option<u32>,
    /// The most that it may hold on any one server, or `none`
    #[arg(long, value_name = "SIZE", group = "fields", value_parser = parse::cap)]
    cap: Option<parse::Cap>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Member,
    Owner,
    Friend,
}

impl From<Role> for vinelog_client::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Member => Self::Member,
            Role::Owner => Self::Owner,
            Role::Friend => Self::Friend,
        }
    }
}

impl From<Allowance> for NewShare {
    fn from(Allowance { weight, cap }: Allowance) -> Self {
        Self { weight, cap: cap.map(|cap| cap.0) }
    }
}
