//! Where a log is, what a majority of its replicas is, and the steps by which it moves.
//!
//! A newcomer first keeps a copy that does not count. Once that is filled, a joint generation needs a majority of both
//! the old and the new voters. Once the log has been settled in that, the new voters go on alone.

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{PublicKey, sha256};

use crate::limits::USUAL_VOTERS;
use crate::{Id, Refusal, Result, Roster, require};

/// The replicas of one log.
#[derive(Debug, Clone, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Placement {
    /// Counts the changes to all this, from 0.
    pub generation: u64,
    /// How many voters there should be, where there are servers enough.
    pub wanted: u8,
    /// The servers that count.
    pub voters: Vec<PublicKey>,
    /// In a joint generation, those that will count after it.
    pub next: Vec<PublicKey>,
    /// The servers that keep a copy that does not count.
    pub copies: Vec<PublicKey>,
    /// The replicas' tails conflict, and none may grow until the registry has chosen.
    pub is_frozen: bool,
    /// The tails that lost.
    pub rewinds: Vec<Rewind>,
}

/// What a replica must do before it takes part in a generation.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Rewind {
    /// The replica.
    pub server: PublicKey,
    /// The first generation without its tail.
    pub generation: u64,
    /// How many records it keeps.
    pub keep: u64,
}

/// How a server seems to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It answers.
    Up,
    /// It does not, and may be back soon.
    Down,
    /// It has not for so long that its copies are to be made again.
    Gone,
}

/// The network, as the leader of a log's registry sees it.
pub struct Outlook<'a> {
    /// The servers.
    pub roster: &'a Roster,
    /// How each seems.
    pub health: &'a dyn Fn(&PublicKey) -> Health,
    /// The leader. Of two servers it is the one that counts, so that the other can be lost.
    pub leader: PublicKey,
}

/// What a log's registry does next.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// It commits this.
    Now(Placement),
    /// It commits this once each of these servers has settled the log in the present generation, and has it whole.
    Once(Vec<PublicKey>, Placement),
    /// It chooses among the tails of the frozen log.
    Judge,
    /// It goes on from the longest copy that is left, since a majority of the copies are lost.
    Salvage,
}

impl Placement {
    /// Where a new log starts out. Unless its owner gave a count, it takes what the network has.
    pub fn first(log: &Id, count: Option<u8>, outlook: &Outlook<'_>) -> Result<Self> {
        let mut first = Self { wanted: count.unwrap_or(USUAL_VOTERS as u8), ..Self::default() };
        let mut candidates = first.candidates(log, outlook);
        let is_pair = candidates.len() == 2;
        candidates.sort_by_key(|(key, health)| (*health, is_pair && *key != outlook.leader));
        let size = odd_within(candidates.len().min(first.wanted.into()));
        Self::check_count(count.unwrap_or(1), outlook.roster)?;
        first.voters = candidates[..size].iter().map(|(key, _)| *key).collect();
        first.copies = first.spare(&first.voters, &candidates);
        Ok(first)
    }

    /// Fails unless the network has servers for so many replicas.
    pub fn check_count(count: u8, roster: &Roster) -> Result<()> {
        let able = roster.servers.iter().filter(|server| server.takes_data()).count();
        let message = format!(
            "{count} replicas need as many servers that store, and the network has {able}\n\
             hint: add servers, or leave out --replicas; the log then gains replicas as servers join"
        );
        require(usize::from(count) <= able, Refusal::Unknown, message)
    }

    /// Whether the servers for which `holds` is true are a majority; in a joint generation, of both sets.
    pub fn is_majority(&self, holds: impl Fn(&PublicKey) -> bool) -> bool {
        is_most(&self.voters, &holds) && (self.next.is_empty() || is_most(&self.next, &holds))
    }

    /// The servers that count towards a majority, each once.
    pub fn counting(&self) -> impl Iterator<Item = &PublicKey> {
        self.voters.iter().chain(self.next.iter().filter(|key| !self.voters.contains(key)))
    }

    /// Those, and then the ones with a copy.
    pub fn members(&self) -> impl Iterator<Item = &PublicKey> {
        self.counting().chain(&self.copies)
    }

    /// Whether a server has any part in the log.
    pub fn has(&self, server: &PublicKey) -> bool {
        self.members().any(|member| member == server)
    }

    /// Whether a server counts towards a majority.
    pub fn counts(&self, server: &PublicKey) -> bool {
        self.counting().any(|member| member == server)
    }

    /// The next generation, with whatever `change` makes of it.
    #[must_use]
    pub fn then(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut new = Self { generation: self.generation + 1, ..self.clone() };
        change(&mut new);
        new.rewinds = new.rewinds.iter().filter(|rewind| new.has(&rewind.server)).copied().collect();
        new
    }

