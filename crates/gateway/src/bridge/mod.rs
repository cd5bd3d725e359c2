//! The bridge between an MQTT broker and logs. Logging has one connection and each output another, so none holds up the rest.

mod broker;
mod echoes;
mod inbound;
mod outbound;
mod topics;

use std::cell::Cell;
use std::time::Duration;

use futures::future::try_join_all;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::watch;
use vinelog_client::{Backoff, Client, Error, ErrorKind, Result, Retention};
use vinelog_http::Metrics;

pub use broker::{Broker, Login};
use echoes::Echoes;
use inbound::Inbound;
use outbound::Outbound;

use crate::Run;
use crate::health::Health;
use crate::writers::Writers;

/// After this long, a broker that does not answer is not waited for.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// What to bridge.
pub struct Settings {
    /// The broker.
    pub broker: Broker,
    /// The topics to log.
    pub filters: Vec<String>,
    /// What goes before a topic in its log's name.
    pub prefix: String,
    /// What the logs that it makes keep.
    pub keep: Retention,
    /// Logs or patterns, each with the topic to publish it to.
    pub outputs: Vec<(String, String)>,
    /// Older records are not published.
    pub max_age: Option<Duration>,
    /// The name of its session, unless one that follows from the home's key.
    pub client_id: Option<String>,
}

struct Bridge<'a> {
    client: &'a Client,
    settings: &'a Settings,
    writers: Writers,
    health: Health,
    messages: Family<[(&'static str, &'static str); 1], Counter>,
    stopping: watch::Sender<bool>,
    /// How many connections have yet to come up for the first time.
    starting: watch::Sender<usize>,
}

/// Runs until it is stopped. Once it is ready, it rides out the loss of the broker and of the servers.
pub async fn run(
    Run { client, monitor, ready, stop }: Run<impl FnOnce(), impl Future<Output = ()>>,
    settings: &Settings,
) -> Result<()> {
    settings.check(&client)?;
    // A home that is no user's could never make a log. One that is may start while its servers are away.
    if let Err(error) = client.whoami().await
        && !settings.filters.is_empty()
        && (error.kind() != ErrorKind::TryLater || !client.knows_logs()?)
    {
        return Err(error);
    }
    let (mut metrics, has_in) = (Metrics::default(), !settings.filters.is_empty());
    let bridge = Bridge {
        client: &client,
        settings,
        writers: Writers::new(),
        messages: metrics.add("bridge_messages", "Messages, by what became of them"),
        health: Health::monitored(monitor, metrics),
        stopping: watch::Sender::new(false),
        starting: watch::Sender::new(usize::from(has_in) + settings.outputs.len()),
    };
    let echoes = Echoes::of(client.home(), &settings.broker);
    let _claims = settings.outputs.iter().map(|(_, topic)| echoes.claim(topic)).collect::<Result<Vec<_>>>()?;
    let inbound = async {
        let Some(inbound) = has_in.then(|| Inbound::open(&bridge)).transpose()? else { return Ok(()) };
        bridge.keep_up("the broker", async |is_up| inbound.session(is_up).await).await
    };
    let outbound = try_join_all((0..settings.outputs.len()).map(async |index| {
        let outbound = Outbound::new(&bridge, index);
        tokio::time::sleep(echoes::STANDS_FOR).await;
        bridge.keep_up(&format!("output {}", index + 1), async |is_up| outbound.session(is_up).await).await
    }));
    let start = async {
        drop(bridge.starting.subscribe().wait_for(|left| *left == 0).await);
        bridge.health.start();
        ready();
        bridge.writers.tend(&client, &bridge.health, drop).await
    };
    let end = async {
        stop.await;
        bridge.stopping.send_replace(true);
        tokio::time::sleep(STOP_PATIENCE).await;
    };
    let outcome = tokio::select! {
        ended = async { tokio::try_join!(inbound, outbound) } => ended.map(drop),
        never = start => match never {},
        () = end => Ok(()),
    };
    bridge.writers.flush().await;
    outcome
}

impl Settings {
    fn check(&self, client: &Client) -> Result<()> {
        let fits = |text: &str| (1..=usize::from(u16::MAX)).contains(&text.len()) && !text.contains('\0');
        if let Some(bad) = self.filters.iter().find(|filter| !fits(filter) || !rumqttc::valid_filter(filter)) {
            return Err(Error::BadInput(format!(
                "{bad:?} is no topic filter\nhint: + stands for one level, and # for the rest"
            )));
        }
        for filter in self.filters.iter().filter(|filter| filter.contains('*')) {
            tracing::warn!(filter, "in MQTT a * stands only for itself; + stands for one level, and # for the rest");
        }
        for (_, topic) in &self.outputs {
            if !fits(topic) || !rumqttc::valid_topic(topic) {
                return Err(Error::BadInput(format!(
                    "{topic:?} is no topic to publish to\nhint: give one without + and #"
                )));
            }
            if self.filters.iter().any(|filter| rumqttc::matches(topic, filter)) {
                tracing::info!(topic, "this topic is published to, and so is not logged");
            }
        }
        if self.client_id.as_deref().is_some_and(|id| !fits(id)) || self.prefix.contains('@') {
            return Err(Error::BadInput("a client id cannot be empty, and a prefix cannot have an @".to_owned()));
        }
        client.parse_name(&format!("{}x", self.prefix)).map(drop)
    }
}

impl Bridge<'_> {
    /// Runs one session after another. Until the first has come up, any failure is the user's to see.
    async fn keep_up(&self, part: &str, session: impl AsyncFn(&dyn Fn()) -> Result<()>) -> Result<()> {
        let (was_up, is_up, mut backoff) = (Cell::new(false), Cell::new(false), Backoff::default());
        let note_up = || {
            is_up.set(true);
            self.health.set(part, None);
            if !was_up.replace(true) {
                self.starting.send_modify(|left| *left -= 1);
            }
        };
        loop {
            let started = tokio::time::Instant::now();
            let error = match session(&note_up).await {
                Err(error) if was_up.get() && error.kind() == ErrorKind::TryLater => error,
                ended => return ended,
            };
            self.health.set(part, Some(error.first_line()));
            if is_up.take() && started.elapsed() > STOP_PATIENCE {
                backoff = Backoff::default();
            }
            tokio::select! {
                biased;
                () = self.stopped() => return Ok(()),
                () = tokio::time::sleep(backoff.pause()) => {}
            }
        }
    }

    async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
    }

    fn count(&self, fate: &'static str, count: usize) {
        self.messages.get_or_create(&[("fate", fate)]).inc_by(count as u64);
    }
}
