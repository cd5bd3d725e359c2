//! Several Vinelog servers on this machine: replicated appends, the pause when one fails, routing, and finding logs by id.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;
use vinelog_client::{Client, Home, NewLog, Options};

use crate::load::{Load, per_second};
use crate::process::Process;
use crate::registry::Figures;
use crate::report::{Target, median};
use crate::{nats, vinelog};

pub(crate) const REPLICATED: &str = "Three replicas, pipelined, thousands a second";
pub(crate) const NATS_REPLICATED: &str = "NATS with three, thousands a second";
/// A writer looks at its readers every 2 s, which needs the registry, so appends go on for longer than an election takes.
const APPEND_AFTER_FAULT: Duration = Duration::from_secs(6);
const CROWD: usize = 50;
const REGISTRIES: usize = 8;
const LOGS_PER_REGISTRY: usize = 50;
const LOOKUPS: usize = 1000;
const FROZEN_FOR: Duration = Duration::from_secs(30);

pub(crate) struct Network {
    servers: Vec<Process>,
    /// The founding home, which knows all servers.
    pub(crate) admin: Client,
    binary: PathBuf,
    folder: PathBuf,
}

impl Network {
    pub(crate) async fn start(binary: &Path, folder: &Path, count: usize) -> Result<Self> {
        let (servers, admin) = (vec![Process::serve(binary, &folder.join("0"), &[])?], client(&folder.join("0"), "")?);
        let mut network = Self { servers, admin, binary: binary.to_owned(), folder: folder.to_owned() };
        for _ in 1..count {
            network.add(false).await?;
        }
        network.admin = client(&folder.join("0"), "")?;
        Ok(network)
    }

    /// Kills a server, and starts one with its name, a new key and an empty disk.
    pub(crate) async fn replace(&mut self, at: usize) -> Result<()> {
        let invite = self.admin.invite_server(Duration::from_secs(600), false).await?;
        let (binary, home) = (self.binary.clone(), tempfile::tempdir_in(&self.folder)?.keep());
        self.servers[at].signal(Signal::KILL)?;
        let old = self.servers.remove(at);
        let join = move || {
            drop(old);
            Process::serve(&binary, &home, &["--join", &invite, "--name", &format!("server-{}", at + 1)])
        };
        self.servers.insert(at, tokio::task::spawn_blocking(join).await??);
        Ok(())
    }

    async fn add(&mut self, is_router: bool) -> Result<()> {
        let (invite, home) = (
            self.admin.invite_server(Duration::from_secs(600), is_router).await?,
            self.folder.join(self.servers.len().to_string()),
        );
        self.servers.push(Process::serve(&self.binary, &home, &["--join", &invite])?);
        Ok(())
    }
}

/// `folder` makes an empty folder.
pub(crate) async fn run(
    binary: &Path,
    folder: &dyn Fn() -> std::io::Result<tempfile::TempDir>,
    rounds: u32,
    load: &Load,
) -> Result<Figures> {
    let (mut own, mut peer, mut direct, mut routed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        peer.push(nats::replicated(folder()?.path(), load).await.context("NATS")?);
        let place = folder()?;
        let mut network = Network::start(binary, place.path(), 3).await?;
        own.push(
            per_second(load.records, vinelog::pipeline(&network.admin.create("a", NewLog::default()).await?, load))
                .await?,
        );
        network.add(true).await?;
        for (rates, server) in [(&mut direct, 0), (&mut routed, 3)] {
            let log = client(&place.path().join("0"), &network.servers[server].address)?.log("a").await?;
            vinelog::replay(&log, load, load.records).await?;
            rates.push(per_second(load.records, vinelog::replay(&log, load, load.records)).await?);
        }
    }
    let [own, peer, direct, routed] = [own, peer, direct, routed].map(median);
    let mut figures = vec![
        (REPLICATED.to_owned(), own / 1e3, None),
        (NATS_REPLICATED.to_owned(), peer / 1e3, None),
        ("Three replicas, × NATS".to_owned(), own / peer, Some(Target::AtLeast(5.0))),
        ("Replay through a router, × directly".to_owned(), routed / direct, Some(Target::AtLeast(0.7))),
    ];
    for (what, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let mut longest = Duration::ZERO;
        // The first is the one that the writer uses, and that leads the registries.
        for victim in [0, 0, 0, 1, 2] {
            longest = longest.max(pause(binary, folder()?.path(), victim, signal, load).await?);
        }
        figures.push((
            format!("Longest pause in appends when one of three is {what}, s"),
            longest.as_secs_f64(),
            Some(Target::AtMost(2.0)),
        ));
    }
    Ok(figures)
}

async fn pause(binary: &Path, folder: &Path, victim: usize, signal: Signal, load: &Load) -> Result<Duration> {
    let network = Network::start(binary, folder, 3).await?;
    let (writer, mut longest) = (network.admin.create("a", NewLog::default()).await?.writer().await?, Duration::ZERO);
    let mut append_for = async |time: Duration| {
        let started = Instant::now();
        while started.elapsed() < time {
            let sent = Instant::now();
            writer.append(load.record(0)).await?;
            longest = longest.max(sent.elapsed());
        }
        Ok::<_, anyhow::Error>(())
    };
    append_for(Duration::from_millis(fastrand::u64(500..2500))).await?;
    network.servers[victim].signal(signal)?;
    append_for(APPEND_AFTER_FAULT).await.map(|()| longest)
}

/// Each look-up is that of a new home, through a server that is not frozen, so it includes connecting and all proofs.
pub(crate) async fn crowd(binary: &Path, folder: &Path) -> Result<Figures> {
    let (network, mut rng, mut ids) =
        (Network::start(binary, folder, CROWD).await?, fastrand::Rng::with_seed(1), Vec::new());
    for registry in 0..REGISTRIES {
        let servers: Vec<String> =
            rng.choose_multiple(1..=CROWD, 3).iter().map(|number| format!("server-{number}")).collect();
        network.admin.create_registry_on(&format!("r{registry}"), &servers).await?;
        for log in 0..LOGS_PER_REGISTRY {
            ids.push(
                network.admin.create(&format!("{log}@r{registry}"), NewLog::default().public()).await?.id().to_string(),
            );
        }
    }
    let mut servers: Vec<&Process> = network.servers.iter().collect();
    rng.shuffle(&mut servers);
    servers.drain(..CROWD / 5).try_for_each(|server| server.signal(Signal::STOP))?;
    tokio::time::sleep(FROZEN_FOR).await;
    let (mut times, mut found) = (Vec::new(), 0);
    for _ in 0..LOOKUPS {
        let (home, started) = (tempfile::tempdir_in(folder)?, Instant::now());
        let stranger = client(home.path(), &servers[rng.usize(..servers.len())].address)?;
        found += usize::from(stranger.log(&ids[rng.usize(..ids.len())]).await.is_ok());
        times.push(started.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(vec![
        (
            format!("{CROWD} servers, a fifth frozen: logs found by id, %"),
            100.0 * found as f64 / LOOKUPS as f64,
            Some(Target::AtLeast(99.9)),
        ),
        ("The median time for that, ms".to_owned(), times[LOOKUPS / 2] * 1e3, None),
        ("Its 99th percentile, s".to_owned(), times[LOOKUPS * 99 / 100], Some(Target::AtMost(1.0))),
    ])
}

fn client(home: &Path, servers: &str) -> Result<Client> {
    Ok(Client::with(Options::new(Home::at(home)).servers(servers).on_notice(drop))?)
}
