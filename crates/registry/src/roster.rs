//! Who the servers are, and which of them hold each registry: what `gv` says of the network.

use serde::{Deserialize, Serialize};
use vinelog_core::{Name, PublicKey};

use crate::rows::{self, Reach};
use crate::{Contact, GV, Id, Kind, Ref, Result, Role, View};

/// The servers and registries of a network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// How many changes `gv` has had, where its rows show that.
    pub position: u64,
    /// The members of `gv@gv`, by name.
    pub servers: Vec<Server>,
    /// The registries, by name.
    pub registries: Vec<Holding>,
}

/// One server. A wiped one comes back as another, with another key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// Its entry.
    pub at: Ref,
    /// Its full name.
    pub name: String,
    /// Its key.
    pub key: PublicKey,
    /// Where it is.
    pub reach: Reach,
    /// Whether it is more than a router.
    pub stores: bool,
    /// Whether it is being drained.
    pub is_leaving: bool,
}

/// A registry, and where it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// Its id.
    pub id: Id,
    /// The name of its group in `gv`.
    pub name: String,
    /// The servers whose word counts for it. Routers have a copy of `gv`, and are not among these.
    pub servers: Vec<PublicKey>,
}

impl Roster {
    /// Reads it from `gv`, and cites all of it.
    pub fn read(view: &View<'_>) -> Result<Self> {
        let (gv, mut roster) = (view.network, Self { position: view.position(view.network)?, ..Self::default() });
        for at in view.all(rows::edges(&view.group_of(gv), Role::Member))? {
            let Some((entry, device)) = view.entry(&at)?.zip(view.all(rows::devices(&at))?.pop()) else { continue };
            roster.servers.push(Server {
                at,
                name: entry.name,
                key: device.key,
                reach: view.get(rows::reach(&at))?.unwrap_or_default(),
                stores: view.get(rows::stores(&at))?.is_some(),
                is_leaving: view.get(rows::leaving(&at))?.is_some(),
            });
        }
        roster.servers.sort_by(|a, b| a.name.cmp(&b.name));
        for group in view.all(rows::names(gv, Kind::Group))? {
            let Some(entry) = view.entry(&group)? else { continue };
            let members = view.all(rows::edges(&group, Role::Member))?;
            let holders = roster.servers.iter().filter(|server| server.stores && members.contains(&server.at));
            let servers = holders.map(|server| server.key).collect();
            roster.registries.push(Holding { id: group.id, name: entry.name, servers });
        }
        Ok(roster)
    }

    /// The server that has a key.
    pub fn server(&self, key: &PublicKey) -> Option<&Server> {
        self.servers.iter().find(|server| server.key == *key)
    }

    /// Whether a key is that of a server which is more than a router.
    pub fn stores(&self, key: &PublicKey) -> bool {
        self.server(key).is_some_and(|server| server.stores)
    }

    /// The server that has a name.
    pub fn server_named(&self, name: &Name) -> Option<&Server> {
        self.servers.iter().find(|server| Name::parse(&server.name, GV).is_ok_and(|own| own == *name))
    }

    /// A server's name, for a message.
    pub fn name_of(&self, key: &PublicKey) -> String {
        self.server(key)
            .map_or_else(|| format!("the removed server {:.8}", key.to_string()), |server| server.name.clone())
    }

    /// The registry that has an id.
    pub fn registry(&self, id: &Id) -> Option<&Holding> {
        self.registries.iter().find(|registry| registry.id == *id)
    }

    /// The registry that has a name, such as `main`.
    pub fn registry_named(&self, name: &str) -> Option<&Holding> {
        let group = Name::parse(name, GV).ok()?;
        self.registries.iter().find(|registry| Name::parse(&registry.name, GV).is_ok_and(|own| own == group))
    }

    /// The servers whose word counts for a registry.
    pub fn holders(&self, registry: &Id) -> &[PublicKey] {
        self.registry(registry).map_or(&[], |registry| &registry.servers)
    }

    /// Each address of each server, the first address of all before the second of any.
    pub fn contacts<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Vec<Contact> {
        let each = |server: &'a Server| {
            server
                .reach
                .addresses
                .iter()
                .map(|address| Contact { address: address.clone(), key: server.key })
                .enumerate()
        };
        let mut contacts: Vec<(usize, Contact)> = servers.into_iter().flat_map(each).collect();
        contacts.sort_by_key(|(place, _)| *place);
        contacts.into_iter().map(|(_, contact)| contact).collect()
    }
}

impl Holding {
    /// What to tell a user if it has no server left.
    pub fn lost(&self) -> Option<String> {
        self.servers.is_empty().then(|| {
            format!(
                "the registry {0} has no server left\n\
                 hint: if a server's folder has a copy, run `vinelog group add {0} SERVER@gv`; otherwise delete the registry",
                self.name
            )
        })
    }
}

impl Server {
    /// Whether logs and registries may be put on it.
    pub fn takes_data(&self) -> bool {
        self.stores && !self.is_leaving
    }
}
