//! Where the broker is, and connecting to it.

use std::net::IpAddr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rumqttc::{
    AckMode, AsyncClient, ConnectReturnCode, ConnectionError, Event, EventLoop, MqttOptions, Packet, Transport,
};
use url::{Host, Url};
use vinelog_client::{Error, Result};

const KEEP_ALIVE_SECONDS: u16 = 30;
const CONNECT_SECONDS: u64 = 10;
/// The most that MQTT allows. With any less, one long message would end each connection, for ever.
const MAX_PACKET_BYTES: usize = 268_435_455 + 5;
const REQUESTS_A_WRITE: usize = 256;

/// How to log in, beyond what the URL says.
#[derive(Default)]
pub struct Login {
    /// The password, unless the URL has one.
    pub password: Option<String>,
    /// Whether a password may cross a network without TLS.
    pub allows_plain_password: bool,
    /// The authorities to trust, in PEM, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client's certificate chain and its key, in PEM.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

/// An MQTT 3.1.1 broker.
pub struct Broker {
    host: String,
    port: u16,
    user: Option<(String, Option<Vec<u8>>)>,
    transport: Transport,
}

pub(super) struct Connection {
    pub(super) mqtt: AsyncClient,
    pub(super) events: EventLoop,
    /// Whether the broker had kept the session.
    pub(super) is_resumed: bool,
}

impl Broker {
    /// Reads `mqtt://[USER[:PASSWORD]@]HOST[:PORT]`, or the same with `mqtts`. No error shows the URL.
    pub fn new(url: &str, login: Login) -> Result<Self> {
        let bad = |cause: &str| {
            Error::BadInput(format!("the broker's URL {cause}\nhint: give mqtt://HOST:1883 or mqtts://USER@HOST:8883"))
        };
        let url = Url::parse(&if url.contains("://") { url.to_owned() } else { format!("mqtt://{url}") });
        let url = url.map_err(|error| bad(&format!("is malformed: {error}")))?;
        let has_tls = match url.scheme() {
            "mqtt" | "tcp" => false,
            "mqtts" | "ssl" | "tls" => true,
            _ => return Err(bad("has another scheme than mqtt or mqtts")),
        };
        if !matches!(url.path(), "" | "/") || url.query().or(url.fragment()).is_some() {
            return Err(bad("has more than a user, a host and a port; in a password, write / ? # as %2F %3F %23"));
        }
        let host = match url.host().ok_or_else(|| bad("has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string().to_lowercase(),
        };
        let password = url.password().map(|text| percent_decode_str(text).collect()).or(login.password.map(Vec::from));
        let user = percent_decode_str(url.username()).decode_utf8().map_err(|_| bad("has a user that is not UTF-8"))?;
        if password.is_some() && user.is_empty() {
            return Err(bad("has no user to go with the password"));
        }
        if password.is_some() && !has_tls && !is_local(&host) && !login.allows_plain_password {
            return Err(Error::BadInput(
                "the password would cross the network in the clear\nhint: use mqtts://, or add --plain-password"
                    .to_owned(),
            ));
        }
        let read = |path: &PathBuf| {
            vinelog_disk::read_credentials(path)
                .map_err(|error| Error::BadInput(format!("{}: {error}", path.display())))
        };
        let own = login.certificate.map(|(chain, key)| Ok::<_, Error>((read(&chain)?, read(&key)?))).transpose()?;
        let transport = match (has_tls, &login.ca) {
            (false, None) => Transport::tcp(),
            (false, Some(_)) => return Err(bad("must start with mqtts:// for certificates to be used")),
            (true, Some(ca)) => Transport::tls(read(ca)?, own, None),
            (true, None) => Transport::try_tls_with_default_config().map_err(|error| {
                Error::Failed(format!("the system's authorities cannot be read: {error}\nhint: give --ca FILE"))
            })?,
        };
        let (port, user) =
            (url.port().unwrap_or(if has_tls { 8883 } else { 1883 }), Some(user).filter(|user| !user.is_empty()));
        Ok(Self { host, port, user: user.map(|user| (user.into_owned(), password)), transport })
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// What the home's files know it by, however this machine is spelt.
    pub(super) fn key(&self) -> String {
        if is_local(&self.host) { format!("localhost:{}", self.port) } else { self.address() }
    }

    /// Each connection starts afresh here, so that the library sends nothing again that has since grown old.
    pub(super) async fn connect(&self, client_id: &str, keeps_session: bool) -> Result<Connection> {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let mut options = MqttOptions::new(client_id, (host, self.port));
        options.set_transport(self.transport.clone()).set_keep_alive(KEEP_ALIVE_SECONDS).set_ack_mode(AckMode::Manual);
        options.set_clean_session(!keeps_session).set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        options.set_max_request_batch(REQUESTS_A_WRITE);
        match &self.user {
            Some((user, Some(password))) => options.set_credentials(user, password.clone()),
            Some((user, None)) => options.set_username(user),
            None => &mut options,
        };
        // Its queue is bounded by the messages that are under way, and acknowledging must never wait for it.
        let (mqtt, mut events) =
            AsyncClient::builder(options).unbounded().try_build().map_err(|bad| Error::BadInput(bad.to_string()))?;
        events.network_options.set_tcp_nodelay(true);
        events.network_options.set_connection_timeout(CONNECT_SECONDS);
        let first = events.poll().await.map_err(|error| self.failed(error))?;
        Ok(Connection {
            mqtt,
            events,
            is_resumed: matches!(first, Event::Incoming(Packet::ConnAck(ack)) if ack.session_present),
        })
    }

    pub(super) fn failed(&self, error: ConnectionError) -> Error {
        use ConnectReturnCode::{BadClientId, BadUserNamePassword, NotAuthorized};
        let address = self.address();
        match error {
            ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => Error::NotAllowed(format!(
                "the broker at {address} refuses the login\nhint: put the user in the URL, and the password in VINELOG_MQTT_PASSWORD"
            )),
            ConnectionError::ConnectionRefused(BadClientId) => Error::BadInput(format!(
                "the broker at {address} refuses the client id\nhint: give another with --client-id"
            )),
            ConnectionError::Tls(error) => Error::Unreachable(format!(
                "no TLS with the broker at {address}: {error}\n\
                 hint: the port must be one for TLS, and the certificate must name that host; --ca FILE trusts your own authority"
            )),
            error => Error::Unreachable(format!(
                "no connection to the broker at {address}: {error}\nhint: check that it runs there, and whether it needs mqtts://"
            )),
        }
    }

    /// For a request that the connection did not live to answer.
    pub(super) fn lost(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unreachable(format!("no answer from the broker at {}: {cause}", self.address()))
    }
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
