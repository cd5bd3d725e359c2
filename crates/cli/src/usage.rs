//! `usage`.

use bytesize::ByteSize;
use serde_json::json;
use vinelog_client::{Allowance, Client, ServerUsage, Usage};
use vinelog_export::UsageJson;

use crate::console::{self, Console};
use crate::failure::Outcome;

pub(crate) async fn usage(client: &Client, is_of_all: bool, console: Console) -> Outcome {
    if is_of_all {
        let users = client.heaviest_users().await?;
        let width = users.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
        return users.iter().try_for_each(|(name, usage)| print_rows(Some((name, width)), usage, console));
    }
    let usage = client.usage().await?;
    print_rows(None, &usage, console)?;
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

fn print_rows(user: Option<(&str, usize)>, usage: &Usage, console: Console) -> Outcome {
    let width = usage.servers.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let who = user.map(|(name, width)| format!("{name:width$}  ")).unwrap_or_default();
    usage.servers.iter().zip(UsageJson::rows(user.map(|(name, _)| name), usage)).try_for_each(
        |((server, here), row)| {
            console.result(format!("{who}{server:width$}  {}", here.map_or("down".to_owned(), describe)), json!(row))
        },
    )
}

fn describe(here: ServerUsage) -> String {
    let [logs, mail, logs_share, values, values_share] =
        [here.logs_bytes, here.mail_bytes, here.logs_share_bytes, here.values_bytes, here.values_share_bytes].map(size);
    format!("logs {logs} and mail {mail} of a share of {logs_share}, values {values} of a share of {values_share}")
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
