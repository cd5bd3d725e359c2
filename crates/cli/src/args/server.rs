//! The arguments of `serve` and `server`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::parse;

#[derive(Args)]
pub(crate) struct Serve {
    /// Where to store logs [default: `server` in the home]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Where to listen; the next port is used too. 0.0.0.0:7470 serves other machines [default: 127.0.0.1:7470, or
    /// 0.0.0.0:7470 for a server that joined other machines]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::address)]
    pub(crate) listen: Option<String>,
    /// Join a network, by an invite from `vinelog server invite`. Later starts need none
    #[arg(long, value_name = "INVITE")]
    pub(crate) join: Option<String>,
    /// Its name, at the first start. It takes the place of a server of that name that is down [default: server-1, server-2, …]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Join as a router, which stores nothing
    #[arg(long, requires = "join")]
    pub(crate) router: bool,
    /// Where others reach it, such as by a DNS name [default: where it listens]
    #[arg(long, value_name = "HOST:PORT[,…]", value_delimiter = ',', value_parser = parse::address)]
    pub(crate) advertise: Vec<String>,
    /// The most that logs, values and mail may take together [default: all that the disk has]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    pub(crate) capacity: Option<u64>,
    /// The part of that which is for values [default: a tenth, and at most 1GB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    pub(crate) kv_capacity: Option<u64>,
    /// The longest TTL of a value
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse::ttl)]
    pub(crate) kv_max_ttl: Duration,
    /// Take mail from mail programs here, by SMTP submission
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::address)]
    pub(crate) smtp: Option<String>,
    /// Let mail programs fetch here, by POP3
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::address)]
    pub(crate) pop3: Option<String>,
    /// The certificate chain for both, in PEM [default: one that the server signs itself]
    #[arg(long, value_name = "FILE")]
    pub(crate) mail_cert: Option<PathBuf>,
    /// Its private key, in PEM [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "mail_cert")]
    pub(crate) mail_key: Option<PathBuf>,
    /// Return mail that cannot be delivered for this long
    #[arg(long, value_name = "DURATION", default_value = "2d", value_parser = return_after)]
    pub(crate) mail_return_after: Duration,
    /// The most that may wait in one inbox
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = ample_size)]
    pub(crate) inbox_limit: u64,
    /// Make a silent server's copies again on the others after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse::duration)]
    pub(crate) gone_after: Duration,
    /// Fill new copies at up to this much a second
    #[arg(long, value_name = "SIZE", default_value = "50MB", value_parser = ample_size)]
    pub(crate) repair_rate: u64,
    /// Honour rights for this long while cut off from their registry; at most 1h
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = stale_limit)]
    pub(crate) stale_rights: Duration,
    #[command(flatten)]
    pub(crate) monitoring: super::gateway::Monitoring,
}

#[derive(Subcommand)]
pub(crate) enum Server {
    /// Print an invite with which one server joins
    Invite {
        /// The server may only route, and store nothing
        #[arg(long)]
        router: bool,
        #[command(flatten)]
        expiry: super::registry::Expiry,
    },
    /// Show each server, what it holds, and how far behind it is
    List,
    /// Move all that a server holds to the others, then remove it
    Remove {
        name: String,
        /// The server is lost for good: do not wait, and give up what only it has
        #[arg(long)]
        force: bool,
    },
    /// Go on from this stopped server after a majority is lost for good. The other survivors must be running
    Recover {
        /// The server's folder [default: `server` in the home]
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
    },
}

fn ample_size(text: &str) -> Result<u64, &'static str> {
    parse::size(text).ok().filter(|bytes| *bytes >= 100_000).ok_or("give a size of 100kB or more")
}

fn return_after(text: &str) -> Result<Duration, &'static str> {
    parse::ttl(text).map_err(|_| "give a duration from 1s to 365d, like 30min or 2d")
}

fn stale_limit(text: &str) -> Result<Duration, &'static str> {
    Some(parse::duration(text)?)
        .filter(|limit| *limit <= Duration::from_secs(3600))
        .ok_or("give a duration of up to 1h")
}
