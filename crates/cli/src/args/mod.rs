//! The command line. The comments here are the text of `--help`.

pub(crate) mod gateway;
pub(crate) mod mail;
mod parse;
pub(crate) mod registry;
pub(crate) mod server;
pub(crate) mod store;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use vinelog_client::{LogId, Retention};
use vinelog_import::{DateOrder, Decimal, parse_zone};

const AFTER_HELP: &str = "\
A name is `name@registry`; a bare name is in your own registry. A 64-digit id will do for any name.
PATTERN is a name with `*` in it.

Environment:
  VINELOG_HOME           The folder of your key, journal and cursors
  VINELOG_SERVER         The same as --server
  VINELOG_MDNS           With `off`, neither look for servers on the local network nor answer there
  VINELOG_JOURNAL_LIMIT  What may wait offline for each log [default: 256MB]
  VINELOG_LOG            The level of diagnostics: error, warn, info or debug [default: info]
  VINELOG_MQTT_PASSWORD  The password for `bridge mqtt`
  VINELOG_PASSPHRASE     The passphrase for `key backup` and `key restore`

Exit status:
  0 done               3 verification failed   6 nothing done; try later
  1 another failure    4 not found or trimmed  7 in the journal, not yet acknowledged
  2 bad usage or input 5 not allowed           8 outcome unknown";

/// Signed, encrypted logs on servers that nobody has to trust
#[derive(Parser)]
#[command(name = "vinelog", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Use only these servers, and reach all others through them
    #[arg(long, global = true, value_name = "HOST:PORT[,…]", display_order = 100)]
    pub(crate) server: Option<String>,
    /// Print results and diagnostics as one JSON object a line
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a server. Without --join, the first start founds a network, with this home as its administrator
    Serve(Box<server::Serve>),
    /// Invite, list and remove servers
    #[command(subcommand)]
    Server(server::Server),
    /// Make a log, and print its id
    Create(Create),
    /// Append records, and print the number of the last
    Append(Append),
    /// Append the rows of a CSV, TSV or JSON Lines file that are not yet imported
    Import(Import),
    /// Print or follow verified records
    Read(Read),
    /// Show a log's metadata, size, replicas and newest checkpoint
    Info { log: String },
    /// List your logs
    List {
        #[arg(default_value = "*")]
        pattern: String,
        /// List this user's logs instead
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
    },
    /// Audit a whole log, and name the first bad record
    Verify { log: String },
    /// Show whether the server answers, and what waits in the journal
    Status,
    /// Send what waits in the journal, and give the readers of your logs their keys
    Sync(Sync),
    /// Back up or restore the key that opens all your logs
    #[command(subcommand)]
    Key(Key),
    /// Let a user or group read a private log, or all of yours that match a pattern, now or later
    Share(registry::Share),
    /// Take that back, and move to a new key
    Unshare(registry::Share),
    /// List the patterns that you share
    Shares,
    /// Agree to write a log that another user owns and can read
    Accept { log: String },
    /// Make this home a user's device, by an invite
    Join(registry::Join),
    /// Add, show and change users
    #[command(subcommand)]
    User(registry::User),
    /// Print the user whose device this home is
    Whoami,
    /// Add and revoke your devices
    #[command(subcommand)]
    Device(registry::Device),
    /// Make, change and ask groups
    #[command(subcommand)]
    Group(registry::Group),
    /// Make registries, and list their history
    #[command(subcommand)]
    Registry(registry::Registry),
    /// Put, get and remove values that expire
    #[command(subcommand)]
    Kv(store::Kv),
    /// Announce and find the members of a group that provide a service
    #[command(subcommand)]
    Service(store::Service),
    /// Send and fetch mail
    #[command(subcommand)]
    Mail(mail::Mail),
    /// Show what you hold on each server, and your share
    Usage {
        /// Also those who hold most in the registries that you administer
        #[arg(long)]
        all: bool,
    },
    /// Serve the REST API and the console, with this home's keys
    Gateway(gateway::Gateway),
    /// Make, list and revoke the gateway's tokens
    #[command(subcommand)]
    Token(gateway::Token),
    /// Connect logs to an MQTT broker
    #[command(subcommand)]
    Bridge(gateway::Bridge),
    /// Write the count, min, max, mean and sum of many logs, for each window of time, to one log
    Aggregate(gateway::Aggregate),
    /// Accept a log, user or group as the server has it, after the server was restored from a backup
    Trust {
        #[arg(value_name = "NAME|PATTERN")]
        log: String,
    },
    /// Print a receipt for one record, which anyone can check offline
    Prove {
        log: String,
        /// The record's number; -1 is the newest
        #[arg(allow_negative_numbers = true)]
        n: i64,
    },
    /// Check a receipt offline, and print its record
    Check {
        /// The receipt, or - for standard input
        file: PathBuf,
        /// The id of the log that the record is said to be in
        #[arg(long, value_name = "ID")]
        log: LogId,
    },
    /// Delete a log and all its records, for good
    Delete {
        log: String,
        /// Confirm that the records may be lost
        #[arg(long)]
        yes: bool,
    },
    /// Check all that a stopped server has stored
    Fsck {
        /// The server's folder [default: `server` in the home]
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
    },
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it tells what happens in a log on standard error.
    pub(crate) fn keeps_a_log(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Fsck { .. } | Self::Gateway(_) | Self::Bridge(_) | Self::Aggregate(_))
    }
}

