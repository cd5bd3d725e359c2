//! Measures Vinelog beside NATS JetStream, Redis, Postfix and Mosquitto, each started on loopback and storing to the same disk.

mod chart;
mod churn;
mod gateway;
mod languages;
mod load;
mod machine;
mod mail;
mod nats;
mod network;
mod postfix;
mod process;
mod redis;
mod registry;
mod report;
mod scale;
mod shares;
mod values;
mod vinelog;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::load::Load;
use crate::report::Report;

/// Vinelog beside NATS JetStream, Redis, Postfix and Mosquitto
#[derive(Parser)]
struct Args {
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// Records that are appended in a pipeline, and replayed
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    records: u64,
    /// Records that are appended one at a time
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(1..))]
    singles: u64,
    /// Records in the log by which memory and disk are measured
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    footprint_records: u64,
    /// Users in the registry, which also gets a tenth as many groups
    #[arg(long, default_value_t = 100_000)]
    users: usize,
    /// One more line for mosquitto.conf
    #[arg(long, default_value = "")]
    mosquitto: String,
    /// Run only these parts [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// A folder on the disk to measure [default: beside this program]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Also draw Vinelog beside its peers, into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Vinelog,
    Nats,
    Redis,
    Footprint,
    Logs,
    Long,
    Idle,
    Registry,
    Network,
    Crowd,
    Admission,
    Puts,
    Discovery,
    Flood,
    Churn,
    Shares,
    Smtp,
    Group,
    Waiting,
    Rest,
    Bridge,
    Aggregate,
    Languages,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (args, mut report) = (Args::parse(), Report::default());
    // What was measured before a part failed is still worth having.
    let outcome = measure(&args, &mut report).await;
    print!("{report}");
    outcome?;
    args.chart.map_or(Ok(()), |path| chart::draw(&path, &report.comparisons()))
}

async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let binaries = std::env::current_exe()?.parent().context("this program is in no folder")?.to_owned();
    let (binary, load) = (binaries.join("vinelog"), Arc::new(Load::new(args.records, args.singles)));
    let runs = |part| args.only.is_empty() || args.only.contains(&part);
    let folder = || tempfile::tempdir_in(args.dir.as_ref().unwrap_or(&binaries));
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // This measures its own memory, so it comes before any is freed.
    if runs(Part::Admission) {
        eprintln!("admission");
        report.others.extend(values::admission(args.rounds)?);
    }
    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        report.limits.push(machine::measure(folder()?.path(), &load)?);
        if runs(Part::Vinelog) {
            report.vinelog.push(vinelog::round(&binary, folder()?.path(), &load).await.context("Vinelog")?);
        }
        if runs(Part::Nats) {
            report.nats.push(nats::round(folder()?.path(), &load).await.context("NATS")?);
        }
        if runs(Part::Redis) {
            report.redis.push(redis::round(folder()?.path(), &load).await.context("Redis")?);
        }
    }
    if runs(Part::Footprint) {
        eprintln!("memory and disk");
        let load = Load::new(args.footprint_records, 0);
        let private = vinelog::footprint(&binary, folder()?.path(), &load, false).await?;
        report.footprints = Some((private, vinelog::footprint(&binary, folder()?.path(), &load, true).await?));
    }
    if runs(Part::Logs) {
        eprintln!("many logs");
        report.others.extend(scale::many_logs(&binary, folder()?.path(), &load).await?);
    }
    if runs(Part::Long) {
        eprintln!("a long log");
        report.others.extend(scale::long_log(&binary, folder()?.path(), &load.only(args.footprint_records)).await?);
    }
    if runs(Part::Idle) {
        eprintln!("idle subscribers");
        for sharing in [1, 10] {
            report.others.extend(scale::idle(&binary, folder()?.path(), sharing).await?);
        }
    }
    if runs(Part::Registry) {
        eprintln!("the registry");
        report.others.extend(registry::run(&binary, folder()?.path(), args.users, args.rounds, &load).await?);
    }
    if runs(Part::Network) {
        eprintln!("three servers");
        report.others.extend(network::run(&binary, &folder, args.rounds, &load).await?);
    }
    if runs(Part::Crowd) {
        eprintln!("fifty servers");
        report.others.extend(network::crowd(&binary, folder()?.path()).await?);
    }
    if runs(Part::Puts) {
        eprintln!("puts");
        report.others.extend(values::puts(&binary, &folder, args.rounds, &load).await?);
    }
    if runs(Part::Discovery) {
        eprintln!("service discovery");
        report.others.extend(values::discovery(&binary, folder()?.path()).await?);
    }
    if runs(Part::Flood) {
        eprintln!("a flood");
        report.others.extend(values::flood(&binary, &folder, args.rounds, &load).await?);
    }
    if runs(Part::Churn) {
        eprintln!("thirty servers");
        report.others.extend(churn::run(&binary, folder()?.path()).await?);
    }
    if runs(Part::Shares) {
        eprintln!("shares");
        report.others.extend(shares::run(&binary, folder()?.path()).await?);
    }
    if runs(Part::Smtp) {
        eprintln!("SMTP");
        report.others.extend(mail::smtp(&binary, &folder, args.rounds).await?);
    }
    if runs(Part::Group) {
        eprintln!("mail to a group");
        report.others.extend(mail::group(&binary, folder()?.path(), args.rounds).await?);
    }
    if runs(Part::Waiting) {
        eprintln!("a million messages");
        report.others.extend(mail::memory(&binary, folder()?.path()).await?);
    }
    if runs(Part::Rest) {
        eprintln!("REST");
        report.others.extend(gateway::rest(&binary, &folder, args.rounds, &load).await?);
    }
    if runs(Part::Bridge) {
        eprintln!("the MQTT bridge");
        report.others.extend(gateway::bridge(&binary, &folder, args.rounds, &args.mosquitto).await?);
    }
    if runs(Part::Aggregate) {
        eprintln!("aggregation");
        report.others.extend(gateway::aggregate(&binary, folder()?.path(), args.rounds).await?);
    }
    if runs(Part::Languages) {
        eprintln!("Python, C and Java");
        report.others.extend(languages::run(&binary, &folder, args.rounds, &load, args.footprint_records).await?);
    }
    Ok(())
}
