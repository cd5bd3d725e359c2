//! The put/get store on one server: admission, puts beside Redis, service discovery, and a modest client beside a flood.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use vinelog_client::{Client, Home, Joining, NewLog, Options, Role};
use vinelog_fair::{Allocator, Lease, Terms};

use crate::load::{Load, per_second};
use crate::process::{Process, resident_bytes};
use crate::registry::Figures;
use crate::report::{Target, median};
use crate::{redis, vinelog};

pub(crate) const TTL: Duration = Duration::from_secs(3600);
const CLIENTS: u64 = 256;
const PUTS: u64 = 100_000;
const MANY_VALUES: u64 = 1_000_000;
const ADMISSIONS: u64 = 1_000_000;
const PROVIDERS: [usize; 7] = [16, 32, 64, 128, 256, 512, 1000];
const LOOKUPS: u32 = 1000;
const MODEST_REQUESTS: usize = 1000;
const MODEST_PAUSE: Duration = Duration::from_millis(5);
const FLOOD_PUTS_IN_FLIGHT: usize = 1000;

/// The home of a new user.
pub(crate) async fn member(admin: &Client, folder: &Path, name: &str) -> Result<Client> {
    let client = Client::with(Options::new(Home::at(folder.join(name))).on_notice(drop))?;
    client.join(&admin.add_user(name, TTL).await?, Joining::default()).await?;
    Ok(client)
}

pub(crate) fn admission(rounds: u32) -> Result<Figures> {
    let before = resident_bytes()?;
    let (mut many, mut few) = (Steady::new(MANY_VALUES)?, Steady::new(1000)?);
    let time = |_| Ok((few.admit_ns()?, many.admit_ns()?));
    let (few_ns, many_ns): (Vec<f64>, Vec<f64>) = (0..rounds).map(time).collect::<Result<_>>()?;
    let (few_ns, bytes) = (median(few_ns), resident_bytes()?.saturating_sub(before) as f64 / MANY_VALUES as f64);
    Ok(vec![
        ("Admission with 1,000 live values, ns".to_owned(), few_ns, None),
        ("With a million, × that".to_owned(), median(many_ns) / few_ns, Some(Target::AtMost(3.0))),
        ("The allocator's memory, bytes a value".to_owned(), bytes, Some(Target::AtMost(200.0))),
    ])
}

/// An allocator in which values expire as fast as they come. They are 100 clients', with TTLs at random.
struct Steady {
    allocator: Allocator,
    live: u64,
    now_ms: u64,
    rng: fastrand::Rng,
}

impl Steady {
    fn new(live: u64) -> Result<Self> {
        let mut steady = Self {
            allocator: Allocator::new(live * 4000, 2 * live),
            live,
            now_ms: 0,
            rng: fastrand::Rng::with_seed(1),
        };
        (0..2 * live).try_for_each(|_| steady.admit()).map(|()| steady)
    }

    fn admit_ns(&mut self) -> Result<f64> {
        let started = Instant::now();
        (0..ADMISSIONS).try_for_each(|_| self.admit())?;
        Ok(started.elapsed().as_nanos() as f64 / ADMISSIONS as f64)
    }

    fn admit(&mut self) -> Result<()> {
        self.now_ms += 1;
        let client = vinelog_fair::Client { registry: [0; 32], user: [self.rng.u8(..100); 32] };
        let lease = Lease { bytes: 421, until_ms: self.now_ms + self.rng.u64(1..2 * self.live) };
        ensure!(self.allocator.admit(self.now_ms, &client, Terms::default(), lease), "a put was refused");
        Ok(())
    }
}

