//! `user`, `device` and `join`.

use serde_json::json;
use vinelog_client::{Client, Error, Joining, NewShare, Profile};
use vinelog_export::UserJson;

use super::{print_entries, print_invite};
use crate::args::registry::{Device, Join, User};
use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};

const MAX_INVITE_BYTES: usize = 4096;

pub(crate) async fn user(client: &Client, command: User, console: Console) -> Outcome {
    match command {
        User::Add { name, expiry } => print_invite(&client.add_user(&name, expiry.expires).await?, console),
        User::Invite { name, expiry } => print_invite(&client.invite_user(&name, expiry.expires).await?, console),
        User::Passwd { name } => Ok(client.set_password(name.as_deref(), &console::secret("password", true)?).await?),
        User::Auth { name } => Ok(client.authenticate(&name, &console::secret("password", false)?).await?),
        User::Show { name } => show(&client.user(&name).await?, console),
        User::Remove { name } => Ok(client.remove_user(&name).await?),
        User::List { registry } => print_entries(&client.users(registry.as_deref()).await?, console),
        User::Whoami => {
            let user = client.whoami().await?;
            console.result(&user.name, json!(UserJson::from(&user)))
        }
        User::Set { name, contact, inboxes, forward, share } => {
            let share = NewShare::from(share);
            if share != NewShare::default() {
                client.set_share(&name, share).await?;
            }
            if contact.is_none() && inboxes.is_none() && forward.is_none() {
                return Ok(());
            }
            let split = |list: String| {
                list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
            };
            Ok(client
                .set_profile(&name, Profile { contact, inboxes: inboxes.map(split), forward: forward.map(split) })
                .await?)
        }
    }
}

pub(crate) async fn device(client: &Client, command: Device, console: Console) -> Outcome {
    match command {
        Device::Add { expiry } => print_invite(&client.invite_device(expiry.expires).await?, console),
        Device::List { name } => {
            let user = if let Some(name) = name { client.user(&name).await? } else { client.whoami().await? };
            let own = client.home().public_key()?;
            user.devices.iter().try_for_each(|device| {
                let text =
                    format!("{}\t{}{}", device.key, device.label, if device.key == own { "\t(this home)" } else { "" });
                console
                    .result(text, json!({ "key": device.key, "label": device.label, "this_home": device.key == own }))
            })
        }
        Device::Revoke { device, user, yes } => {
            if user.is_none() && !yes {
                check_keys_are_safe(client).await?;
            }
            Ok(client.revoke_device(user.as_deref(), &device).await?)
        }
    }
}

pub(crate) async fn join(client: &Client, Join { mut invite, name, label }: Join, console: Console) -> Outcome {
    if invite == "-" {
        invite =
            String::from_utf8_lossy(&console::read_file("-".as_ref(), "an invite", MAX_INVITE_BYTES)?).into_owned();
    }
    let label = label.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let name = client.join(&invite, name.into_iter().fold(Joining::default().label(label), Joining::name)).await?;
    console.result(&name, json!({ "name": name }))
}

/// Before a device goes, the others get all keys that this one has. Those that it lacks may be on the other alone.
async fn check_keys_are_safe(client: &Client) -> Outcome {
    if client.whoami().await?.devices.len() == 1 {
        return Err(Failure::bad_input(
            "this is your only device, and no other could join as you\nhint: add --yes to go on",
        ));
    }
    for log in client.keys_due().await? {
        if let Err(Error::KeyPending { log }) = log.hand_out_keys().await {
            return Err(Failure::bad_input(format!(
                "this device has no key to {log}, so revoking another may lose that log for good\n\
                 hint: first run `vinelog sync` there, or in a home restored from its key backup; or add --yes"
            )));
        }
    }
    Ok(())
}

fn show(user: &vinelog_client::User, console: Console) -> Outcome {
    let mut lines = vec![("name", user.name.clone()), ("id", user.id.to_string())];
    lines.extend(user.devices.iter().map(|device| ("device", format!("{} {}", device.key, device.label))));
    lines.extend(user.invite_expires.map(|expires| ("invite", format!("valid until {expires:.0}"))));
    lines.push(("password", if user.has_password { "set" } else { "none" }.to_owned()));
    lines.extend([
        ("contact", user.contact.clone().unwrap_or_default()),
        ("inboxes", user.inboxes.join(", ")),
        ("forward", user.forward.join(", ")),
    ]);
    let lines = lines
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("{label:10}{}", value.trim_end()));
    console.result(lines.collect::<Vec<_>>().join("\n"), json!(UserJson::from(user)))
}
