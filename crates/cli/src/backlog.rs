//! `status` and `sync`: what waits in the journal, and the keys that readers wait for.

use serde_json::json;
use vinelog_client::{Client, Error, ErrorKind, Log};

use crate::args::Sync;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};

pub(crate) async fn status(client: &Client, console: Console) -> Outcome {
    let (server, backlogs) = (client.ping().await, client.backlogs()?);
    let fault = server.as_ref().err().map(Error::first_line);
    let mut lines = vec![
        format!("home     {}", client.home().path().display()),
        format!("server   {}", server.as_ref().ok().or(fault.as_ref()).map_or("", String::as_str)),
    ];
    let mut logs = Vec::new();
    for (log, backlog) in &backlogs {
        let aside = if backlog.set_aside > 0 { format!(", {} set aside", backlog.set_aside) } else { String::new() };
        let size = bytesize::ByteSize(backlog.bytes).display().si();
        lines.push(format!("backlog  {}: {} waiting{aside} ({size})", log.name(), counted(backlog.waiting, "record")));
        let (waiting, set_aside) = (backlog.waiting, backlog.set_aside);
        logs.push(
            json!({ "log": log.name().as_str(), "waiting": waiting, "set_aside": set_aside, "bytes": backlog.bytes }),
        );
    }
    if backlogs.is_empty() {
        lines.push("backlog  none".to_owned());
    }
    let home = client.home().path().to_string_lossy();
    console.result(lines.join("\n"), json!({ "home": home, "server": server.ok(), "error": fault, "backlog": logs }))
}

/// Goes on to the other logs when one fails, and ends with the gravest failure.
pub(crate) async fn sync(client: &Client, args: &Sync, console: Console) -> Outcome {
    let mut logs: Vec<Log> = client.backlogs()?.into_iter().map(|(log, _)| log).collect();
    if let Some(name) = &args.log {
        // A deleted log can still have a backlog.
        let id = match client.known_log(name)? {
            Some(log) => log.id(),
            None => client.log(name).await?.id(),
        };
        logs.retain(|log| log.id() == id);
    }
    let mut kinds = Vec::new();
    for log in logs {
        match sync_log(&log, args).await {
            Ok((sent, discarded)) => {
                let dropped = if discarded > 0 { format!(", {discarded} discarded") } else { String::new() };
                let json = json!({ "log": log.name().as_str(), "sent": sent, "discarded": discarded });
                // A closed output must not keep the other logs from being sent.
                let _ = console.result(format!("{}: {} sent{dropped}", log.name(), counted(sent, "record")), json);
            }
            Err(error) => {
                let hint = "\nhint: `vinelog sync --discard` drops the records that wait for it";
                console::tell(
                    "error",
                    format!(
                        "{error}{}",
                        if matches!(error, Error::NotFound(_) | Error::NotAllowed(_)) { hint } else { "" }
                    ),
                );
                kinds.push(error.kind());
            }
        }
    }
    // Without a server, the backlog's failures have said so.
    match hand_out_keys(client, args, console).await {
        Err(Error::Unreachable(_)) if !kinds.is_empty() => {}
        // A device that was revoked has no keys to hand out.
        Err(Error::NotAllowed(_)) => {}
        Err(error) => {
            console::tell("error", &error);
            kinds.push(error.kind());
        }
        Ok(failed) => kinds.extend(failed),
    }
    let gravest =
        kinds.into_iter().max_by_key(|kind| (*kind == ErrorKind::Verification, *kind != ErrorKind::Journaled));
    gravest.map_or(Ok(()), |kind| Err(Failure::Told(kind)))
}

/// Returns how the logs that failed did.
async fn hand_out_keys(client: &Client, args: &Sync, console: Console) -> Result<Vec<ErrorKind>, Error> {
    let only = args.log.as_deref().map(|name| client.known_log(name)).transpose()?.map(|log| log.as_ref().map(Log::id));
    let mut kinds = Vec::new();
    for log in client.keys_due().await?.iter().filter(|log| only.is_none_or(|only| only == Some(log.id()))) {
        match log.hand_out_keys().await {
            Ok(count) => {
                let json = json!({ "log": log.name().as_str(), "keys_given": count });
                let _ = console.result(format!("{}: key given to {}", log.name(), counted(count, "device")), json);
            }
            Err(lacking @ Error::KeyPending { .. }) => console::tell("note", lacking),
            Err(error) => {
                console::tell("error", &error);
                kinds.push(error.kind());
            }
        }
    }
    Ok(kinds)
}

/// Returns how many records were sent, and how many discarded.
async fn sync_log(log: &Log, args: &Sync) -> Result<(u64, u64), Error> {
    let before = log.backlog()?;
    let held = before.waiting + before.set_aside;
    // Only meeting the server shows which records must be set aside.
    match log.sync().await {
        Err(Error::NotFound(_) | Error::NotAllowed(_)) if args.discard => {
            return log.discard_deleted().await.map(|()| (0, held));
        }
        synced => synced?,
    }
    match log.backlog()?.set_aside {
        0 => Ok((held, 0)),
        _ if args.resend => {
            log.resend_set_aside().await?;
            log.sync().await.map(|()| (held, 0))
        }
        count if args.discard => log.discard_set_aside().await.map(|()| (held.saturating_sub(count), count)),
        count => Err(Error::SetAside { log: log.name().to_string(), count }),
    }
}
