//! The command line of mail.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum Mail {
    /// Send a message to users and groups, and print its id
    Send {
        #[arg(value_name = "NAME", required = true)]
        to: Vec<String>,
        /// Take the body, of up to 25 MiB, from this file [default: standard input]
        #[arg(long)]
        file: Option<PathBuf>,
        /// Any text. For a week, sending the same again with it adds nothing [default: one at random]
        #[arg(long)]
        token: Option<String>,
    },
    /// Print how many messages wait for you; exit 4 if none does
    Poll,
    /// Print your mail, and then have the servers delete it
    Fetch(Fetch),
    /// List your messages that have yet to reach an inbox, and why; everyone's for the network's administrators
    Queue,
}

#[derive(Args)]
pub(crate) struct Fetch {
    /// Go on, and print new mail as it comes
    #[arg(long)]
    pub(crate) follow: bool,
    /// Leave it on the servers
    #[arg(long)]
    pub(crate) keep: bool,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<usize>,
}
