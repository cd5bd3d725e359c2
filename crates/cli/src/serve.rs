//! `serve` and `fsck`.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use vinelog_client::{ErrorKind, Home, Name};
use vinelog_http::Certificate;
use vinelog_server::{DataDir, Invitation, Joining, Programs, Server, Settings, local_address};

use crate::args::server::Serve;
use crate::console::{self, Console, counted};
use crate::daemon::{self, Doors};
use crate::failure::{Failure, Outcome};
use crate::signals;

const FOUNDER_NAME: &str = "server-1";

pub(crate) async fn serve(args: Serve) -> Outcome {
    if args.capacity.zip(args.kv_capacity).is_some_and(|(all, values)| values > all) {
        return Err(Failure::bad_input("--kv-capacity is a part of --capacity, and cannot be larger"));
    }
    if !args.advertise.is_empty() {
        vinelog_server::check_addresses(&args.advertise).map_err(Failure::bad_input)?;
    }
    let (home, path) = (Home::from_env()?, data_folder(args.data.clone())?);
    let name = args.name.as_deref().map(server_name).transpose()?;
    let invite =
        args.join.as_deref().map(Invitation::parse).transpose().map_err(|error| match DataDir::is_founded(&path) {
            true => Failure::bad_input(
                "--join has no whole invite\nhint: this server has joined already; start it without --join",
            ),
            false => Failure::bad_input(error),
        })?;
    let joining = invite.map(|invite| Joining { invite, name: name.clone(), is_router: args.router });
    if !DataDir::is_founded(&path) && joining.is_none() {
        home.check_network(None)?;
    }
    let data = DataDir::lock(&path)?;
    let is_remote = match (data.charter()?, &joining) {
        (Some(charter), _) => charter.is_remote,
        (None, Some(joining)) if args.listen.is_none() => joining.is_remote().await?,
        _ => false,
    };
    let listen =
        args.listen.clone().unwrap_or_else(|| if is_remote { "0.0.0.0:7470" } else { "127.0.0.1:7470" }.to_owned());
    let listener = vinelog_server::bind(&listen).await.map_err(daemon::cannot_listen("listen", &listen))?;
    let (address, mut doors) = (listener.local_addr().map_err(Failure::other)?, Doors::default());
    let programs = programs(&args, &data, &mut doors).await?;
    let metrics = doors.open("metrics", args.monitoring.metrics.as_deref()).await?;
    match &joining {
        Some(joining) => data.join(joining, address, &args.advertise).await?,
        None if DataDir::is_founded(&path) => {}
        None => {
            let name = name.as_ref().map_or(FOUNDER_NAME, Name::local);
            data.found(|key, reader| home.sign_founding(name, key, reader).map_err(Failure::from)).await?;
        }
    }
    let stop = signals::stop(Duration::MAX)?;
    // A server that has been founded must start whatever is wrong with the home.
    if let Some(charter) = data.charter()?
        && let Err(error) =
            home.record_server(charter.network, &local_address(address).to_string(), charter.server_key())
    {
        tracing::warn!("this server is not recorded in the home: {error}");
    }
    let settings = Settings {
        advertised: args.advertise,
        answers_mdns: crate::uses_mdns(),
        gone_after: args.gone_after,
        repair_bytes_per_second: args.repair_rate,
        stale_limit: args.stale_rights,
        capacity_bytes: args.capacity,
        values_capacity_bytes: args.kv_capacity,
        longest_ttl: args.kv_max_ttl,
        return_after: args.mail_return_after,
        inbox_bytes: args.inbox_limit,
    };
    let ready = || {
        if console::has_terminal() {
            tracing::info!("storing logs in {}; press Ctrl-C to stop", path.display());
        }
        doors.ready(address);
    };
    Ok(Server::open(data, settings)?.run(listener, programs, metrics, ready, stop).await?)
}

/// Listens for mail programs if that is asked for.
async fn programs(args: &Serve, data: &DataDir, doors: &mut Doors) -> Outcome<Option<Programs>> {
    let (smtp, pop3) =
        (doors.open("smtp", args.smtp.as_deref()).await?, doors.open("pop3", args.pop3.as_deref()).await?);
    let has_none = smtp.is_none() && pop3.is_none();
    let certificate = match &args.mail_cert {
        Some(_) if has_none => {
            return Err(Failure::bad_input("--mail-cert is for --smtp and --pop3; give one of those too"));
        }
        None if has_none => return Ok(None),
        Some(chain) => Certificate::load(chain.clone(), args.mail_key.as_ref().unwrap_or(chain).clone())?,
        None => {
            let hosts = args
                .smtp
                .iter()
                .chain(&args.pop3)
                .chain(&args.advertise)
                .filter_map(|address| address.rsplit_once(':'));
            let [chain, key] = ["mail-certificate.pem", "mail-key.pem"].map(|name| data.path().join(name));
            Certificate::own(chain, key, hosts.map(|(host, _)| host.trim_matches(['[', ']']).to_owned()))?
        }
    };
    Ok(Some(Programs { smtp, pop3, certificate }))
}

fn server_name(text: &str) -> Outcome<Name> {
    let name = Name::parse(text, "gv").map_err(Failure::bad_input)?;
    let is_registry = |registry| Name::parse(registry, "gv").is_ok_and(|taken| taken == name);
    if !name.is_in("gv") || is_registry("gv") || is_registry("main") {
        return Err(Failure::bad_input(format!(
            "{name} cannot be a server's name\nhint: give one without @, other than gv and main"
        )));
    }
    Ok(name)
}

pub(crate) fn fsck(data: Option<PathBuf>, console: Console) -> Outcome {
    let audit = DataDir::check(&data_folder(data)?)?;
    let findings = audit.faults;
    let verdict = if findings.is_empty() { "no faults".to_owned() } else { counted(findings.len() as u64, "fault") };
    let summary = format!("{}, {}: {verdict}", counted(audit.logs, "log"), counted(audit.records, "record"));
    let json = json!({ "logs": audit.logs, "records": audit.records, "faults": findings });
    console.result([&findings[..], &[summary]].concat().join("\n"), json)?;
    if findings.is_empty() {
        return Ok(());
    }
    let advice = "the data is damaged\nhint: the server still serves the rest, and mends what other replicas have; otherwise restore a backup";
    Err(Failure::Error(ErrorKind::Verification, advice.to_owned()))
}

pub(crate) fn data_folder(given: Option<PathBuf>) -> Outcome<PathBuf> {
    given.map_or_else(|| Ok(Home::from_env()?.path().join("server")), Ok)
}
