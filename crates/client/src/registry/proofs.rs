//! Following changes back to the one that founded the network. Each is checked once, and remembered.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use borsh::BorshDeserialize;
use parking_lot::Mutex;
use vinelog_core::encode;
use vinelog_proto::v1;
use vinelog_registry::{Id, Proved, Record};

use super::forged;
use crate::link::{ANSWER_TIMEOUT, Channel};
use crate::{Client, Error, Result, blocking};

const MAX_REMEMBERED_BYTES: usize = 64 << 20;
/// A server that keeps citing more is not followed beyond this.
const MAX_FETCHED_BYTES: usize = 256 << 20;
const CHANGES_PER_REQUEST: usize = 2048;
/// Fewer changes than this are checked at once, which is quicker than handing them to another thread.
const FEW_CHANGES: usize = 8;

type ProvedById = HashMap<Id, Arc<Proved>>;

/// The changes that a client has checked.
#[derive(Default)]
pub(crate) struct Proofs(Mutex<(ProvedById, usize)>);

impl Client {
    /// Checks changes, given the registry and id of each. The result has these and maybe others.
    pub(crate) async fn prove(&self, channel: &Channel, mut wanted: Vec<(Id, Id)>) -> Result<ProvedById> {
        let (mut proved, mut fetched, mut fetched_bytes) = (ProvedById::new(), HashMap::<Id, Record>::new(), 0);
        let (goals, mut missing, mut met) = (wanted.iter().map(|(_, id)| *id).collect(), Vec::new(), HashSet::new());
        let mut unsought = HashMap::<Id, Record>::new();
        loop {
            while let Some((registry, id)) = wanted.pop() {
                if let Some(record) =
                    unsought.remove(&id).filter(|_| !proved.contains_key(&id) && !fetched.contains_key(&id))
                {
                    if let Some(known) = self.0.proofs.get(&id) {
                        proved.insert(id, known);
                    } else {
                        wanted.extend(&record.cites);
                        fetched.insert(id, record);
                    }
                    met.insert(id);
                } else if met.insert(id) {
                    match self.0.proofs.get(&id) {
                        Some(known) => drop(proved.insert(id, known)),
                        None => missing.push((registry, id)),
                    }
                }
            }
            missing.retain(|(_, id)| !fetched.contains_key(id) && !proved.contains_key(id));
            let asked = &missing[..missing.len().min(CHANGES_PER_REQUEST)];
            let Some((_, first)) = asked.first() else { break };
            // What they cite is most likely known already, unless nothing is or it was not the last time.
            let with_cited = fetched_bytes > 0 || self.0.proofs.0.lock().0.is_empty();
            let request = v1::ProveRequest { changes: encode(&asked).into(), with_cited };
            let reply =
                self.0.link.wait(channel, ANSWER_TIMEOUT, channel.registry().prove(request)).await?.into_inner();
            let (records, bytes) = (parse_records(&reply)?, reply.records.len());
            unsought.extend(records.into_iter().map(|record| (record.signed.id(), record)));
            fetched_bytes += bytes;
            if fetched_bytes > MAX_FETCHED_BYTES {
                return Err(Error::Failed("the proof of the server's answer is longer than 256 MiB".to_owned()));
            }
            if !unsought.contains_key(first) && reply.is_stale {
                return Err(Error::TryLater(
                    "no majority of a registry's servers answers, and a copy lacks a change".to_owned(),
                ));
            }
            if !unsought.contains_key(first) {
                return Err(forged("the server cannot show a signed change for all that it says"));
            }
            wanted.extend(asked.iter().filter(|(_, id)| unsought.contains_key(id)));
        }
        let (client, network, is_few) = (self.clone(), channel.network, fetched.len() < FEW_CHANGES);
        let check = move || client.check_in_order(network, goals, fetched, proved);
        if is_few { check() } else { blocking(check).await }
    }

    /// Checks each change after those that it cites.
    fn check_in_order(
        &self,
        network: Id,
        mut stack: Vec<Id>,
        fetched: HashMap<Id, Record>,
        mut proved: ProvedById,
    ) -> Result<ProvedById> {
        let mut opened = HashSet::new();
        while let Some(id) = stack.pop() {
            let Some(record) = fetched.get(&id).filter(|_| !proved.contains_key(&id)) else { continue };
            if opened.insert(id) {
                stack.push(id);
                stack.extend(record.cites.iter().map(|(_, cited)| cited));
                continue;
            }
            // In a circle of citations, one comes up before what it cites is proved, and then has no right to show.
            let cited = record.cites.iter().filter_map(|(_, cited)| proved.get(cited).map(Arc::as_ref));
            let change = vinelog_registry::prove(network, &record.signed, cited);
            let change = change
                .map_err(|refusal| forged(format!("the server gave a change that is not rightly signed: {refusal}")))?;
            if let Some((user, first)) = change.first_device()
                && !self.home().keep_first_device(user, first)?
            {
                return Err(forged(format!("the server gave user {user} a device that none of their devices invited")));
            }
            proved.insert(id, self.0.proofs.put(id, change));
        }
        Ok(proved)
    }
}

pub(super) fn parse_records(reply: &v1::ProveReply) -> Result<Vec<Record>> {
    Vec::try_from_slice(&reply.records).map_err(|_| forged("its proof is malformed"))
}

impl Proofs {
    fn get(&self, id: &Id) -> Option<Arc<Proved>> {
        self.0.lock().0.get(id).cloned()
    }

    fn put(&self, id: Id, change: Proved) -> Arc<Proved> {
        let (size_bytes, change) = (change.size_bytes(), Arc::new(change));
        let (known, known_bytes) = &mut *self.0.lock();
        if *known_bytes > MAX_REMEMBERED_BYTES {
            (*known, *known_bytes) = Default::default();
        }
        *known_bytes += size_bytes;
        known.insert(id, change.clone());
        change
    }
}
