//! The commands of the registry.

mod groups;
mod users;

use serde_json::{Value, json};
use vinelog_client::{Client, Entry};

pub(crate) use groups::group;
pub(crate) use users::{device, join, user};

use crate::args::registry::{Registry, Share};
use crate::console::{self, Console};
use crate::failure::Outcome;

pub(crate) async fn registry(client: &Client, command: Registry, console: Console) -> Outcome {
    match command {
        Registry::Create { name, open, on } => {
            if on.is_empty() {
                client.create_registry(&name).await?
            } else {
                client.create_registry_on(&name, &on).await?
            };
            if open { print_invite(&client.open_registry(&name).await?, console) } else { Ok(()) }
        }
        Registry::List => client.registries().await?.iter().try_for_each(|group| {
            let name = group.name.split('@').next().unwrap_or_default();
            console.result(name, json!({ "name": name, "id": group.id }))
        }),
        Registry::Open { name } => print_invite(&client.open_registry(&name).await?, console),
        Registry::Close { name } => Ok(client.close_registry(&name).await?),
        Registry::Set { name, share } => Ok(client.set_registry_share(&name, share.into()).await?),
        Registry::Logs { name } => print_entries(&client.all_logs(&name).await?, console),
        Registry::Delete { name } => Ok(client.delete_registry(&name).await?),
        Registry::History { name } => {
            let mut history = client.history(name.as_deref()).await?;
            while let Some(events) = history.next_page().await? {
                for event in events {
                    let (n, time, author, change) = (event.n, event.time.to_string(), event.author, event.description);
                    let json = json!({
                        "n": n, "time": time, "author": author, "device": event.device, "change": change, "id": event.id
                    });
                    console.result(format!("{n}\t{:.0}\t{author}\t{change}", event.time), json)?;
                }
            }
            Ok(())
        }
    }
}

pub(crate) async fn share(client: &Client, Share { source, name }: Share) -> Outcome {
    Ok(client.share(&source, &name).await?)
}

pub(crate) async fn unshare(client: &Client, Share { source, name }: Share) -> Outcome {
    client.unshare(&source, &name).await?.iter().for_each(|access| console::tell("warning", access));
    Ok(())
}

pub(crate) async fn shares(client: &Client, console: Console) -> Outcome {
    client.pattern_shares().await?.iter().try_for_each(|share| {
        console.result(
            format!("{}\t{}", share.pattern, share.reader),
            json!({ "pattern": share.pattern, "reader": share.reader }),
        )
    })
}

fn print_invite(invite: &str, console: Console) -> Outcome {
    console.result(invite, json!({ "invite": invite }))?;
    if console::has_terminal() && vinelog_client::is_local_invite(invite) {
        console::tell(
            "note",
            "on another machine, run `vinelog join --server HOST:PORT INVITE`, with this server's address",
        );
    }
    Ok(())
}

fn print_entries(entries: &[Entry], console: Console) -> Outcome {
    entries.iter().try_for_each(|entry| console.result(&entry.name, entry_json(entry)))
}

fn entry_json(entry: &Entry) -> Value {
    json!(vinelog_export::EntryJson::from(entry))
}
