//! The `vinelog` command: it parses, calls and prints.

mod append;
mod args;
mod backlog;
mod console;
mod failure;
mod handover;
mod import;
mod key;
mod logs;
mod mail;
mod read;
mod receipt;
mod registry;
mod serve;
mod servers;
mod signals;
mod store;
mod usage;

use std::process::ExitCode;

use clap::Parser;
use vinelog_client::{Client, Home, Options};

use crate::args::{Cli, Command};
use crate::console::Console;
use crate::failure::{Failure, Outcome};

#[tokio::main]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(Failure::Told(kind)) => ExitCode::from(kind as u8),
        Err(Failure::Error(kind, message)) => {
            console::tell("error", message);
            ExitCode::from(kind as u8)
        }
    }
}

async fn run(Cli { command, server, json }: Cli) -> Outcome {
    let console = Console { json };
    // A home that has no network is given a neighbour's only for what a stranger can do.
    let is_reading = matches!(
        command,
        Command::Read(_) | Command::Info { .. } | Command::List { .. } | Command::Verify { .. } | Command::Prove { .. }
    );
    let client = || {
        let mut options = Options::from_env()?.on_notice(|notice| console::tell("note", notice));
        if uses_mdns() && (is_reading || Home::from_env()?.check_network(None).is_err()) {
            options = options.on_lost(|| async { vinelog_server::discover().await.unwrap_or_default() });
        }
        Client::with(match &server {
            Some(addresses) => options.servers(addresses),
            None => options,
        })
    };
    match command {
        Command::Serve(args) => serve::serve(*args).await,
        Command::Server(command) => servers::run(client, command, console).await,
        Command::Fsck { data } => serve::fsck(data, console),
        Command::Create(args) => logs::create(&client()?, args, console).await,
        Command::Append(args) => append::append(&client()?, args, console).await,
        Command::Import(args) if args.dry_run => import::dry_run(&args, console),
        Command::Import(args) => import::import(&client()?, &args, console).await,
        Command::Read(args) => read::read(&client()?, args, console).await,
        Command::Info { log } => logs::info(&client()?.log(&log).await?, console).await,
        Command::List { pattern, owner } => logs::list(&client()?, &pattern, owner.as_deref(), console).await,
        Command::Verify { log } => logs::verify(&client()?.log(&log).await?, console).await,
        Command::Trust { log } => logs::trust(&client()?, &log, console).await,
        Command::Delete { log, yes } => logs::delete(&client()?, &log, yes).await,
        Command::Status => backlog::status(&client()?, console).await,
        Command::Sync(args) => backlog::sync(&client()?, &args, console).await,
        Command::Share(args) => registry::share(&client()?, args).await,
        Command::Unshare(args) => registry::unshare(&client()?, args).await,
        Command::Shares => registry::shares(&client()?, console).await,
        Command::Accept { log } => Ok(client()?.log(&log).await?.accept_owner()?),
        Command::Join(args) => registry::join(&client()?, args, console).await,
        Command::User(command) => registry::user(&client()?, command, console).await,
        Command::Whoami => registry::user(&client()?, args::registry::User::Whoami, console).await,
        Command::Device(command) => registry::device(&client()?, command, console).await,
        Command::Group(command) => registry::group(&client()?, command, console).await,
        Command::Registry(command) => registry::registry(&client()?, command, console).await,
        Command::Kv(command) => store::kv(&client()?, command, console).await,
        Command::Service(command) => store::service(&client()?, command, console).await,
        Command::Mail(command) => mail::mail(&client()?, command, console).await,
        Command::Usage => usage::usage(&client()?, console).await,
        Command::Key(command) => key::run(command),
        Command::Prove { log, n } => receipt::prove(&client()?.log(&log).await?, n).await,
        Command::Check { file, log } => receipt::check(&file, &log, console),
    }
}

fn uses_mdns() -> bool {
    std::env::var_os("VINELOG_MDNS").is_none_or(|value| !value.eq_ignore_ascii_case("off"))
}
