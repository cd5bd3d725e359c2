//! Making a change: finding its registry's leader, admitting it there, and having it agreed on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::password::Verifier;
use vinelog_core::{LogId, PublicKey};
use vinelog_registry::{
    Change, Command, Founding, Health, Id, Op, Outlook, Placement, Ref, Refusal, Role, SignedChange,
};

use crate::replica::{Replica, takes_no_changes};
use crate::types::blocking;
use crate::wire::{Outcome, Request};
use crate::{Reading, Registrar, steer, wall_ms};

/// How long a change waits for its registry to elect a leader.
const LEADER_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const FORWARD_TIMEOUT: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_millis(1500);

/// Why a change was not made, or may not have been.
#[derive(Debug, thiserror::Error, BorshSerialize, BorshDeserialize)]
pub enum SubmitError {
    /// It was not made.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It may still take effect. Submitting it again is harmless, and tells.
    #[error("the registry failed while it made the change: {0}")]
    InDoubt(String),
}

impl Registrar {
    /// Makes a change, durably, through whichever server leads its registry. Returns a position that includes it.
    pub async fn submit(
        self: &Arc<Self>,
        signed: SignedChange,
        password: Option<Verifier>,
    ) -> Result<u64, SubmitError> {
        let change = signed.decode().map_err(|invalid| Refusal::Invalid(invalid.to_string()))?;
        let (registry, is_own) = (change.registry(), change.device == self.key());
        let (started, mut doubt) = (Instant::now(), None);
        loop {
            let mut outcome = self.make_if_leading(registry, signed.clone(), password, is_own).await;
            let leaders = if outcome.is_none() { self.leaders(registry).await } else { Ok(Vec::new()) };
            for server in leaders.or_else(|refusal| if doubt.is_some() { Ok(Vec::new()) } else { Err(refusal) })? {
                let request = Request::Submit(signed.clone(), password);
                let forwarded = self.call::<Outcome>(server, registry, &request, FORWARD_TIMEOUT).await;
                outcome = match forwarded {
                    Ok(outcome) => outcome,
                    Err(Refusal::Unknown(cause)) => Some(Err(SubmitError::InDoubt(cause))),
                    // The leader takes a user's change only from the registry's own servers.
                    Err(_) if doubt.is_none() => return Err(takes_no_changes("it is not on this server").into()),
                    Err(_) => None,
                };
                if outcome.is_some() {
                    break;
                }
            }
            let is_solitary = self.roster().servers.len() <= 1;
            match outcome {
                Some(Err(SubmitError::InDoubt(cause))) if !is_solitary => doubt = Some(cause),
                Some(Err(SubmitError::Refused(Refusal::Unknown(_)))) if doubt.is_some() => {}
                Some(outcome) => return outcome,
                None => {}
            }
            if started.elapsed() > LEADER_TIMEOUT {
                let minority = takes_no_changes(self.why_leaderless(registry).await);
                return Err(doubt.map_or(minority.into(), SubmitError::InDoubt));
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Makes a change as this server.
    pub async fn submit_own(self: &Arc<Self>, op: Op) -> Result<(), SubmitError> {
        let me = self.roster().server(&self.key()).map(|me| me.at).ok_or_else(Refusal::stranger)?;
        self.submit(SignedChange::new(self.place.network, Some(me), &self.place.key, op), None).await.map(drop)
    }

    /// It goes on to the end even if the caller stops waiting.
    pub(crate) async fn make_if_leading(
        self: &Arc<Self>,
        registry: Id,
        signed: SignedChange,
        password: Option<Verifier>,
        is_own: bool,
    ) -> Outcome {
        let replica = self.replica(&registry).ok().flatten()?;
        match replica.running().await {
            Ok(raft) if replica.is_alone() || (raft.is_leader() && replica.confirm().await) => {}
            Err(cause) if replica.is_alone() => return Some(Err(takes_no_changes(cause).into())),
            _ => return None,
        }
        let Ok(place) = self.under_way.clone().try_acquire_owned() else {
            return Some(Err(Refusal::Unknown("it is busy with other changes".to_owned()).into()));
        };
        let registrar = self.clone();
        let made = tokio::spawn(async move {
            let _place = place;
            registrar.make(&replica, signed, password, is_own).await?;
            let position = blocking(move || Ok(replica.machine.read(|view| view.position(registry)))).await;
            Ok(position.ok().and_then(Result::ok).unwrap_or(0))
        });
        Some(made.await.unwrap_or_else(|error| Err(SubmitError::InDoubt(error.to_string()))))
    }

    /// The other servers that may lead a registry now.
    async fn leaders(self: &Arc<Self>, registry: Id) -> Result<Vec<PublicKey>, Refusal> {
        if let Some(replica) = self.replica(&registry).ok().flatten().filter(|_| self.has_filled(&registry)) {
            let raft = if replica.confirm().await { replica.running().await.ok() } else { None };
            let leader = raft.and_then(|raft| replica.leader(&raft)).filter(|(node, _)| *node != replica.node);
            return Ok(leader.map(|(_, server)| server).into_iter().collect());
        }
        let exists = self.read(move |view| view.entry(&view.group_of(registry))).await.value?.is_some();
        let (roster, me) = (self.roster(), self.key());
        let others: Vec<PublicKey> = roster.holders(&registry).iter().copied().filter(|server| *server != me).collect();
        if others.is_empty() {
            self.replica(&registry)?;
        }
        if !exists {
            return Err(Refusal::NotFound(format!("there is no registry {registry}")));
        }
        Ok(others.into_iter().filter(|server| self.place.peers.health(server) == Health::Up).collect())
    }

    async fn make(
        self: Arc<Self>,
        replica: &Replica,
        signed: SignedChange,
        password: Option<Verifier>,
        is_own: bool,
    ) -> Result<(), SubmitError> {
        let (id, change) = (signed.id(), signed.decode().map_err(|invalid| Refusal::Invalid(invalid.to_string()))?);
        if change.registry() != replica.machine.registry {
            return Err(Refusal::Invalid("the change is for another registry".to_owned()).into());
        }
        let is_alone = change.op.removes()
            || matches!(change.op, Op::CreateRegistry { .. } | Op::Join { .. })
            || matches!(change.op, Op::Add { group, .. } if group.registry == self.place.network);
        let admit = async || {
            let (signed, _turn) = (signed.clone(), self.admitting.acquire().await);
            let (wall_ms, believed_ms) = (wall_ms(), self.believed_ms.get().map_or_else(wall_ms, |now_ms| now_ms()));
            // While a jump is doubted, a change is dated by the later time, unless its invite has expired by that alone.
            let reading = self.read_each(move |view| {
                let admit_at = |time_ms| vinelog_registry::admit(view, signed.clone(), password, time_ms);
                match admit_at(wall_ms.max(believed_ms)) {
                    Err(_) if believed_ms < wall_ms => admit_at(believed_ms),
                    admitted => admitted,
                }
            });
            let (value, stale) = reading.await;
            let admitted = Reading { value, stale: stale.values().copied().max() }.within(self.place.stale_limit)?;
            // A right from an old copy is honoured for a while, and what a change does is for good. Keys and repair go on.
            let is_upkeep = matches!(change.op, Op::Keys { .. } | Op::Place { .. });
            if !is_upkeep
                && stale.keys().any(|registry| admitted.as_ref().is_some_and(|command| command.rests_on(registry)))
            {
                return Err(takes_no_changes(
                    "the right to make this one is in a registry whose majority does not answer",
                ));
            }
            Ok(admitted)
        };
        if is_alone || matches!(change.op, Op::Enlist { .. }) {
            // Only a change that is likely to be made may hold up all others.
            let Some(_) = admit().await? else { return Ok(()) };
            self.check_departures(replica, &change, is_own).await?;
        }
        let _order =
            if is_alone { (None, Some(self.order.write().await)) } else { (Some(self.order.read().await), None) };
        let Some(command) = admit().await? else { return Ok(()) };
        replica.write(self.prepare(id, &change, command).await?).await
    }

    /// Does what must come before the change is agreed on.
    async fn prepare(self: &Arc<Self>, id: Id, change: &Change, command: Command) -> Result<Command, Refusal> {
        let roster = self.roster();
        match &change.op {
            Op::CreateLog { descriptor, replicas, .. } => {
                let (log, health) = (LogId::of(&descriptor.metadata).into(), |key: &PublicKey| self.health(key));
                Ok(command.placed(Placement::first(
                    &log,
                    *replicas,
                    &Outlook { roster: &roster, health: &health, leader: self.key() },
                )?))
            }
            // The file comes first, so a registry without one is known to be damaged and not just new.
            Op::CreateRegistry { servers, .. } => {
                let first = roster.servers.iter().find(|server| Some(&server.at) == servers.first());
                match first.ok_or_else(|| takes_no_changes("its first server is unknown"))?.key {
                    key if key == self.key() => self.found_registry(id).await?,
                    key => self.call(key, id, &Request::Found, FORWARD_TIMEOUT).await?,
                }
                Ok(command)
            }
            Op::Add { group, role: Role::Member, members }
                if group.registry == self.place.network && roster.holders(&group.id).is_empty() =>
            {
                let only = roster.servers.iter().find(|server| members[..] == [server.at]);
                let several =
                    || Refusal::Invalid("the registry has no server, so add one first, which has a copy".to_owned());
                match only.ok_or_else(several)?.key {
                    key if key == self.key() => self.revive(group.id).await?,
                    key => self.call(key, group.id, &Request::Revive, FORWARD_TIMEOUT).await?,
                }
                Ok(command)
            }
            _ => Ok(command),
        }
    }

    /// A server that still answers is put out only once it is drained. `gv` is the replica of that registry.
    async fn check_departures(&self, gv: &Replica, change: &Change, is_own: bool) -> Result<(), Refusal> {
        let (network, roster) = (self.place.network, self.roster());
        let departing: &[Ref] = match &change.op {
            Op::Dismiss(_) if !is_own && change.user.is_some_and(|author| author.registry == network) => {
                return Err(Refusal::NotAllowed(
                    "a server dismisses others only where it leads, to recover".to_owned(),
                ));
            }
            Op::Dismiss(servers) if !is_own => servers,
            Op::Enlist { replaces: Some(old), .. } => std::slice::from_ref(old),
            _ => return Ok(()),
        };
        for server in roster.servers.iter().filter(|server| departing.contains(&server.at)) {
            if server.key != self.key()
                && self.call::<()>(server.key, network, &Request::Ping, PING_TIMEOUT).await.is_err()
            {
                continue;
            }
            if matches!(change.op, Op::Enlist { .. }) {
                return Err(Refusal::Taken(server.name.clone()));
            }
            let holds = |id: &Id| *id != network && roster.holders(id).contains(&server.key);
            let raft = gv.running().await.map_err(takes_no_changes)?;
            let votes = steer::servers(&raft)
                .any(|(node, key)| key == server.key && raft.voter_ids().any(|voter| voter == node));
            if !server.is_leaving || votes || roster.registries.iter().any(|registry| holds(&registry.id)) {
                return Err(Refusal::Overtaken(format!("{} is running, and has yet to be drained", server.name)));
            }
        }
        Ok(())
    }

    /// Makes the registries `gv` and `main` of the network that `founding` founds.
    pub async fn found(place: crate::Place, founding: SignedChange) -> std::io::Result<()> {
        let (registries, registrar) = ([place.network, Founding::of(place.network).main], Arc::new(Self::empty(place)));
        let write = async {
            for registry in registries {
                registrar.found_registry(registry).await?;
                registrar.enrol(registry).await?.write(Command::founding(founding.clone(), wall_ms())).await?;
            }
            Ok::<(), SubmitError>(())
        };
        let written = write.await;
        registrar.stop().await;
        written.map_err(std::io::Error::other)
    }
}