    /// What frees a log that can have no majority, given which servers still have all that they acknowledged, and which
    /// can be used now.
    pub fn rescue(
        &self,
        is_intact: impl Fn(&PublicKey) -> bool,
        is_usable: impl Fn(&PublicKey) -> bool,
    ) -> Option<Step> {
        if !is_most(&self.voters, is_intact) {
            return Some(Step::Salvage);
        }
        let newcomers = self.next.iter().filter(|key| !self.voters.contains(key)).copied().collect();
        let is_stuck = !self.next.is_empty() && !is_most(&self.next, is_usable);
        is_stuck.then(|| Step::Now(self.then(|new| (new.next, new.copies) = (Vec::new(), newcomers))))
    }

    /// What takes the log towards where it should be, unless it is there.
    pub fn next_step(&self, log: &Id, outlook: &Outlook<'_>) -> Option<Step> {
        let Outlook { roster, health, leader } = outlook;
        let is_up = |key: &PublicKey| roster.server(key).is_some() && health(key) == Health::Up;
        if let Some(rescue) = self.rescue(|key| roster.server(key).is_some(), is_up) {
            return Some(rescue);
        }
        if self.is_frozen {
            return Some(Step::Judge);
        }
        let candidates = self.candidates(log, outlook);
        if !self.next.is_empty() {
            let (voters, copies) = (self.next.clone(), self.spare(&self.next, &candidates));
            let settler = voters.iter().copied().filter(is_up).take(1).collect();
            return Some(Step::Once(
                settler,
                self.then(|new| (new.voters, new.next, new.copies) = (voters, Vec::new(), copies)),
            ));
        }
        let target = match candidates[..] {
            [(a, _), (b, _)] if self.wanted > 1 && [a, b].contains(leader) => vec![*leader],
            _ => choose_voters(&self.voters, &candidates, self.wanted.into()),
        };
        let newcomers: Vec<PublicKey> = target.iter().filter(|key| !self.voters.contains(key)).copied().collect();
        if newcomers.is_empty() && target.len() == self.voters.len() {
            let copies = self.spare(&self.voters, &candidates);
            return (copies != self.copies).then(|| Step::Now(self.then(|new| new.copies = copies)));
        }
        if !newcomers.iter().all(|key| self.copies.contains(key)) {
            return Some(Step::Now(self.then(|new| new.copies = newcomers)));
        }
        let can_move = is_most(&self.voters, is_up) && is_most(&target, is_up);
        let settlers = target.iter().copied().filter(|key| newcomers.contains(key) || is_up(key)).collect();
        can_move.then(|| Step::Once(settlers, self.then(|new| (new.next, new.copies) = (target, Vec::new()))))
    }

    /// The servers that could hold the log: its members, and then the others in an order of the log's own.
    fn candidates(&self, log: &Id, outlook: &Outlook<'_>) -> Vec<(PublicKey, Health)> {
        let able = outlook.roster.servers.iter().filter(|server| server.takes_data());
        let mut candidates: Vec<_> = able.map(|server| (server.key, (outlook.health)(&server.key))).collect();
        candidates.sort_by_cached_key(|(key, _)| (!self.has(key)).then(|| sha256(&[log.0, key.0].concat())));
        candidates
    }

    /// A second server keeps a copy that does not count, so that two are never less available than one.
    fn spare(&self, voters: &[PublicKey], candidates: &[(PublicKey, Health)]) -> Vec<PublicKey> {
        let others = candidates.iter().filter(|(key, _)| !voters.contains(key) && voters.len() == 1 && self.wanted > 1);
        others.min_by_key(|(_, health)| *health == Health::Gone).map(|(key, _)| *key).into_iter().collect()
    }
}

/// Who should vote, of a log's replicas or a registry's: an odd number, up to `wanted`, of the `candidates`, which are in
/// the order of preference. Nobody is put out for a server that is not up, and nobody for being down a short while.
pub fn choose_voters<T: Copy + PartialEq>(current: &[T], candidates: &[(T, Health)], wanted: usize) -> Vec<T> {
    let rank = |(candidate, health): &(T, Health)| match (current.contains(candidate), health) {
        (true, Health::Up) => Some(0),
        (true, Health::Down) => Some(1),
        (false, Health::Up) => Some(2),
        (true, Health::Gone) => Some(3),
        (false, _) => None,
    };
    let mut ranked: Vec<(u8, T)> = candidates.iter().filter_map(|found| Some((rank(found)?, found.0))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let awaited = candidates.iter().filter(|found| rank(found).is_none() && found.1 == Health::Down).count();
    let (size, size_soon) = (odd_within(ranked.len().min(wanted)), odd_within((ranked.len() + awaited).min(wanted)));
    if size == 0 || size < size_soon.min(current.len()) {
        return current.to_vec();
    }
    ranked[..size].iter().map(|(_, candidate)| *candidate).collect()
}

pub(crate) fn is_most(servers: &[PublicKey], holds: impl Fn(&PublicKey) -> bool) -> bool {
    2 * servers.iter().filter(|server| holds(server)).count() > servers.len()
}

fn odd_within(count: usize) -> usize {
    count - usize::from(count > 0 && count.is_multiple_of(2))
}
