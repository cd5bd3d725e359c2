//! Where a user stands on each server, and the weights and caps that administrators set.

use borsh::BorshDeserialize;
use vinelog_core::PublicKey;
use vinelog_fair::{Allowance, Terms};
use vinelog_proto::v1;
use vinelog_registry::{Kind, Op, Ref, Roster};

use crate::link::Channel;
use crate::registry::other_answer;
use crate::route::Whom;
use crate::{Client, Error, Result};

/// What a user holds and may hold, by the servers' word.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Usage {
    /// The user's weight and cap.
    pub user: Allowance,
    /// Those of their registry.
    pub registry: Allowance,
    /// Each server that stores, by name, and where the user stands there unless it does not answer.
    pub servers: Vec<(String, Option<ServerUsage>)>,
}

/// Bytes on one server, overhead included. A share is what the user could hold if the others took no more than they have.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ServerUsage {
    /// What the logs that the user owns take.
    pub logs_bytes: u64,
    /// What the mail that they have sent takes, until it is received, and its receipts for a week.
    pub mail_bytes: u64,
    /// Their share for both together.
    pub logs_share_bytes: u64,
    /// What their values take.
    pub values_bytes: u64,
    /// Their share for that.
    pub values_share_bytes: u64,
}

/// What [`Client::set_share`] changes. `None` leaves a field as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NewShare {
    /// For how many it counts, from 1 to 1,000.
    pub weight: Option<u32>,
    /// The most that it may hold on any one server, or else no cap.
    pub cap: Option<Option<u64>>,
}

impl Client {
    /// What this user holds on each server, and their share.
    pub async fn usage(&self) -> Result<Usage> {
        let ask = |channel: Channel| async move { channel.network().get_usage(v1::HelloRequest {}).await };
        let (roster, (_, reply)) = (self.new_roster().await?, self.call(Whom::Entry, ask).await?);
        Usage::read(&reply, &roster)
    }

    /// The same for this user and then, up to 100 in all, for those who hold most in the registries that they administer.
    /// Each is under their name, or under their id if they were removed.
    pub async fn heaviest_users(&self) -> Result<Vec<(String, Usage)>> {
        let ask = |channel: Channel| async move { channel.network().list_usage(v1::HelloRequest {}).await };
        let (roster, (_, reply)) = (self.new_roster().await?, self.call(Whom::Entry, ask).await?);
        let mut users = Vec::new();
        for usage in &reply.clients {
            let client = vinelog_fair::Client::try_from_slice(&usage.client).map_err(|_| other_answer())?;
            let at = Ref::from(client);
            users.push((self.name_at(at).await?.unwrap_or_else(|| at.id.to_string()), Usage::read(usage, &roster)?));
        }
        Ok(users)
    }

    /// Sets a user's weight among those of their registry, or their cap. Its administrators may.
    pub async fn set_share(&self, user: &str, share: NewShare) -> Result<()> {
        self.submit_share(self.find(user, &[Kind::User]).await?.at, share).await
    }

    /// Sets a registry's weight among all, or the cap for its users together. The network's administrators may.
    pub async fn set_registry_share(&self, registry: &str, share: NewShare) -> Result<()> {
        let registry = self.find_registry(Some(registry)).await?;
        self.submit_share(registry.of(Kind::Group, self.network().await?), share).await
    }

    async fn submit_share(&self, holder: Ref, share @ NewShare { weight, cap }: NewShare) -> Result<()> {
        if share == NewShare::default() {
            return Err(Error::bad_input("give a weight or a cap"));
        }
        self.submit(Op::SetShare { holder, weight, cap }, "set the share").await.map(drop)
    }
}

impl Usage {
    fn read(reply: &v1::Usage, roster: &Roster) -> Result<Self> {
        let Terms { user, registry } = Terms::try_from_slice(&reply.terms).map_err(|_| other_answer())?;
        let on = |server: PublicKey| {
            reply.servers.iter().find(|usage| usage.server[..] == server.0).map(|usage| ServerUsage {
                logs_bytes: usage.logs_bytes,
                mail_bytes: usage.mail_bytes,
                logs_share_bytes: usage
                    .logs_bytes
                    .saturating_add(usage.mail_bytes)
                    .saturating_add(usage.logs_room_bytes),
                values_bytes: usage.values_bytes,
                values_share_bytes: usage.values_share_bytes,
            })
        };
        let storing = roster.servers.iter().filter(|server| server.stores);
        Ok(Self { user, registry, servers: storing.map(|server| (server.name.clone(), on(server.key))).collect() })
    }
}
