//! The gateway beside the native client, the bridge beside `mosquitto_sub`, aggregation, and a chart's points.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use vinelog_client::{Client, NewLog, Query};

use crate::load::{Load, per_second};
use crate::process::Process;
use crate::registry::Figures;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::median;
use crate::vinelog::start;

const CONNECTIONS: u64 = 64;
const APPENDS_EACH: u64 = 2000;
const MESSAGES: u64 = 60_000;
/// Of ten readings a second each.
const SOURCES: u64 = 10;
const READINGS_EACH: u64 = 300_000;
const CHARTED: u64 = 1_000_000;

type Folder<'a> = &'a dyn Fn() -> std::io::Result<TempDir>;

/// It does as little as it can, since it shares the processors with what it measures. So does the native side's load.
struct Http {
    socket: TcpStream,
    token: String,
    buffer: Vec<u8>,
}

pub(crate) async fn rest(binary: &Path, folder: Folder<'_>, rounds: u32, load: &Arc<Load>) -> Result<Figures> {
    let mut rates = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        let home = folder()?;
        let (_server, client) = start(binary, home.path()).await?;
        let (gateway, token) = gateway(binary, home.path())?;
        let writer = Arc::new(client.create("native", NewLog::default()).await?.writer().await?);
        let native = |connection| {
            let (writer, load) = (writer.clone(), load.clone());
            async move {
                for index in 0..APPENDS_EACH {
                    writer.append(load.record(connection * APPENDS_EACH + index)).await?;
                }
                Ok(())
            }
        };
        rates[0].push(side_by_side(native).await?);
        for (name, rates) in ["plain", "keyed"].into_iter().zip(&mut rates[1..]) {
            let log = client.create(name, NewLog::default()).await?;
            let post = |connection| {
                let (address, token, load) = (gateway.address.clone(), token.clone(), load.clone());
                async move {
                    let (mut http, line) =
                        (Http::connect(&address, token).await?, format!("POST /v1/logs/{name}/records"));
                    for index in (0..APPENDS_EACH).map(|index| connection * APPENDS_EACH + index) {
                        http.send(&line, (name == "keyed").then_some(index), load.record(index), b"201").await?;
                    }
                    Ok(())
                }
            };
            rates.push(side_by_side(post).await?);
            ensure!(log.info().await?.size == CONNECTIONS * APPENDS_EACH, "records are missing or doubled");
        }
    }
    let [native, plain, keyed] = rates.map(median);
    Ok(vec![
        ("Native appends from 64 tasks, a second".into(), native, None),
        ("REST appends from 64 connections, a second".into(), plain, None),
        ("The same, each with an idempotency key".into(), keyed, None),
        ("REST appends, × native".into(), plain / native, Some(AtLeast(0.5))),
    ])
}

pub(crate) async fn bridge(binary: &Path, folder: Folder<'_>, rounds: u32, setting: &str) -> Result<Figures> {
    let mut figures = Figures::new();
    for topics in [1, 4] {
        let (mut peer, mut own) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            peer.push(subscriber_rate(folder()?.path(), topics, setting)?);
            own.push(bridge_rate(binary, folder()?.path(), topics, setting).await?);
        }
        let (peer, own, of) = (median(peer), median(own), if topics == 1 { "one topic" } else { "four topics" });
        figures.extend([
            (format!("mosquitto_sub, {of}, messages a second"), peer, None),
            (format!("The bridge, {of}, messages a second"), own, None),
            (format!("The bridge, {of}, × mosquitto_sub"), own / peer, Some(AtLeast(0.9))),
        ]);
    }
    Ok(figures)
}

