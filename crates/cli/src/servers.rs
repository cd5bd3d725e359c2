//! `server`: inviting, listing, removing and recovering servers.

use std::path::PathBuf;

use serde_json::{Value, json};
use vinelog_client::{Client, ErrorKind, RegistryCopy, Server};
use vinelog_export::ServerJson;
use vinelog_server::DataDir;

use crate::args::server::Server as Command;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};

pub(crate) async fn run(
    client: impl Fn() -> vinelog_client::Result<Client>,
    command: Command,
    console: Console,
) -> Outcome {
    match command {
        Command::Invite { router, expiry } => {
            let invite = client()?.invite_server(expiry.expires, router).await?;
            if console::has_terminal() && vinelog_client::is_local_invite(&invite) {
                console::tell(
                    "note",
                    "this works on this machine only; for others, serve with --listen 0.0.0.0:7470 first",
                );
            }
            console.result(&invite, json!({ "invite": invite }))
        }
        Command::List => list(&client()?.servers().await?, console),
        Command::Remove { name, force: true } => Ok(client()?.abandon_server(&name).await?),
        Command::Remove { name, force: false } => {
            let bar = console::progress("moving what it holds", 0);
            let advance = move |left: u64| {
                let all = bar.length().unwrap_or(0).max(left);
                bar.set_length(all);
                bar.set_position(all - left);
            };
            Ok(client()?.remove_server(&name, advance).await?)
        }
        Command::Recover { data } => recover(data, console).await,
    }
}

fn list(servers: &[Server], console: Console) -> Outcome {
    let rows: Vec<[String; 5]> = servers.iter().map(columns).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    servers.iter().zip(&rows).try_for_each(|(server, row)| {
        let cells: Vec<String> =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        console.result(cells.join("  ").trim_end(), json!(ServerJson::from(server)))
    })
}

fn columns(server: &Server) -> [String; 5] {
    let state = if server.report.is_some() { "up" } else { "down" }.to_owned()
        + if server.is_leaving { ", leaving" } else { "" };
    let (logs, registries) = match &server.report {
        _ if server.is_router => ("router".to_owned(), String::new()),
        None => Default::default(),
        Some(report) => {
            let lag = match report.logs_behind {
                0 => String::new(),
                behind => format!(" ({behind} behind, by {})", counted(report.records_behind, "record")),
            };
            (
                counted(report.logs, "log")
                    + &lag
                    + ", "
                    + &counted(report.values, "value")
                    + ", "
                    + &counted(report.messages, "message"),
                report.registries.iter().map(describe_copy).collect::<Vec<_>>().join(", "),
            )
        }
    };
    [server.name.clone(), state, server.addresses.join(","), logs, registries]
}

fn describe_copy(copy: &RegistryCopy) -> String {
    let notes =
        [(!copy.votes).then(|| "copy".to_owned()), (copy.behind > 0).then(|| format!("{} behind", copy.behind))];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    if notes.is_empty() { copy.name.clone() } else { format!("{} ({})", copy.name, notes.join(", ")) }
}

async fn recover(data: Option<PathBuf>, console: Console) -> Outcome {
    let recovered = DataDir::recover(&crate::serve::data_folder(data)?).await?;
    let lost = recovered.lost.join(", ");
    let mut lines: Vec<String> =
        recovered.taken_over.iter().map(|registry| format!("{registry} goes on from this server's copy")).collect();
    lines.extend(recovered.newer_elsewhere.iter().map(|(registry, server)| {
        format!("{server} has a newer copy of {registry}: start this server, then stop that one and recover it")
    }));
    if lines.is_empty() && recovered.lost.is_empty() {
        return Err(Failure::Error(ErrorKind::BadInput, "nothing to recover: all other servers answer".to_owned()));
    }
    lines.push(match (recovered.lost.is_empty(), recovered.removes_lost) {
        (true, _) => "start this server".to_owned(),
        (false, true) => {
            format!("start this server; it then removes {lost}, which must not be started again without a new invite")
        }
        (false, false) => format!("start this server, then run `vinelog server remove NAME --force` for {lost}"),
    });
    lines.extend(recovered.stranded.iter().map(|registry| {
        format!("{registry} was only on lost servers: if one rejoins from a backup, run `vinelog group add {registry} SERVER@gv`")
    }));
    let newer: Vec<Value> = recovered
        .newer_elsewhere
        .iter()
        .map(|(registry, server)| json!({ "registry": registry, "server": server }))
        .collect();
    console.result(
        lines.join("\n"),
        json!({ "lost": recovered.lost, "taken_over": recovered.taken_over, "newer_elsewhere": newer, "stranded": recovered.stranded }),
    )
}
