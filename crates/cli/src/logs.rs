//! The commands that make, describe, audit and delete logs.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use vinelog_client::{Client, Error, Log, NewLog, Retention};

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
    let (info, metadata) = (log.info().await?, log.metadata());
    let keep = match metadata.keep {
        Retention::All => "all".to_owned(),
        Retention::Seconds(seconds) => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        Retention::Bytes(bytes) => bytesize::ByteSize(bytes).display().si().to_string(),
    };
    let trimmed = if info.first > 1 { format!(" ({} trimmed)", info.first - 1) } else { String::new() };
    let people = match log.readers().await {
        // A stranger may read a public log, and not ask about people.
        Err(Error::NotAllowed(_)) => None,
        people => Some(people?),
    };
    let readers =
        people.as_ref().map(|people| people.readers.iter().map(|reader| reader.name.as_str()).collect::<Vec<_>>());
    let mut lines = vec![
        ("name", log.name().to_string()),
        ("id", log.id().to_string()),
        ("size", counted(info.size, "record") + &trimmed),
        ("access", if metadata.public { "public" } else { "private" }.to_owned()),
        ("keep", keep),
        ("meta", json!(metadata.meta).to_string()),
        ("verifier key", log.verifier_key()),
    ];
    if let Some(people) = &people {
        let name = |user: &Option<String>| user.clone().unwrap_or_else(|| "(removed)".to_owned());
        let writer = name(&people.writer) + if people.is_closed { "; the log is closed" } else { "" };
        lines.splice(2..2, [("owner", name(&people.owner)), ("writer", writer)]);
    }
    lines.extend(readers.iter().flatten().map(|reader| ("shared with", (*reader).to_owned())));
    let replicas = log.replicas().await?;
    lines.extend(replicas.iter().map(|replica| {
        let state = match replica.size {
            None => "does not answer".to_owned(),
            Some(size) if size < info.size => format!("{}, {} behind", counted(size, "record"), info.size - size),
            Some(size) => counted(size, "record"),
        };
        (if replica.counts { "replica" } else { "copy" }, format!("{}: {state}", replica.server))
    }));
    let replicas_json = |counts: bool| {
        let these = replicas.iter().filter(|replica| replica.counts == counts);
        these.map(|replica| json!({ "server": replica.server, "size": replica.size })).collect::<Vec<_>>()
    };
    let text = lines.iter().map(|(label, value)| format!("{label:13}{value}\n")).collect::<String>()
        + "\n"
        + info.checkpoint.trim_end();
    let json = json!({
        "id": log.id().to_string(),
        "name": log.name().as_str(),
        "size": info.size,
        "first": info.first,
        "public": metadata.public,
        "keep": metadata.keep,
        "meta": metadata.meta,
        "owner": people.as_ref().map(|people| &people.owner),
        "writer": people.as_ref().map(|people| &people.writer),
        "closed": people.as_ref().map(|people| people.is_closed),
        "readers": readers,
        "replicas": replicas_json(true),
        "copies": replicas_json(false),
        "verifier_key": log.verifier_key(),
        "checkpoint": info.checkpoint,
    });
    console.result(text, json)
}

pub(crate) async fn list(client: &Client, pattern: &str, owner: Option<&str>, console: Console) -> Outcome {
    client.list(pattern, owner).await?.iter().try_for_each(|log| {
        let (id, metadata) = (log.id().to_string(), log.metadata());
        let json = json!({ "id": id, "name": log.name().as_str(), "public": metadata.public, "meta": metadata.meta });
        console.result(log.name(), json)
    })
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
        json!({ "log": log.name().as_str(), "verified": audit.verified, "trimmed": audit.trimmed }),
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
