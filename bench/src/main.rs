//! Measures Vinelog beside NATS JetStream and Redis streams, each started on loopback and storing to the same disk.

mod load;
mod nats;
mod process;
mod redis;
mod registry;
mod report;
mod vinelog;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::load::Load;
use crate::report::Report;

/// Vinelog beside NATS JetStream and Redis streams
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
    /// Run only these parts
    #[arg(long, value_delimiter = ',', default_value = "vinelog,nats,redis,footprint,registry")]
    only: Vec<Part>,
    /// A folder on the disk to measure [default: beside this program]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Vinelog,
    Nats,
    Redis,
    Footprint,
    Registry,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let binaries = std::env::current_exe()?.parent().context("this program is in no folder")?.to_owned();
    let (binary, load) = (binaries.join("vinelog"), Load::new(args.records, args.singles));
    let folder = || tempfile::tempdir_in(args.dir.as_ref().unwrap_or(&binaries));
    let mut report = Report::default();
    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        report.sync_us.push(load::sync_us(folder()?.path())?);
        if args.only.contains(&Part::Vinelog) {
            report.vinelog.push(vinelog::round(&binary, folder()?.path(), &load).await.context("Vinelog")?);
        }
        if args.only.contains(&Part::Nats) {
            report.nats.push(nats::round(folder()?.path(), &load).await.context("NATS")?);
        }
        if args.only.contains(&Part::Redis) {
            report.redis.push(redis::round(folder()?.path(), &load).await.context("Redis")?);
        }
    }
    if args.only.contains(&Part::Footprint) {
        eprintln!("memory and disk");
        let load = Load::new(args.footprint_records, 0);
        let private = vinelog::footprint(&binary, folder()?.path(), &load, false).await?;
        report.footprints = Some((private, vinelog::footprint(&binary, folder()?.path(), &load, true).await?));
    }
    if args.only.contains(&Part::Registry) {
        eprintln!("the registry");
        report.registry = registry::run(&binary, folder()?.path(), args.users, args.rounds, &load).await?;
    }
    print!("{report}");
    Ok(())
}
