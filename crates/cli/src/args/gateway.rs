//! The arguments of `gateway`, `token`, `bridge` and `aggregate`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use vinelog_client::Retention;

use super::parse;

const YEAR: Duration = Duration::from_secs(366 * 86_400);

#[derive(Args)]
pub(crate) struct Monitoring {
    /// Serve /metrics, /healthz and /readyz here, to anyone
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::address)]
    pub(crate) metrics: Option<String>,
}

#[derive(Args)]
pub(crate) struct Gateway {
    /// Where to listen. Beyond loopback, it serves over TLS only
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7480", value_parser = parse::address)]
    pub(crate) listen: String,
    /// The certificate chain, in PEM [default: beyond loopback, one that the gateway signs itself]
    #[arg(long, value_name = "FILE")]
    pub(crate) cert: Option<PathBuf>,
    /// Its private key, in PEM [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(crate) key: Option<PathBuf>,
    /// Print no link that signs in to the console, as when others can read the output
    #[arg(long)]
    pub(crate) no_link: bool,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token, and print it. It is shown only now
    Create(Box<NewToken>),
    /// List the tokens, and what each allows
    List,
    /// End a token at once, in gateways that are running too
    Revoke { name: String },
}

#[derive(Args)]
pub(crate) struct NewToken {
    pub(crate) name: String,
    /// Read these logs. With * it matches your own, or those of --owner
    #[arg(long, value_name = "PATTERN")]
    pub(crate) read: Vec<String>,
    /// Match --read against this user's logs
    #[arg(long, value_name = "NAME", requires = "read")]
    pub(crate) owner: Option<String>,
    /// Append to these logs
    #[arg(long, value_name = "PATTERN")]
    pub(crate) append: Vec<String>,
    /// Make these logs
    #[arg(long, value_name = "PATTERN")]
    pub(crate) create: Vec<String>,
    /// Get the values of this key, or with * at its end of all that start so
    #[arg(long, value_name = "KEY")]
    pub(crate) get: Vec<String>,
    /// Put and remove values under such keys
    #[arg(long, value_name = "KEY")]
    pub(crate) put: Vec<String>,
    /// Send mail as you, to these users and groups
    #[arg(long, value_name = "PATTERN")]
    pub(crate) send: Vec<String>,
    /// Read and delete your mail
    #[arg(long)]
    pub(crate) inbox: bool,
    /// Look up users, groups, services, servers and usage
    #[arg(long)]
    pub(crate) lookup: bool,
    /// All that the console does: read every log that you can, --inbox and --lookup
    #[arg(long)]
    pub(crate) console: bool,
    /// End it after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    pub(crate) expires: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum Bridge {
    /// Log a broker's topics, and publish logs to it
    Mqtt(Mqtt),
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("direction").args(["filters", "out"]).multiple(true).required(true))]
pub(crate) struct Mqtt {
    /// mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS. The password is in VINELOG_MQTT_PASSWORD
    pub(crate) url: String,
    /// Log each topic that matches, such as 'sensors/#', to a log of its name
    #[arg(long = "in", value_name = "FILTER")]
    pub(crate) filters: Vec<String>,
    /// Publish a log's new records to a topic
    #[arg(long, value_name = "LOG=TOPIC", value_parser = output)]
    pub(crate) out: Vec<(String, String)>,
    /// Put this before each topic in its log's name
    #[arg(long, value_name = "TEXT", requires = "filters")]
    pub(crate) prefix: Option<String>,
    /// What the logs that it makes keep, as for `create` [default: all]
    #[arg(long, value_name = "DURATION|SIZE", value_parser = parse::retention, requires = "filters")]
    pub(crate) keep: Option<Retention>,
    /// Skip and report records that are older than this, or `none`
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = max_age)]
    pub(crate) max_age: MaxAge,
    /// The name of the session that the broker keeps [default: one for this home]
    #[arg(long, value_name = "ID")]
    pub(crate) client_id: Option<String>,
    /// Trust these authorities, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
    /// Show the broker this certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "ca")]
    pub(crate) cert: Option<PathBuf>,
    /// Its private key, in PEM [default: in the same file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(crate) key: Option<PathBuf>,
    /// Send the password to another machine without TLS
    #[arg(long)]
    pub(crate) plain_password: bool,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

#[derive(Clone, Copy)]
pub(crate) struct MaxAge(pub(crate) Option<Duration>);

#[derive(Args)]
pub(crate) struct Aggregate {
    /// The log of results, which is made if need be
    pub(crate) out: String,
    /// The logs to read; repeat it for more
    #[arg(long, value_name = "PATTERN", required = true)]
    pub(crate) from: Vec<String>,
    /// Match the patterns against this user's logs
    #[arg(long, value_name = "NAME")]
    pub(crate) owner: Option<String>,
    /// A key of the records, or a path like air.temp. A record that is only a number has the field `value`
    #[arg(long, value_name = "NAME")]
    pub(crate) field: String,
    /// The length of a window
    #[arg(long, value_name = "DURATION", value_parser = every)]
    pub(crate) every: Duration,
    /// How late a record may be [default: a window's length, from 2s to 15s; with --once, 0s]
    #[arg(long, value_name = "DURATION", value_parser = late)]
    pub(crate) late: Option<Duration>,
    /// Write the windows that have ended, and stop
    #[arg(long)]
    pub(crate) once: bool,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

fn output(text: &str) -> Result<(String, String), &'static str> {
    parse::field(text).map_err(|_| "give LOG=TOPIC, like fan/commands=fans/1/set")
}

fn max_age(text: &str) -> Result<MaxAge, &'static str> {
    let age = (!text.eq_ignore_ascii_case("none")).then(|| parse::duration(text).ok().filter(|age| !age.is_zero()));
    age.map(|age| age.ok_or("give a duration like 5min, or none for no limit")).transpose().map(MaxAge)
}

fn every(text: &str) -> Result<Duration, &'static str> {
    Some(parse::duration(text)?)
        .filter(|every| (Duration::from_millis(1)..=YEAR).contains(every))
        .ok_or("give from 1ms to 366d")
}

fn late(text: &str) -> Result<Duration, &'static str> {
    Some(parse::duration(text)?).filter(|late| *late <= YEAR).ok_or("give up to 366d")
}
