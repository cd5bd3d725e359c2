//! `kv` and `service`.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use serde_json::json;
use vinelog_client::limits::MAX_VALUE_BYTES;
use vinelog_client::{Client, Error, Value};
use vinelog_export::{ProviderJson, ValueJson};

use crate::args::store::{KeyAndValue, Kv, Service};
use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};
use crate::signals;

/// An announcement that cannot be withdrawn in this time is left to lapse.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn kv(client: &Client, command: Kv, console: Console) -> Outcome {
    match command {
        Kv::Put { value, ttl } => {
            let expires = client.put(value.key.as_bytes(), bytes_of(&value)?, ttl).await?;
            if console.json { console.result("", json!({ "expires": expires.to_string() })) } else { Ok(()) }
        }
        Kv::Rm(value) => Ok(client.remove(value.key.as_bytes(), bytes_of(&value)?).await?),
        Kv::Get { key, by } => {
            let (mut values, mut has_any) = (client.get(key.as_bytes(), by.as_deref()).await?, false);
            while let Some(page) = values.next_page().await? {
                has_any = true;
                console::print(
                    &page.iter().flat_map(|value| line(&key.to_string_lossy(), value, console)).collect::<Vec<u8>>(),
                )?;
            }
            let by = by.map(|name| format!(" by {name}")).unwrap_or_default();
            if has_any { Ok(()) } else { Err(Error::NotFound(format!("there is no value{by} under {key:?}")).into()) }
        }
    }
}

pub(crate) async fn service(client: &Client, command: Service, console: Console) -> Outcome {
    match command {
        Service::Find { group, key } => {
            let found = client.service(&group).await?.find(key.as_ref().map(|key| key.as_bytes())).await?;
            console.result(&found.address, json!(ProviderJson::from(&found)))
        }
        Service::Announce { group, address } => {
            let stop = signals::stop(2 * WITHDRAW_TIMEOUT)?;
            let mut announcement = client.service(&group).await?.announce(&address).await?;
            let _ = console::print(format!("ready {address}\n").as_bytes());
            let outcome = tokio::select! {
                () = stop => Ok(()),
                error = announcement.keep_up() => Err(Failure::from(error)),
            };
            if !matches!(tokio::time::timeout(WITHDRAW_TIMEOUT, announcement.withdraw()).await, Ok(Ok(()))) {
                console::tell("note", "the announcement could not be withdrawn, and lapses within 30s");
            }
            outcome
        }
    }
}

fn bytes_of(given: &KeyAndValue) -> Outcome<Vec<u8>> {
    match &given.file {
        Some(path) => console::read_file(path, "a value", MAX_VALUE_BYTES),
        None => Ok(given.value.clone().unwrap_or_default().into_vec()),
    }
}

fn line(key: &str, value: &Value, console: Console) -> Vec<u8> {
    if console.json {
        format!("{}\n", json!(ValueJson::new(key, value))).into()
    } else {
        [&value.data[..], b"\n"].concat()
    }
}
