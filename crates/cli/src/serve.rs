//! `serve` and `fsck`.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use vinelog_client::{ErrorKind, Home};
use vinelog_server::{DataDir, Server, local_address};

use crate::args::Serve;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};
use crate::signals;

/// The founding server is `server-1@gv`.
const SERVER_NAME: &str = "server-1";

pub(crate) async fn serve(Serve { data, listen }: Serve) -> Outcome {
    limit_arenas();
    log_to_stderr();
    let (home, stop) = (Home::from_env()?, signals::stop(Duration::MAX)?);
    let path = data_folder(data)?;
    if !DataDir::is_founded(&path) {
        home.check_server(None)?;
    }
    let cannot_listen = |error: io::Error| {
        Failure::other(format!("cannot listen on {listen}: {error}\nhint: give another address with --listen"))
    };
    let data = DataDir::lock(&path)?;
    let listener = TcpListener::bind(&listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let founding = match data.founding()? {
        Some(founding) => founding,
        None => data.found(|key, reader| home.sign_founding(SERVER_NAME, key, reader).map_err(Failure::from)).await?,
    };
    // A server that has been founded must start whatever is wrong with the home.
    let (network, key) = (founding.network, founding.server_key());
    if let Err(error) = home.record_server(network, &local_address(address).to_string(), key) {
        tracing::warn!("this server is not recorded in the home: {error}");
    }
    let server = Server::open(data)?;
    if console::has_terminal() {
        tracing::info!("storing logs in {}; press Ctrl-C to stop", path.display());
    }
    let _ = console::print(format!("ready {address}\n").as_bytes());
    Ok(server.run(listener, stop).await?)
}

pub(crate) fn fsck(data: Option<PathBuf>, console: Console) -> Outcome {
    log_to_stderr();
    let audit = DataDir::check(&data_folder(data)?)?;
    let findings = audit.faults;
    let verdict = if findings.is_empty() { "no faults".to_owned() } else { counted(findings.len() as u64, "fault") };
    let summary = format!("{}, {}: {verdict}", counted(audit.logs, "log"), counted(audit.records, "record"));
    let json = json!({ "logs": audit.logs, "records": audit.records, "faults": findings });
    console.result([&findings[..], &[summary]].concat().join("\n"), json)?;
    if findings.is_empty() {
        return Ok(());
    }
    let advice = "the data is damaged\nhint: the server still serves the rest; restore a backup to get all of it back";
    Err(Failure::Error(ErrorKind::Verification, advice.to_owned()))
}

fn data_folder(given: Option<PathBuf>) -> Outcome<PathBuf> {
    given.map_or_else(|| Ok(Home::from_env()?.path().join("server")), Ok)
}

/// glibc gives threads up to eight arenas a core. A cache that many threads fill then grows in each of them, and the
/// server takes several times the memory that it uses.
#[allow(unsafe_code)]
fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer, and sets this limit under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 4);
    }
}

fn log_to_stderr() {
    // openraft tells of each step, and of each error once more than the server does.
    let own = Targets::new().with_target("vinelog", tracing::Level::INFO);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(own)
        .init();
}
