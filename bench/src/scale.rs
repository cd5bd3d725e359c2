//! One server with very many logs, with a very long log, with many idle subscribers, and with nothing to do.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use vinelog_client::{Log, NewLog, Query};

use crate::load::{Load, per_second};
use crate::process::Process;
use crate::registry::Figures;
use crate::report::Target::AtMost;
use crate::report::median;
use crate::vinelog::{connect, start};

const LOGS: u64 = 100_000;
const OPEN_FILES: u32 = 256;
const AT_ONCE: usize = 128;
const LOOKS: usize = 1000;
const RESTARTS: usize = 5;
const SUBSCRIBERS: usize = 10_000;
const IDLE_FOR: Duration = Duration::from_secs(20);

pub(crate) async fn many_logs(binary: &Path, home: &Path, load: &Load) -> Result<Figures> {
    let server = Process::serve_with_files(binary, home, OPEN_FILES)?;
    let client = connect(home, &server)?;
    let write = |index| {
        let (client, record) = (client.clone(), load.shared_record(index));
        tokio::spawn(async move {
            let writer = client.create(&format!("sensor/{index}"), NewLog::default()).await?.writer().await?;
            writer.append(record).await?;
            writer.close().await
        })
    };
    let all = stream::iter(0..LOGS).map(write).buffer_unordered(AT_ONCE).map(|done| anyhow::Ok(done??));
    let made_per_s = per_second(LOGS, all.try_collect()).await?;
    let peak_bytes = server.peak_bytes()?;

    server.kill();
    let started = Instant::now();
    let server = Process::serve_with_files(binary, home, OPEN_FILES)?;
    let (ready_s, client) = (started.elapsed().as_secs_f64(), connect(home, &server)?);
    for index in (0..LOGS).rev().step_by(100) {
        load.check(index, &client.log(&format!("sensor/{index}")).await?.get(1).await?.data)?;
    }
    Ok(vec![
        ("Logs made and written, a second".into(), made_per_s, None),
        (format!("Peak memory with {LOGS} logs, MB"), peak_bytes as f64 / 1e6, Some(AtMost(300.0))),
        ("Ready after a kill, s".into(), ready_s, Some(AtMost(5.0))),
        ("Peak memory after that, MB".into(), server.peak_bytes()? as f64 / 1e6, Some(AtMost(300.0))),
    ])
}

/// Grows one log to `load.records`, and then to ten times that.
pub(crate) async fn long_log(binary: &Path, home: &Path, load: &Load) -> Result<Figures> {
    let (mut server, client) = start(binary, home).await?;
    let (mut log, mut costs, mut size) = (client.create("long", NewLog::default()).await?, Vec::new(), 0);
    for end in [load.records, 10 * load.records] {
        let writer = log.writer().await?;
        for index in size..end {
            drop(writer.send(load.record(index)).await?);
        }
        writer.close().await?;
        size = end;
        drop_segments_from_cache(home)?;
        let (read_us, look_up_us) = look_around(&log, load, size).await?;
        let (peak_mb, mut restarts_ms) = (server.peak_bytes()? as f64 / 1e6, Vec::new());
        for _ in 0..RESTARTS {
            server.kill();
            let started = Instant::now();
            server = Process::serve(binary, home, &[])?;
            log = connect(home, &server)?.log("long").await?;
            load.check(size - 1, &log.get(-1).await?.data)?;
            restarts_ms.push(started.elapsed().as_secs_f64() * 1e3);
        }
        costs.push([read_us, look_up_us, median(restarts_ms), peak_mb]);
    }
    let rows = [
        ("A random read", "µs", 2.0),
        ("A time look-up", "µs", 2.0),
        ("A restart", "ms", 2.0),
        ("Peak memory", "MB", 1.25),
    ];
    let figures = rows.into_iter().enumerate().flat_map(|(at, (what, unit, most))| {
        [
            (format!("{what} with {} records, {unit}", load.records), costs[0][at], None),
            ("With ten times as many, × that".into(), costs[1][at] / costs[0][at], Some(AtMost(most))),
        ]
    });
    Ok(figures.collect())
}

/// The shorter log would fit the page cache, and the longer would not.
fn drop_segments_from_cache(home: &Path) -> Result<()> {
    for file in home.join("server/logs").read_dir()? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with("segment") {
            rustix::fs::fadvise(std::fs::File::open(file.path())?, 0, None, rustix::fs::Advice::DontNeed)?;
        }
    }
    Ok(())
}

/// The median times of reading a random record, and of finding another by its time.
async fn look_around(log: &Log, load: &Load, size: u64) -> Result<(f64, f64)> {
    let (mut random, mut found, mut times_us) = (fastrand::Rng::with_seed(size), Vec::new(), [Vec::new(), Vec::new()]);
    for _ in 0..LOOKS {
        let (index, started) = (random.u64(..size), Instant::now());
        let record = log.get(index as i64 + 1).await?;
        times_us[0].push(started.elapsed().as_secs_f64() * 1e6);
        load.check(index, &record.data)?;
        found.push(record.time());
    }
    for time in found {
        let started = Instant::now();
        let first = log.read(Query::new().since(time).count(1)).await?.next().await?;
        times_us[1].push(started.elapsed().as_secs_f64() * 1e6);
        ensure!(first.context("nothing has that time")?.time() == time, "another time was found");
    }
    Ok(times_us.map(median).into())
}

/// Each connection carries `sharing` subscribers.
pub(crate) async fn idle(binary: &Path, home: &Path, sharing: usize) -> Result<Figures> {
    let (server, client) = start(binary, home).await?;
    let writer = client.create("quiet", NewLog::default()).await?.writer().await?;
    writer.append("first").await?;
    let (alone_percent, alone_bytes) = (busy_percent(&server).await?, server.peak_bytes()?);

    let subscribe = async |_| {
        let (log, mut readers) = (connect(home, &server)?.log("quiet").await?, Vec::new());
        for _ in 0..sharing {
            readers.push_mut(log.read(Query::new().from(1).follow()).await?).next().await?;
        }
        anyhow::Ok(readers)
    };
    let connections = SUBSCRIBERS / sharing;
    let mut readers: Vec<_> = stream::iter(0..connections).map(subscribe).buffered(16).try_concat().await?;
    let (percent, peak_bytes) = (busy_percent(&server).await?, server.peak_bytes()?);
    writer.append("second").await?;
    for reader in &mut readers {
        ensure!(reader.next().await?.is_some_and(|record| record.n == 2), "a subscriber missed a record");
    }
    let alone = [
        ("An idle server's peak memory, MB".into(), alone_bytes as f64 / 1e6, Some(AtMost(40.0))),
        ("Its time, % of a core".into(), alone_percent, Some(AtMost(1.0))),
    ];
    let label = format!("Peak memory with {SUBSCRIBERS} idle subscribers on {connections} connections, MB");
    let followed =
        [(label, peak_bytes as f64 / 1e6, Some(AtMost(300.0))), ("Its time then, % of a core".into(), percent, None)];
    Ok(alone.into_iter().filter(|_| sharing == 1).chain(followed).collect())
}

async fn busy_percent(server: &Process) -> Result<f64> {
    let before = server.processor_time()?;
    tokio::time::sleep(IDLE_FOR).await;
    Ok((server.processor_time()? - before).div_duration_f64(IDLE_FOR) * 100.0)
}
