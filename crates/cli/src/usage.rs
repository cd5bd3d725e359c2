//! `usage`.

use bytesize::ByteSize;
use serde_json::json;
use vinelog_client::{Allowance, Client, ServerUsage};

use crate::console::{self, Console};
use crate::failure::Outcome;

pub(crate) async fn usage(client: &Client, console: Console) -> Outcome {
    let usage = client.usage().await?;
    let width = usage.servers.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    for (server, here) in &usage.servers {
        let field = |field: fn(&ServerUsage) -> u64| here.as_ref().map(field);
        let json = json!({
            "server": server,
            "logs_bytes": field(|here| here.logs_bytes),
            "mail_bytes": field(|here| here.mail_bytes),
            "logs_share_bytes": field(|here| here.logs_share_bytes),
            "values_bytes": field(|here| here.values_bytes),
            "values_share_bytes": field(|here| here.values_share_bytes),
            "weight": usage.user.weight,
            "cap_bytes": usage.user.cap,
            "registry_weight": usage.registry.weight,
            "registry_cap_bytes": usage.registry.cap,
        });
        console.result(format!("{server:width$}  {}", here.map_or("down".to_owned(), describe)), json)?;
    }
    for (who, allowance @ Allowance { weight, cap }) in
        [("you have", usage.user), ("your registry has", usage.registry)]
    {
        let cap = cap.map_or("no cap".to_owned(), |bytes| format!("a cap of {} on each server", size(bytes)));
        if !console.json && allowance != Allowance::default() {
            console::print(format!("{who} weight {weight}, and {cap}\n").as_bytes())?;
        }
    }
    Ok(())
}

fn describe(here: ServerUsage) -> String {
    let [logs, mail, logs_share, values, values_share] =
        [here.logs_bytes, here.mail_bytes, here.logs_share_bytes, here.values_bytes, here.values_share_bytes].map(size);
    format!("logs {logs} and mail {mail} of a share of {logs_share}, values {values} of a share of {values_share}")
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
