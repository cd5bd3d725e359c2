//! The command line of the put/get store and of services.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::parse;

#[derive(Subcommand)]
pub(crate) enum Kv {
    /// Put a value beside any others under a key, for all users to read. Putting it again renews it
    Put {
        #[command(flatten)]
        value: KeyAndValue,
        /// For how long it is kept: from 1s up to 7d, unless the servers allow more
        #[arg(long, value_name = "DURATION", value_parser = parse::ttl)]
        ttl: Duration,
    },
    /// Print every value under a key, verified, one a line; exit 4 if there is none
    Get {
        key: OsString,
        /// Only those that this user put
        #[arg(long, value_name = "NAME")]
        by: Option<String>,
    },
    /// Remove a value that you put
    Rm(KeyAndValue),
}

#[derive(Args)]
pub(crate) struct KeyAndValue {
    pub(crate) key: OsString,
    /// Up to 64 KiB
    #[arg(allow_negative_numbers = true, required_unless_present = "file")]
    pub(crate) value: Option<OsString>,
    /// Take the value from this file; - is standard input
    #[arg(long, conflicts_with = "value")]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Service {
    /// Announce yourself as one of a group's providers, until stopped
    Announce { group: String, address: String },
    /// Print the address of the member that is responsible for a key; exit 4 if none is announced
    Find {
        group: String,
        /// The same key finds the same member, while the members stay the same [default: one at random]
        #[arg(long)]
        key: Option<OsString>,
    },
}