/// `folder` makes an empty folder.
pub(crate) async fn puts(
    binary: &Path,
    folder: &dyn Fn() -> std::io::Result<tempfile::TempDir>,
    rounds: u32,
    load: &Arc<Load>,
) -> Result<Figures> {
    let (mut own, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        peer.push(redis::sets_per_second(folder()?.path(), load, CLIENTS, 4 * PUTS).await?);
        let place = folder()?;
        let (_server, clients) = crowd(binary, place.path()).await?;
        own.push(per_second(PUTS, put_from_all(&clients, load, PUTS)).await?);
    }
    let place = folder()?;
    let (server, clients) = crowd(binary, place.path()).await?;
    put_from_all(&clients, load, PUTS).await?;
    let before = server.peak_bytes()?;
    put_from_all(&clients, load, MANY_VALUES).await?;
    let (own, peer, bytes) =
        (median(own), median(peer), (server.peak_bytes()? - before) as f64 / (MANY_VALUES - PUTS) as f64);
    Ok(vec![
        (format!("Puts from {CLIENTS} clients, a second"), own, None),
        ("Redis SET EX, a second".to_owned(), peer, None),
        ("Puts, × Redis".to_owned(), own / peer, Some(Target::AtLeast(0.15))),
        ("The server's memory with a million values, bytes a value".to_owned(), bytes, Some(Target::AtMost(200.0))),
    ])
}

/// A server, and many users who are each connected to it.
async fn crowd(binary: &Path, folder: &Path) -> Result<(Process, Vec<Client>)> {
    let (server, admin) = vinelog::start(binary, folder).await?;
    let join = async |n| {
        let client = member(&admin, folder, &format!("user-{n}")).await?;
        client.put("first", "", TTL).await?;
        anyhow::Ok(client)
    };
    Ok((server, futures::stream::iter(0..CLIENTS).map(join).buffered(16).try_collect().await?))
}

/// Each client has one put in flight, under a key of its own. A second call renews what the first put.
async fn put_from_all(clients: &[Client], load: &Arc<Load>, count: u64) -> Result<()> {
    let put = |(first, client): (u64, &Client)| {
        let (client, load) = (client.clone(), load.clone());
        tokio::spawn(async move {
            for index in (first..count).step_by(CLIENTS as usize) {
                client.put(index.to_be_bytes(), load.record(index), TTL).await?;
            }
            anyhow::Ok(())
        })
    };
    try_join_all((0..).zip(clients).map(put)).await?.into_iter().collect()
}

/// Each lookup is for a random key, by one client that starts out knowing nothing of the tree, and is checked.
pub(crate) async fn discovery(binary: &Path, folder: &Path) -> Result<Figures> {
    let ((_server, admin), mut rng) = (vinelog::start(binary, folder).await?, fastrand::Rng::with_seed(1));
    let (mut providers, mut figures) = (Vec::<Client>::new(), Figures::new());
    for count in PROVIDERS {
        let (group, names): (_, Vec<String>) =
            (format!("of-{count}"), (0..count).map(|n| format!("user-{n}")).collect());
        let joins = futures::stream::iter(&names[providers.len()..]).map(|name| member(&admin, folder, name));
        providers.extend(joins.buffered(16).try_collect::<Vec<_>>().await?);
        admin.create_group(&group).await?;
        admin.add_to_group(&group, Role::Member, &names).await?;
        let announce = async |client: &Client| anyhow::Ok(client.service(&group).await?.announce("host:1").await?);
        let mut announced: Vec<_> = futures::stream::iter(&providers).map(announce).buffered(16).try_collect().await?;
        futures::stream::iter(&mut announced).map(|own| own.renew()).buffered(16).try_collect::<()>().await?;

        let mut ids: Vec<String> =
            admin.members(&group, Role::Member).await?.iter().map(|member| member.entry.id.to_string()).collect();
        ids.sort();
        let (service, mut gets) = (admin.service(&group).await?, 0);
        for _ in 0..LOOKUPS {
            let key = format!("{:016x}{:048}", rng.u64(..), 0);
            let found = service.find(Some(key.as_bytes())).await?;
            ensure!(
                found.id.to_string() == ids[ids.partition_point(|id| *id < key) % count],
                "a lookup missed the successor"
            );
            gets += found.gets;
        }
        figures.push((
            format!("Gets a lookup, {count} providers"),
            f64::from(gets) / f64::from(LOOKUPS),
            Some(Target::AtMost(1.5)),
        ));
    }
    Ok(figures)
}

