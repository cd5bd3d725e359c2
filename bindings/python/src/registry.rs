//! Users, groups and registries.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use vinelog_client::{Entry, Joining, Profile, Role, User};
use vinelog_handles::{Fault, Session};

use crate::call::{Call, exception};
use crate::client::{nothing, with};

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Registry(pub(crate) Arc<Session>);

type UserParts = (String, String, Vec<(String, String)>, Option<String>, Vec<String>, Vec<String>);

fn entry(Entry { name, id, kind, .. }: Entry) -> (String, String, String) {
    (name, id.to_string(), kind.to_string())
}

fn entries(all: impl IntoIterator<Item = Entry>) -> Vec<(String, String, String)> {
    all.into_iter().map(entry).collect()
}

fn user(User { name, id, devices, contact, inboxes, forward, .. }: User) -> UserParts {
    let devices = devices.into_iter().map(|device| (device.key.to_string(), device.label)).collect();
    (name, id.to_string(), devices, contact, inboxes, forward)
}

fn role(name: &str) -> PyResult<Role> {
    match name {
        "member" => Ok(Role::Member),
        "owner" => Ok(Role::Owner),
        "friend" => Ok(Role::Friend),
        _ => Err(exception(Fault::bad_input(format!("{name:?} is no role\nhint: give member, owner or friend")))),
    }
}

#[pymethods]
impl Registry {
    fn join(&self, invite: String, name: Option<String>, label: String) -> Call {
        let joining = name.into_iter().fold(Joining::default().label(label), Joining::name);
        with(&self.0, async move |client| client.join(&invite, joining).await)
    }

    fn lookup(&self, name: String) -> Call {
        with(&self.0, async move |client| client.lookup(&name).await.map(entry))
    }

    fn user(&self, name: Option<String>) -> Call {
        with(&self.0, async move |client| {
            if let Some(name) = name { client.user(&name).await } else { client.whoami().await }.map(user)
        })
    }

    fn users(&self, registry: Option<String>) -> Call {
        with(&self.0, async move |client| client.users(registry.as_deref()).await.map(entries))
    }

    fn add_user(&self, name: String, valid_ms: u64) -> Call {
        with(&self.0, async move |client| client.add_user(&name, Duration::from_millis(valid_ms)).await)
    }

    fn invite_device(&self, valid_ms: u64) -> Call {
        with(&self.0, async move |client| client.invite_device(Duration::from_millis(valid_ms)).await)
    }

    fn revoke_device(&self, user: Option<String>, device: String) -> Call {
        with(&self.0, async move |client| client.revoke_device(user.as_deref(), &device).await.map(nothing))
    }

    fn remove_user(&self, name: String) -> Call {
        with(&self.0, async move |client| client.remove_user(&name).await.map(nothing))
    }

    fn set_profile(
        &self,
        name: String,
        contact: Option<String>,
        inboxes: Option<Vec<String>>,
        forward: Option<Vec<String>>,
    ) -> Call {
        with(&self.0, async move |client| {
            client.set_profile(&name, Profile { contact, inboxes, forward }).await.map(nothing)
        })
    }

    fn set_password(&self, user: Option<String>, password: String) -> Call {
        with(&self.0, async move |client| client.set_password(user.as_deref(), &password).await.map(nothing))
    }

    fn authenticate(&self, user: String, password: String) -> Call {
        with(&self.0, async move |client| client.authenticate(&user, &password).await.map(nothing))
    }

    fn groups(&self, registry: Option<String>) -> Call {
        with(&self.0, async move |client| client.groups(registry.as_deref()).await.map(entries))
    }

    fn create_group(&self, name: String) -> Call {
        with(&self.0, async move |client| client.create_group(&name).await.map(entry))
    }

    fn delete_group(&self, name: String) -> Call {
        with(&self.0, async move |client| client.delete_group(&name).await.map(nothing))
    }

    fn add_to_group(&self, group: String, list: &str, names: Vec<String>) -> PyResult<Call> {
        let role = role(list)?;
        Ok(with(&self.0, async move |client| client.add_to_group(&group, role, &names).await.map(nothing)))
    }

    fn remove_from_group(&self, group: String, list: &str, names: Vec<String>) -> PyResult<Call> {
        let role = role(list)?;
        Ok(with(&self.0, async move |client| client.remove_from_group(&group, role, &names).await.map(nothing)))
    }

    fn members(&self, group: String, list: &str, is_nested: bool) -> PyResult<Call> {
        let role = role(list)?;
        Ok(with(&self.0, async move |client| {
            let members =
                if is_nested { client.all_members(&group, role).await } else { client.members(&group, role).await };
            Ok(entries(members?.into_iter().map(|member| member.entry)))
        }))
    }

    fn group_has(&self, group: String, name: String) -> Call {
        with(&self.0, async move |client| client.group_has(&group, &name).await)
    }

    fn registries(&self) -> Call {
        with(&self.0, async |client| client.registries().await.map(entries))
    }

    fn create_registry(&self, name: String) -> Call {
        with(&self.0, async move |client| client.create_registry(&name).await.map(entry))
    }
}
