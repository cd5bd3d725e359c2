//! The clients for Python, C and Java, beside the one for Rust and `nats-py`. Their programs are in `bench/languages`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use vinelog_client::NewLog;

use crate::load::{Load, per_second};
use crate::process::Process;
use crate::registry::Figures;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::median;
use crate::{nats, vinelog};

const CLIENTS: [&str; 5] = ["Rust", "C", "Java", "Python", "nats-py"];
/// Each client, what it is compared with, and the least ratio of their rates.
const TARGETS: [(usize, usize, f64); 3] = [(1, 0, 0.9), (2, 0, 0.5), (3, 4, 5.0)];
/// `nats-py` gets this part of the records.
const NATS_PART: u64 = 5;

/// Appends and replayed records a second, and the most memory in bytes.
type Measured = [f64; 3];

pub(crate) async fn run(
    binary: &Path,
    folder: &dyn Fn() -> std::io::Result<TempDir>,
    rounds: u32,
    load: &Load,
    many_records: u64,
) -> Result<Figures> {
    let kit = binary.with_file_name("languages");
    let built = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/languages/build")).arg(&kit).status()?;
    ensure!(built.success(), "the clients were not built");
    std::fs::write(kit.join("records"), load.distinct_records())?;

    let mut all = CLIENTS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (client, rounds) in CLIENTS.into_iter().zip(&mut all) {
            rounds.push(round(client, binary, folder()?.path(), load).await?);
        }
    }
    let of = |client: usize, figure: usize| median(all[client].iter().map(|round| round[figure]).collect());
    let mut figures = Figures::new();
    for (figure, work) in ["appends", "replay"].into_iter().enumerate() {
        for (client, name) in CLIENTS.into_iter().enumerate() {
            figures.push((format!("{name}: {work}, thousands a second"), of(client, figure) / 1e3, None));
        }
        for (client, other, least) in TARGETS {
            let label = format!("{}: {work}, × {}", CLIENTS[client], CLIENTS[other]);
            figures.push((label, of(client, figure) / of(other, figure), Some(AtLeast(least))));
        }
    }
    for (client, ..) in TARGETS {
        let (name, few_bytes) = (CLIENTS[client], of(client, 2));
        let [.., many_bytes] = round(name, binary, folder()?.path(), &Load::new(many_records, 0)).await?;
        figures.push((format!("{name}: peak memory, MB"), few_bytes / 1e6, None));
        figures.push((format!("With {many_records} records, × that"), many_bytes / few_bytes, Some(AtMost(1.25))));
    }
    Ok(figures)
}

async fn round(client: &str, binary: &Path, home: &Path, load: &Load) -> Result<Measured> {
    let kit = binary.with_file_name("languages");
    let run = |words: &[&str], target: &str, count: u64| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args([target, &count.to_string(), "records"]).current_dir(&kit);
        let (rates, peak_bytes) = Process::measure_command(command.env("VINELOG_HOME", home))?;
        let (appends, replay) = rates.trim().split_once(' ').context("no rates were printed")?;
        Ok([appends.parse()?, replay.parse()?, peak_bytes as f64])
    };
    if client == "nats-py" {
        let server = nats::start(home)?;
        return run(&["python/bin/python", "nats_speed.py"], &server.address, load.records.div_ceil(NATS_PART));
    }
    let (_server, own) = vinelog::start(binary, home).await?;
    let words: &[&str] = match client {
        "C" => &["./speed"],
        "Java" => &["java", "-Xms128m", "-Xmx128m", "-cp", "vinelog.jar:.", "Speed"],
        "Python" => &["python/bin/python", "speed.py"],
        _ => {
            let log = own.create("speed", NewLog::default()).await?;
            let appends = per_second(load.records, vinelog::pipeline(&log, load)).await?;
            return Ok([appends, per_second(load.records, vinelog::replay(&log, load, load.records)).await?, f64::NAN]);
        }
    };
    run(words, "speed", load.records)
}
