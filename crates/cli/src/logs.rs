//! The commands that make, describe, audit and delete logs.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use vinelog_client::{Client, Error, Log, NewLog, Retention};
use vinelog_export::{AuditJson, LogJson, LogSummaryJson};

use crate::args::Create;
use crate::console::{self, Console, counted};
use crate::failure::{Failure, Outcome};

pub(crate) async fn create(client: &Client, args: Create, console: Console) -> Outcome {
    let Create { name, public, meta, keep, replicas, writer, device } = args;
    let mut keys = HashSet::new();
    if let Some((key, _)) = meta.iter().find(|(key, _)| !keys.insert(key)) {
        return Err(Failure::bad_input(format!("--meta gives {key:?} twice")));
    }
    let new = meta.into_iter().fold(NewLog::default(), |new, (key, value)| new.meta(key, value));
    let new = if let Some(writer) = writer { new.writer(writer, device) } else { new };
    let new = replicas.into_iter().fold(new, NewLog::replicas);
    let (new, is_first) = (new.keep(keep.unwrap_or_default()), !client.knows_logs()?);
    let log = client.create(&name, if public { new.public() } else { new }).await?;
    if is_first {
        let home = client.home().path().display();
        let advice = "hint: run `vinelog key backup FILE` once; it also covers the logs that you make later";
        console::tell(
            "note",
            format!("the only key to your logs is in {home}, and private logs are lost with it\n{advice}"),
        );
    }
    console.result(log.id(), json!({ "id": log.id().to_string(), "name": log.name().as_str() }))
}

pub(crate) async fn info(log: &Log, console: Console) -> Outcome {
    let (info, metadata) = (LogJson::of(log).await?, log.metadata());
    let keep = match metadata.keep {
        Retention::All => "all".to_owned(),
        Retention::Seconds(seconds) => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        Retention::Bytes(bytes) => bytesize::ByteSize(bytes).display().si().to_string(),
    };
    let trimmed = if info.first > 1 { format!(" ({} trimmed)", info.first - 1) } else { String::new() };
    let mut lines = vec![
        ("name", log.name().to_string()),
        ("id", log.id().to_string()),
        ("size", counted(info.size, "record") + &trimmed),
        ("access", if metadata.public { "public" } else { "private" }.to_owned()),
        ("keep", keep),
        ("meta", json!(metadata.meta).to_string()),
        ("verifier key", log.verifier_key()),
    ];
    lines.extend(info.severed.then(|| ("damage", "later records are damaged on the server's disk".to_owned())));
    if let Some(is_closed) = info.closed {
        let name = |user: &Option<String>| user.clone().unwrap_or_else(|| "(removed)".to_owned());
        let writer = name(&info.writer) + if is_closed { "; the log is closed" } else { "" };
        lines.splice(2..2, [("owner", name(&info.owner)), ("writer", writer)]);
    }
    lines.extend(info.readers.iter().flatten().map(|reader| ("shared with", reader.clone())));
    for (label, replicas) in [("replica", &info.replicas), ("copy", &info.copies)] {
        lines.extend(replicas.iter().map(|replica| {
            let state = match replica.size {
                None => "does not answer".to_owned(),
                Some(size) if size < info.size => format!("{}, {} behind", counted(size, "record"), info.size - size),
                Some(size) => counted(size, "record"),
            };
            (label, format!("{}: {state}", replica.server))
        }));
    }
    let text = lines.iter().map(|(label, value)| format!("{label:13}{value}\n")).collect::<String>()
        + "\n"
        + info.checkpoint.trim_end();
    console.result(text, json!(info))
}

pub(crate) async fn list(client: &Client, pattern: &str, owner: Option<&str>, console: Console) -> Outcome {
    let logs = client.list(pattern, owner).await?;
    logs.iter().try_for_each(|log| console.result(log.name(), json!(LogSummaryJson::from(log))))
}

pub(crate) async fn verify(log: &Log, console: Console) -> Outcome {
    let bar = console::progress("verifying", 0);
    let advance = move |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    };
    let audit = log.verify(advance).await?;
    let trimmed =
        if audit.trimmed > 0 { format!(", after {} that were trimmed", audit.trimmed) } else { String::new() };
    console.result(
        format!("{}: {} verified{trimmed}", log.name(), counted(audit.verified, "record")),
        json!(AuditJson::new(log, audit)),
    )
}

pub(crate) async fn trust(client: &Client, source: &str, console: Console) -> Outcome {
    if !source.contains('*') {
        return accept(client, source, console).await?;
    }
    let mut failed = None;
    for name in client.pinned_names(source)? {
        match accept(client, &name, console).await {
            Ok(printed) => printed?,
            Err(Error::NotFound(_) | Error::NotAllowed(_)) => {}
            Err(error @ Error::Unreachable(_)) if client.ping().await.is_err() => return Err(error.into()),
            Err(error) => {
                console::tell("error", format!("{name}: {error}"));
                failed = Some(Failure::Told(error.kind()));
            }
        }
    }
    failed.map_or(Ok(()), Err)
}

async fn accept(client: &Client, name: &str, console: Console) -> Result<Outcome, Error> {
    let size = match client.trust(name).await? {
        Some(log) => Some(log.info().await?.size),
        None => None,
    };
    let records = size.map(|size| format!(", with {}", counted(size, "record"))).unwrap_or_default();
    Ok(console.result(format!("{name}: accepted as the server has it{records}"), json!({ "name": name, "size": size })))
}

pub(crate) async fn delete(client: &Client, log: &str, is_confirmed: bool) -> Outcome {
    if !is_confirmed {
        return Err(Failure::bad_input(format!("this deletes {log} and all its records, for good\nhint: add --yes")));
    }
    Ok(client.log(log).await?.delete().await?)
}
