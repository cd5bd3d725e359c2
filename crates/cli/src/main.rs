//! The `vinelog` command: it parses, calls and prints.

mod append;
mod args;
mod backlog;
mod console;
mod daemon;
mod failure;
mod gateway;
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
mod token;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use vinelog_client::{Client, Home, Options};

use crate::args::{Cli, Command};
use crate::console::Console;
use crate::failure::{Failure, Outcome};

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let logs_json = cli.json && cli.command.keeps_a_log();
    match run(cli).await {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(Failure::Told(kind)) => ExitCode::from(kind as u8),
        Err(Failure::Error(kind, message)) => {
            if logs_json && tracing::enabled!(tracing::Level::ERROR) {
                tracing::error!(exit = kind as u8, "{message}");
            } else {
                console::tell("error", message);
            }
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
    let options = || {
        let mut options = Options::from_env()?;
        if uses_mdns() && (is_reading || Home::from_env()?.check_network(None).is_err()) {
            options = options.on_lost(|| async { vinelog_server::discover().await.unwrap_or_default() });
        }
        Ok::<_, vinelog_client::Error>(server.iter().fold(options, |options, addresses| options.servers(addresses)))
    };
    let client = || Client::with(options()?.on_notice(|notice| console::tell("note", notice)));
    if command.keeps_a_log() {
        daemon::start(console)?;
    }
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
        Command::Usage { all } => usage::usage(&client()?, all, console).await,
        Command::Gateway(args) => gateway::gateway(options()?, args).await,
        Command::Token(command) => token::token(&client()?, command, console).await,
        Command::Bridge(args::gateway::Bridge::Mqtt(args)) => gateway::bridge(options()?, args).await,
        Command::Aggregate(args) => gateway::aggregate(options()?, args, console).await,
        Command::Key(command) => key::run(command),
        Command::Prove { log, n } => receipt::prove(&client()?.log(&log).await?, n).await,
        Command::Check { file, log } => receipt::check(&file, &log, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vinelog", &mut script);
            console::print(&script)
        }
    }
}

fn uses_mdns() -> bool {
    std::env::var_os("VINELOG_MDNS").is_none_or(|value| !value.eq_ignore_ascii_case("off"))
}