pub(crate) async fn aggregate(binary: &Path, home: &Path, rounds: u32) -> Result<Figures> {
    let (_server, client) = start(binary, home).await?;
    for source in 0..SOURCES {
        readings(&client, &format!("in/{source}"), READINGS_EACH).await?;
    }
    let mut figures = Figures::new();
    for (every, label) in [("1min", "Aggregation"), ("1s", "Aggregation into 30,000 windows")] {
        let (mut rates, mut peak_bytes) = (Vec::new(), 0);
        for round in 0..rounds {
            let (out, started) = (format!("{every}/{round}"), Instant::now());
            let args = ["aggregate", &out, "--from", "in/*", "--field", "value", "--every", every, "--once", "--json"];
            let (printed, bytes) = Process::measure(binary, home, &args)?;
            rates.push((SOURCES * READINGS_EACH) as f64 / started.elapsed().as_secs_f64());
            ensure!(
                serde_json::from_str::<serde_json::Value>(&printed)?["count"] == SOURCES * READINGS_EACH,
                "it printed {printed}"
            );
            peak_bytes = peak_bytes.max(bytes);
        }
        figures.push((format!("{label}, thousand records a second"), median(rates) / 1e3, Some(AtLeast(300.0))));
        figures.push((format!("{label}, peak memory, MB"), peak_bytes as f64 / 1e6, Some(AtMost(100.0))));
    }
    readings(&client, "chart", CHARTED).await?;
    let (gateway, token) = gateway(binary, home)?;
    let mut http = Http::connect(&gateway.address, token).await?;
    let hundredth = "&since=2020-01-01T10:00:00Z&until=2020-01-01T10:16:40Z";
    for (label, range) in [("A chart of a million records, ms", ""), ("Zoomed in on a hundredth, ms", hundredth)] {
        let mut times_ms = Vec::new();
        for _ in 0..rounds {
            let started = Instant::now();
            http.send(&format!("GET /v1/logs/chart/series?field=value{range}"), None, b"", b"200").await?;
            times_ms.push(started.elapsed().as_secs_f64() * 1e3);
        }
        figures.push((label.into(), median(times_ms), None));
    }
    Ok(figures)
}

fn gateway(binary: &Path, home: &Path) -> Result<(Process, String)> {
    let mut gateway = Process::until_ready(binary, home, &["gateway", "--listen", "127.0.0.1:0"])?;
    gateway.address = gateway.address.split('/').nth(2).context("it printed no link")?.to_owned();
    let (token, _) = Process::measure(binary, home, &["token", "create", "bench", "--append", "*", "--read", "*"])?;
    Ok((gateway, token.trim().to_owned()))
}

/// The rate of 64 tasks that each wait for one append at a time.
async fn side_by_side<F: Future<Output = Result<()>> + Send + 'static>(task: impl Fn(u64) -> F) -> Result<f64> {
    let all =
        async { try_join_all((0..CONNECTIONS).map(|index| tokio::spawn(task(index)))).await?.into_iter().collect() };
    per_second(CONNECTIONS * APPENDS_EACH, all).await
}

/// A log of JSON readings of about 128 bytes, ten a second from the start of 2020.
async fn readings(client: &Client, name: &str, count: u64) -> Result<()> {
    let (log, mut random) = (client.create(name, NewLog::default()).await?, fastrand::Rng::with_seed(count));
    let writer = log.writer().await?;
    for index in 0..count {
        let (value, other) = (random.f64() * 100.0, random.f64());
        let json = format!(
            r#"{{"sensor":"hall-7/north","seq":{index},"unit":"C","battery":{other},"status":"ok","value":{value}}}"#
        );
        drop(writer.send_with(json, Some(1_577_836_800_000_000_000 + index as i64 * 100_000_000), None).await?);
    }
    Ok(writer.close().await?)
}

fn subscriber_rate(folder: &Path, topics: u64, setting: &str) -> Result<f64> {
    let broker = broker(folder, topics, setting)?;
    let args = ["-t", "s/#", "-c", "-i", "peer"];
    ensure!(
        client(&broker, "mosquitto_sub").args(args).arg("-E").status()?.success(),
        "mosquitto_sub cannot subscribe"
    );
    let mut command = client(&broker, "mosquitto_sub");
    let mut subscriber = command.args(args).args(["-C", &MESSAGES.to_string()]).stdout(Stdio::piped()).spawn()?;
    std::thread::sleep(Duration::from_millis(200));
    let (started, publishers) = (Instant::now(), publish(&broker, folder, topics)?);
    let received = BufReader::new(subscriber.stdout.take().context("no output")?).split(b'\n').count() as u64;
    let rate = MESSAGES as f64 / started.elapsed().as_secs_f64();
    ensure!(subscriber.wait()?.success() && received == MESSAGES, "mosquitto_sub got {received} messages");
    drop(publishers);
    Ok(rate)
}

