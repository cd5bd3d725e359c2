//! `gateway`, `bridge` and `aggregate`.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;
use vinelog_client::{Client, Options};
use vinelog_gateway::bridge::{Broker, Login};
use vinelog_gateway::rest::Alarms;
use vinelog_gateway::{Run, aggregate, bridge, rest};
use vinelog_http::Certificate;

use crate::args::gateway::{Aggregate, Gateway, Mqtt};
use crate::console::{self, Console, counted};
use crate::daemon::{self, Doors};
use crate::failure::{Failure, Outcome};
use crate::signals;

const STOP_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) async fn gateway(options: Options, args: Gateway) -> Outcome {
    let (alarms, mut doors) = (Alarms::default(), Doors::default());
    let heard = alarms.clone();
    let client = Client::with(options.on_notice(move |notice| {
        heard.hear(&notice);
        tracing::warn!("{notice}");
    }))?;
    // One whose servers are only away may start.
    if client.home().check_network(None).is_ok() {
        client.ping().await?;
    }
    let listener = TcpListener::bind(&args.listen).await.map_err(daemon::cannot_listen("listen", &args.listen))?;
    let address = listener.local_addr().map_err(Failure::other)?;
    let certificate = certificate(&args, address, &client)?;
    let scheme = if certificate.is_some() { "https" } else { "http" };
    let monitor = doors.open("metrics", args.monitoring.metrics.as_deref()).await?;
    let shown = if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address };
    // A browser sends no fragment to any server.
    let ready = |token: Option<String>| {
        doors.ready(format!("{scheme}://{shown}/{}", token.map(|token| format!("#token={token}")).unwrap_or_default()));
    };
    let run = Run { client, monitor, ready, stop: signals::stop(STOP_PATIENCE)? };
    Ok(rest::run(run, rest::Settings { listener, certificate, alarms, has_link: !args.no_link }).await?)
}

fn certificate(args: &Gateway, address: SocketAddr, client: &Client) -> Outcome<Option<Certificate>> {
    if let Some(chain) = &args.cert {
        return Ok(Some(Certificate::load(chain.clone(), args.key.as_ref().unwrap_or(chain).clone())?));
    }
    if address.ip().to_canonical().is_loopback() {
        return Ok(None);
    }
    let [chain, key] = ["gateway-certificate.pem", "gateway-key.pem"].map(|name| client.home().path().join(name));
    tracing::info!(certificate = %chain.display(), "serving over TLS; clients must trust this, or give one with --cert");
    let host = args.listen.rsplit_once(':').map(|(host, _)| host.trim_matches(['[', ']']).to_owned());
    Ok(Some(Certificate::own(chain, key, host)?))
}

pub(crate) async fn bridge(options: Options, args: Mqtt) -> Outcome {
    let login = Login {
        password: std::env::var("VINELOG_MQTT_PASSWORD").ok().filter(|password| !password.is_empty()),
        allows_plain_password: args.plain_password,
        ca: args.ca,
        certificate: args.cert.map(|chain| (chain.clone(), args.key.unwrap_or(chain))),
    };
    let settings = bridge::Settings {
        broker: Broker::new(&args.url, login)?,
        filters: args.filters,
        prefix: args.prefix.unwrap_or_default(),
        keep: args.keep.unwrap_or_default(),
        outputs: args.out,
        max_age: args.max_age.0,
        client_id: args.client_id,
    };
    let mut doors = Doors::default();
    let monitor = doors.open("metrics", args.monitoring.metrics.as_deref()).await?;
    let ready = || doors.ready(settings.broker.address());
    let run = Run { client: Client::with(options)?, monitor, ready, stop: signals::stop(STOP_PATIENCE)? };
    Ok(bridge::run(run, &settings).await?)
}

pub(crate) async fn aggregate(options: Options, args: Aggregate, console: Console) -> Outcome {
    let Aggregate { out: output, from, owner, field, every, late, once: is_once, monitoring } = args;
    let (settings, mut doors) =
        (aggregate::Settings { output, from, owner, field, every, late, is_once }, Doors::default());
    let monitor = doors.open("metrics", monitoring.metrics.as_deref()).await?;
    let ready = || {
        if !is_once {
            doors.ready(&settings.output);
        }
    };
    let run = Run { client: Client::with(options)?, monitor, ready, stop: signals::stop(STOP_PATIENCE)? };
    let aggregate::Report { windows, written, pending } = aggregate::run(run, &settings).await?;
    if !is_once {
        return Ok(());
    }
    let mut text = format!("{} from {}", counted(windows, "window"), counted(written.count, "record"));
    let left_out = [
        ("non-numeric", written.non_numeric),
        ("late", written.late),
        ("ahead", written.ahead),
        ("trimmed", written.trimmed),
    ];
    left_out.iter().filter(|(_, count)| *count > 0).for_each(|(why, count)| text += &format!(", and {count} {why}"));
    let mut json = json!(written);
    (json["windows"], json["pending"]) = (windows.into(), pending.total().into());
    let open = pending.count + pending.non_numeric;
    let notes = [
        (open, "in windows that have not ended, for a later run"),
        (
            pending.late,
            "late for windows that are closed, and in no result's numbers\nhint: to take them in, aggregate into a new log",
        ),
        (pending.ahead + pending.trimmed, "ahead of the clock or trimmed, and in no result's numbers"),
    ];
    for (count, what) in notes.into_iter().filter(|(count, _)| *count > 0) {
        console::tell("note", format!("{} {what}", counted(count, "record")));
    }
    console.result(text, json)
}