/// The flood has threads of its own, as another program would.
pub(crate) async fn flood(
    binary: &Path,
    folder: &dyn Fn() -> std::io::Result<tempfile::TempDir>,
    rounds: u32,
    load: &Arc<Load>,
) -> Result<Figures> {
    let (mut idle, mut flooded, mut rates) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        let place = folder()?;
        let (_server, admin) = vinelog::start(binary, place.path()).await?;
        let modest = member(&admin, place.path(), "modest").await?;
        modest.create("own", NewLog::default()).await?;
        member(&admin, place.path(), "hog").await?;
        idle.push(slowest_us(&modest, load).await?);

        let (runtime, counts) = (tokio::runtime::Runtime::new()?, Arc::<[AtomicU64; 2]>::default());
        let hog = runtime.spawn(flood_from(
            Client::with(Options::new(Home::at(place.path().join("hog"))))?,
            load.clone(),
            counts.clone(),
        ));
        let started = Instant::now();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let slowest = slowest_us(&modest, load).await;
        rates.push([0, 1].map(|at| counts[at].load(Ordering::Relaxed) as f64 / started.elapsed().as_secs_f64()));
        let ended = if hog.is_finished() { hog.await? } else { Ok(()) };
        runtime.shutdown_background();
        flooded.push(ended.and(slowest)?);
    }
    let mut figures = Figures::new();
    for (at, what) in ["append", "put"].into_iter().enumerate() {
        let [idle, flooded, rate] =
            [&idle, &flooded, &rates].map(|all| median(all.iter().map(|round| round[at]).collect()));
        figures.extend([
            (format!("A modest client's {what}, 99th percentile on an idle server, µs"), idle, None),
            (format!("Its {what} beside a flood, × that"), flooded / idle, Some(Target::AtMost(10.0))),
            (format!("The flood's {what}s meanwhile, a second"), rate, None),
        ]);
    }
    Ok(figures)
}

/// The 99th percentiles of an append and of a put.
async fn slowest_us(client: &Client, load: &Load) -> Result<[f64; 2]> {
    let (writer, mut times) = (client.log("own").await?.writer().await?, [Vec::new(), Vec::new()]);
    for index in 0..MODEST_REQUESTS as u64 {
        for (at, times) in times.iter_mut().enumerate() {
            tokio::time::sleep(MODEST_PAUSE).await;
            let started = Instant::now();
            if at == 0 {
                writer.append(load.record(index)).await?;
            } else {
                client.put(fastrand::u64(..).to_be_bytes(), load.record(index), TTL).await?;
            }
            times.push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    writer.close().await?;
    Ok(times.map(|mut times| *times.select_nth_unstable_by(MODEST_REQUESTS * 99 / 100, f64::total_cmp).1))
}

/// Counts its appends and its puts.
async fn flood_from(client: Client, load: Arc<Load>, counts: Arc<[AtomicU64; 2]>) -> Result<()> {
    let writer = client.create("flood", NewLog::default()).await?.writer().await?;
    let put = |_| {
        let (client, load, counts) = (client.clone(), load.clone(), counts.clone());
        tokio::spawn(async move {
            loop {
                let index = counts[1].fetch_add(1, Ordering::Relaxed);
                client.put(index.to_be_bytes(), load.record(index), TTL).await?;
            }
        })
    };
    let mut puts: futures::stream::FuturesUnordered<tokio::task::JoinHandle<Result<()>>> =
        (0..FLOOD_PUTS_IN_FLIGHT).map(put).collect();
    let append = async {
        loop {
            drop(writer.send(load.record(counts[0].fetch_add(1, Ordering::Relaxed))).await?);
        }
    };
    tokio::select! {
        failed = append => failed,
        Some(failed) = puts.next() => failed?,
    }
}
