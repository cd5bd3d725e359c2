//! `group`.

use serde_json::json;
use vinelog_client::{Client, ErrorKind};
use vinelog_export::MemberJson;

use super::{entry_json, print_entries};
use crate::args::registry::{Edit, Group, Role};
use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};

pub(crate) async fn group(client: &Client, command: Group, console: Console) -> Outcome {
    match command {
        Group::Create { group } => {
            let entry = client.create_group(&group).await?;
            console.result(entry.id, entry_json(&entry))
        }
        Group::Delete { group } => Ok(client.delete_group(&group).await?),
        Group::List { registry } => print_entries(&client.groups(registry.as_deref()).await?, console),
        Group::Add(Edit { group, names, role }) => {
            client.add_to_group(&group, role.into(), &names).await?;
            if matches!(role, Role::Member)
                && console::has_terminal()
                && client.keys_due().await.is_ok_and(|due| !due.is_empty())
            {
                console::tell("note", "some readers of your logs have no key yet; `vinelog sync` gives it to them");
            }
            Ok(())
        }
        Group::Remove(Edit { group, names, role }) => {
            client.remove_from_group(&group, role.into(), &names).await?;
            for name in names.iter().filter(|_| matches!(role, Role::Member)) {
                if client.group_has(&group, name).await.is_ok_and(|has| has) {
                    console::tell("warning", format!("{name} is still in {group}, through a nested group"));
                }
            }
            Ok(())
        }
        Group::Members { group, all, contacts, role } => {
            let members = if all {
                client.all_members(&group, role.into()).await
            } else {
                client.members(&group, role.into()).await
            };
            members?.iter().try_for_each(|member| {
                let (json, name) = (json!(MemberJson::from(member)), &member.entry.name);
                let contact = member.contact.as_ref().filter(|_| contacts).map(|contact| format!("\t{contact}"));
                console.result(format!("{name}{}", contact.unwrap_or_default()), json)
            })
        }
        Group::Has { group, name } => {
            let has = client.group_has(&group, &name).await?;
            // The exit status is the answer, whether or not anyone reads the word.
            let _ = console.result(if has { "yes" } else { "no" }, json!({ "member": has }));
            if has { Ok(()) } else { Err(Failure::Told(ErrorKind::NotFound)) }
        }
    }
}
