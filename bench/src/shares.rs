//! Three users who want 1, 1 and 20 tenths of a real server, and who put with the `vinelog` command.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use vinelog_client::{Client, Home, Options};

use crate::process::Process;
use crate::registry::Figures;
use crate::report::Target;
use crate::values::member;

const CAPACITY_BYTES: f64 = 3e6;
/// With its overhead, a value takes 10 kB.
const VALUE_BYTES: usize = 9707;
const CHARGED_BYTES: f64 = 10_000.0;
const TTL_SECONDS: f64 = 30.0;
/// In TTLs. The steady state is the second half.
const RUNS_FOR: f64 = 8.0;
const WANTS_AND_SHARES: [(f64, f64); 3] = [(0.1, 0.1), (0.1, 0.1), (2.0, 0.8)];

pub(crate) async fn run(binary: &Path, folder: &Path) -> Result<Figures> {
    let (capacity, ttl) = (CAPACITY_BYTES.to_string(), format!("{TTL_SECONDS}s"));
    let _server = Process::serve(binary, folder, &["--kv-capacity", &capacity, "--kv-max-ttl", &ttl])?;
    let (admin, mut users) = (Client::with(Options::new(Home::at(folder)))?, Vec::new());
    for name in ["a", "b", "c"] {
        users.push(member(&admin, folder, name).await?);
    }
    let (started, mut held) = (Instant::now(), Vec::new());
    let bid = |(user, (wants, _)): (&Client, (f64, f64))| {
        let (binary, home) = (binary.to_owned(), user.home().path().to_owned());
        std::thread::spawn(move || accepted_part(&binary, &home, wants, started))
    };
    let bidders: Vec<_> = users.iter().zip(WANTS_AND_SHARES).map(bid).collect();
    tokio::time::sleep(ttls(RUNS_FOR / 2.0)).await;
    while started.elapsed() < ttls(RUNS_FOR) {
        let mut sample = Vec::new();
        for user in &users {
            sample.extend(user.usage().await?.servers[0].1.map(|usage| usage.values_bytes as f64 / CAPACITY_BYTES));
        }
        held.push(sample);
        tokio::time::sleep(Duration::from_millis(370)).await;
    }
    let accepted = bidders
        .into_iter()
        .map(|bidder| bidder.join().expect("a bidder does not panic"))
        .collect::<Result<Vec<_>>>()?;
    let means = [0, 1, 2].map(|at| held.iter().map(|sample| sample[at]).sum::<f64>() / held.len() as f64);
    let error =
        means.iter().zip(WANTS_AND_SHARES).map(|(mean, (_, share))| (mean / share - 1.0).abs()).fold(0.0, f64::max);
    Ok(vec![
        (
            "1 : 1 : 20 through the command: furthest from max-min, %".to_owned(),
            100.0 * error,
            Some(Target::AtMost(5.0)),
        ),
        ("Utilisation, %".to_owned(), 100.0 * means.iter().sum::<f64>(), Some(Target::AtLeast(97.0))),
        ("Modest puts accepted, %".to_owned(), 100.0 * accepted[0].min(accepted[1]), Some(Target::AtLeast(99.0))),
    ])
}

/// Puts at an even pace, and returns the part of the steady state's puts that was accepted.
fn accepted_part(binary: &Path, home: &Path, wants: f64, started: Instant) -> Result<f64> {
    let (pause, ttl) = (CHARGED_BYTES / (wants * CAPACITY_BYTES), format!("{TTL_SECONDS}s"));
    let (count, mut puts) = ((RUNS_FOR / pause) as u32, Vec::new());
    for n in 0..count {
        std::thread::sleep(ttls(pause * f64::from(n)).saturating_sub(started.elapsed()));
        let mut command = Command::new(binary);
        command.env("VINELOG_HOME", home).args(["kv", "put", &n.to_string(), &"v".repeat(VALUE_BYTES), "--ttl", &ttl]);
        let mut put = command.stderr(Stdio::null()).spawn()?;
        puts.push(std::thread::spawn(move || put.wait()));
    }
    let mut accepted = 0;
    for (n, put) in (0..).zip(puts) {
        match put.join().expect("waiting does not panic")?.code() {
            Some(0) => accepted += u32::from(n >= count / 2),
            Some(6) => {}
            code => bail!("a put ended with {code:?}"),
        }
    }
    Ok(f64::from(accepted) / f64::from(count - count / 2))
}

fn ttls(count: f64) -> Duration {
    Duration::from_secs_f64(count * TTL_SECONDS)
}