/// Until the server has the last message. The logs exist beforehand, as they do after each topic's first message.
async fn bridge_rate(binary: &Path, home: &Path, topics: u64, setting: &str) -> Result<f64> {
    let (broker, (_server, client)) = (broker(home, topics, setting)?, start(binary, home).await?);
    let mut logs = Vec::new();
    for topic in 0..topics {
        logs.push(client.create(&format!("s/{topic}"), NewLog::default()).await?);
    }
    let bridge = Process::until_ready(binary, home, &["bridge", "mqtt", &broker.address, "--in", "s/#"])?;
    let (started, _publishers) = (Instant::now(), publish(&broker, home, topics)?);
    for log in &logs {
        while log.info().await?.size < MESSAGES / topics {
            ensure!(started.elapsed() < Duration::from_secs(300), "the bridge has lost messages");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let rate = MESSAGES as f64 / started.elapsed().as_secs_f64();
    bridge.stop()?;
    for log in &logs {
        let (mut reader, mut index) = (log.read(Query::new()).await?, 0);
        while let Some(record) = reader.next().await? {
            ensure!(record.data == message(index), "message {index} came back changed");
            index += 1;
        }
        ensure!(index == MESSAGES / topics, "messages are doubled");
    }
    Ok(rate)
}

/// It also writes the file that each publisher sends.
fn broker(folder: &Path, topics: u64, setting: &str) -> Result<Process> {
    std::fs::write(
        folder.join("messages"),
        (0..MESSAGES / topics).map(|index| message(index) + "\n").collect::<String>(),
    )?;
    Process::start(Command::new("mosquitto"), |command, port| {
        let config = folder.join("mosquitto.conf");
        let _ = std::fs::write(
            &config,
            format!("listener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n{setting}\n"),
        );
        command.arg("-c").arg(config);
    })
}

fn message(index: u64) -> String {
    format!("{index:0128}")
}

fn client(broker: &Process, program: &str) -> Command {
    let (mut command, (host, port)) = (Command::new(program), broker.address.split_once(':').unwrap_or_default());
    command.args(["-h", host, "-p", port, "-q", "1"]);
    command
}

fn publish(broker: &Process, folder: &Path, topics: u64) -> Result<Vec<Process>> {
    let start = |topic| {
        let mut command = client(broker, "mosquitto_pub");
        Ok(Process::of(
            command.args(["-l", "-t", &format!("s/{topic}")]).stdin(File::open(folder.join("messages"))?).spawn()?,
        ))
    };
    (0..topics).map(start).collect()
}

impl Http {
    async fn connect(address: &str, token: String) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, token, buffer: Vec::with_capacity(4096) })
    }

    /// Each answer here is one flat JSON object, so it ends at the first closing brace.
    async fn send(&mut self, line: &str, key: Option<u64>, body: &[u8], status: &[u8]) -> Result<()> {
        let Self { socket, token, buffer } = self;
        buffer.clear();
        write!(buffer, "{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n")?;
        key.iter().try_for_each(|key| write!(buffer, "idempotency-key: {key}\r\n"))?;
        write!(buffer, "content-length: {}\r\n\r\n", body.len())?;
        buffer.extend_from_slice(body);
        socket.write_all(buffer).await?;
        buffer.clear();
        while !buffer.trim_ascii_end().ends_with(b"}") {
            ensure!(socket.read_buf(buffer).await? > 0, "the gateway closed the connection");
        }
        ensure!(buffer.get(9..12) == Some(status), "the gateway answered {}", buffer.escape_ascii());
        Ok(())
    }
}