#[derive(Args)]
pub(crate) struct Create {
    pub(crate) name: String,
    /// Store the records unencrypted, for anyone to read
    #[arg(long)]
    pub(crate) public: bool,
    /// Add a field to the metadata, which servers can read and nobody can change
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::field)]
    pub(crate) meta: Vec<(String, String)>,
    /// Trim records that arrived longer ago (30d), or that lie beyond a size (200MB) [default: keep all]
    #[arg(long, value_name = "DURATION|SIZE", value_parser = parse::retention)]
    pub(crate) keep: Option<Retention>,
    /// Keep it on 1, 3 or 5 servers [default: 3, or 1 until there are three servers]
    #[arg(long, value_name = "N")]
    pub(crate) replicas: Option<u8>,
    /// Have this user's device write the log, in place of this home
    #[arg(long, value_name = "NAME")]
    pub(crate) writer: Option<String>,
    /// Which of that user's devices, by its label or the start of its key
    #[arg(long, requires = "writer")]
    pub(crate) device: Option<String>,
}

#[derive(Args)]
pub(crate) struct Append {
    pub(crate) log: String,
    /// The records. With none and no --file, each line of standard input is one, sent as it comes
    #[arg(value_name = "RECORD", allow_negative_numbers = true)]
    pub(crate) records: Vec<OsString>,
    /// Append this whole file as one record, after any others; - is standard input
    #[arg(long)]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Import {
    pub(crate) log: String,
    /// The file, or - for standard input
    pub(crate) file: PathBuf,
    /// The column, or date and time-of-day columns, with each row's time
    #[arg(long, value_name = "COLUMN[+COLUMN]")]
    pub(crate) time: Option<String>,
    /// Give the rows the time of the import
    #[arg(long, conflicts_with = "time")]
    pub(crate) no_time: bool,
    /// The zone of times that have no offset: Europe/Brussels, UTC, +01:00 or local
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    pub(crate) tz: Option<TimeZone>,
    /// How to read 01/04/2015
    #[arg(long, value_name = "dmy|mdy")]
    pub(crate) date_order: Option<DateOrder>,
    /// How to read 1,234 and 1.234
    #[arg(long, value_name = "point|comma")]
    pub(crate) decimal: Option<Decimal>,
    /// Leave out exactly this many rows at the start, whatever was imported before
    #[arg(long, value_name = "ROWS")]
    pub(crate) skip: Option<u64>,
    /// Check the file, say how it would be read, and append nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Args)]
pub(crate) struct Read {
    #[arg(value_name = "LOG|PATTERN")]
    pub(crate) source: String,
    /// Start at this record; -1 is the newest [default: the oldest kept]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(crate) from: Option<i64>,
    /// End after this many records
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<u64>,
    /// Only records of this time or later: 2024-01-31T14:30:00Z, or 90s for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub(crate) since: Option<Timestamp>,
    /// Only records before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub(crate) until: Option<Timestamp>,
    /// Wait for new records. Without --from or --since, start after the newest
    #[arg(short, long)]
    pub(crate) follow: bool,
    /// Go on from where the last read with this cursor stopped
    #[arg(long, value_name = "NAME")]
    pub(crate) cursor: Option<String>,
    /// Start the cursor anew, where the other options say
    #[arg(long, requires = "cursor")]
    pub(crate) reset: bool,
    /// Match the pattern against this user's logs
    #[arg(long, value_name = "NAME")]
    pub(crate) owner: Option<String>,
    /// Print a table, with a column for each field of the first record
    #[arg(long)]
    pub(crate) csv: bool,
}

#[derive(Args)]
pub(crate) struct Sync {
    /// Only this log [default: all]
    pub(crate) log: Option<String>,
    /// Also send the records that were set aside, although the log may have them already
    #[arg(long)]
    pub(crate) resend: bool,
    /// Drop the records that were set aside, and those of deleted or closed logs
    #[arg(long, conflicts_with = "resend")]
    pub(crate) discard: bool,
}

#[derive(Subcommand)]
pub(crate) enum Key {
    /// Write the key to a new file, under a passphrase. It also opens the logs that you make later
    Backup { file: PathBuf },
    /// Make this home the one that was backed up
    Restore { file: PathBuf },
}
