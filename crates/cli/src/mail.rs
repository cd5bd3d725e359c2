//! `mail`.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use vinelog_client::limits::MAX_BODY_BYTES;
use vinelog_client::{Client, ErrorKind, Message, Queued};
use vinelog_export::MessageJson;

use crate::args::mail::{Fetch, Mail};
use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};
use crate::handover::Handover;
use crate::signals;

const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn mail(client: &Client, command: Mail, console: Console) -> Outcome {
    match command {
        Mail::Send { to, file, token } => {
            let body = console::read_file(file.as_deref().unwrap_or(Path::new("-")), "a message", MAX_BODY_BYTES)?;
            let id = match token {
                Some(token) => client.send_mail_once(&token, &to, body).await?,
                None => client.send_mail(&to, body).await?,
            };
            console.result(id, json!({ "id": id }))
        }
        Mail::Poll => {
            let count = client.poll_mail().await?;
            console.result(count, json!({ "count": count }))?;
            if count == 0 { Err(Failure::Told(ErrorKind::NotFound)) } else { Ok(()) }
        }
        Mail::Fetch(args) => fetch(client, args, console).await,
        Mail::Queue => list_queue(client, console).await,
    }
}

async fn list_queue(client: &Client, console: Console) -> Outcome {
    let queue = client.mail_queue().await?;
    for queued in &queue {
        let (id, from, time, cause) = (queued.id, &queued.from, queued.time, queued.cause.as_deref());
        let text = format!("{id}  {time:.0}  {from}  {}", cause.unwrap_or("on its way"));
        console.result(text, json!({ "id": id, "from": from, "time": time.to_string(), "cause": cause }))?;
    }
    if queue.len() >= Queued::MAX_LISTED {
        crate::console::tell("note", format!("only {} messages are listed, and more may wait", queue.len()));
    }
    Ok(())
}

async fn fetch(client: &Client, Fetch { follow, keep, count }: Fetch, console: Console) -> Outcome {
    let mut mailbox = if follow { client.mailbox().follow() } else { client.mailbox() };
    let (mut stop, mut out, mut done) = (signals::stop(STOP_PATIENCE)?, Handover::new(), 0);
    while count != Some(done) {
        let page = tokio::select! {
            biased;
            () = &mut stop => return if follow { Ok(()) } else { Err(Failure::other("interrupted")) },
            page = mailbox.next_page() => page.map_err(Failure::from),
        };
        let failed = |failure: Failure| {
            if done > 0 && !keep { failure.after_some("what was printed is not shown again") } else { failure }
        };
        let Some(mut page) = page.map_err(failed)? else { break };
        page.truncate(count.map_or(usize::MAX, |count| count - done));
        let mut written = 0;
        let printed = page.iter().try_for_each(|message| out.print(&shown(message, console)).map(|()| written += 1));
        if !keep {
            out.sync()?;
            mailbox.acknowledge(&page[..written]).await?;
        }
        printed?;
        done += written;
    }
    Ok(())
}

/// Without --json, a person also gets the envelope, and a program only the body and a newline.
fn shown(message @ Message { from, to, time, body, .. }: &Message, console: Console) -> Vec<u8> {
    if console.json {
        return format!("{}\n", json!(MessageJson::from(message))).into();
    }
    let head = console::shows_output().then(|| format!("== {time:.0}, from {from} to {}\n", to.join(", ")));
    [head.unwrap_or_default().as_bytes(), body, if body.ends_with(b"\n") { b"" } else { b"\n" }].concat()
}
