//! Making, opening, closing and deleting registries.

use vinelog_core::SigningKey;
use vinelog_registry::{Founding, GV, Id, Kind, Op};

use super::Entry;
use super::servers::server_in;
use crate::{Client, Result};

impl Client {
    /// Makes a registry that this user administers, on the servers that hold `main`.
    pub async fn create_registry(&self, name: &str) -> Result<Entry> {
        let main = Founding::of(self.network().await?).main;
        let roster = self.new_roster().await?;
        let holders =
            roster.holders(&main).iter().filter_map(|key| roster.server(key)).filter(|server| server.takes_data());
        self.create_registry_on(name, &holders.map(|server| server.name.clone()).collect::<Vec<_>>()).await
    }

    /// The same, on these servers.
    pub async fn create_registry_on(&self, name: &str, servers: &[String]) -> Result<Entry> {
        let (name, network) = (self.registry_group(Some(name))?, self.network().await?);
        let roster = self.current_roster().await?;
        let mut servers = servers.iter().map(|name| Ok(server_in(&roster, name)?.at)).collect::<Result<Vec<_>>>()?;
        // It starts on the first, which must be up.
        let up: Vec<Id> =
            self.servers().await?.iter().filter(|server| server.report.is_some()).map(|server| server.id).collect();
        servers.sort_by_key(|server| !up.contains(&server.id));
        let id = self
            .create_entry(&name, Kind::Group, network, Op::CreateRegistry { name: name.to_string(), servers })
            .await?;
        // One that had this name before may still be known.
        let _ = self.new_roster().await;
        Ok(Entry { name: name.to_string(), id, kind: Kind::Group })
    }

    /// Lets strangers register themselves, and returns the invite that any number of them can use. It replaces the last.
    pub async fn open_registry(&self, name: &str) -> Result<String> {
        let (registry, seed) = (self.find_registry(Some(name)).await?, vinelog_core::random());
        let key = Some(SigningKey::from_seed(&seed).public());
        let change = self.submit(Op::Open { registry, key }, "opened the registry").await?;
        self.invite_text(registry, change, seed).await
    }

    /// Withdraws that invite. Those who have registered stay.
    pub async fn close_registry(&self, name: &str) -> Result<()> {
        let registry = self.find_registry(Some(name)).await?;
        self.submit(Op::Open { registry, key: None }, "closed the registry").await.map(drop)
    }

    /// Deletes a registry that is empty.
    pub async fn delete_registry(&self, name: &str) -> Result<()> {
        self.find_registry(Some(name)).await?;
        self.delete_group(self.registry_group(Some(name))?.as_str()).await
    }

    /// The group in `gv` of each registry, by name.
    pub async fn registries(&self) -> Result<Vec<Entry>> {
        self.groups(Some(GV)).await
    }
}
