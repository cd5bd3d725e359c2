//! Where addressees lead, and what an attempt to get there has come to. No I/O.

use std::collections::{BTreeSet, HashMap};

use vinelog_mail::{Plan, Verdict};
use vinelog_registry::mail::{Addressee, Expansion, Home, MessageId, Order, Postal, Sorter, too_many};
use vinelog_registry::{Ref, Refusal};

const MAX_CAUSES: usize = 100;

#[derive(Default)]
pub(super) struct Routes {
    leads: HashMap<Addressee, Result<Expansion, Refusal>>,
    homes: HashMap<Ref, Home>,
}

/// The users who do not have a message safely, and why, unless only because its second copy is missing.
#[derive(Default)]
pub(super) struct Missed(HashMap<Ref, Option<&'static str>>);

/// How far an addressee has come.
pub(super) enum Progress {
    Through,
    /// For this cause.
    Waits(String),
    /// For these.
    Failed(Vec<String>),
}

impl Routes {
    /// Follows one message's addressees while they lead to no more than `limit` entries together. Returns how many of them
    /// do, and how many entries were met.
    pub(super) fn follow(&mut self, postal: &Postal<'_>, addressees: &[Addressee], limit: usize) -> (usize, usize) {
        let mut met = 0;
        for (count, addressee) in addressees.iter().enumerate() {
            let lead = self.leads.entry(addressee.clone()).or_insert_with(|| {
                let mut lead = postal.expand(addressee, limit)?;
                let mut locate = |user: &Ref| postal.home(user).map(|home| self.homes.insert(*user, home));
                lead.users.retain(|user| locate(user).map_err(|cause| lead.doubt = Some(cause.to_string())).is_ok());
                Ok(lead)
            });
            met += match lead {
                Ok(lead) => lead.entries,
                Err(refusal) if *refusal == too_many() => limit + 1,
                Err(_) => 1,
            };
            if met > limit {
                return (count, met);
            }
        }
        (addressees.len(), met)
    }

    /// Of those that could be followed.
    pub(super) fn leads<'a>(&'a self, addressees: &'a [Addressee]) -> impl Iterator<Item = &'a Expansion> {
        addressees.iter().filter_map(|to| self.leads.get(to)?.as_ref().ok())
    }

    pub(super) fn users(&self, addressees: &[Addressee]) -> Vec<Ref> {
        Vec::from_iter(self.leads(addressees).flat_map(|lead| &lead.users).copied().collect::<BTreeSet<_>>())
    }

    pub(super) fn plan(&self, sorter: &Sorter, user: &Ref) -> (Addressee, Plan) {
        (Addressee::Inbox(*user), Plan::arriving(sorter.order(&user.id.0, &self.homes[user].chosen)))
    }

    /// Of an addressee that was followed. Whoever has the message on one server is never given up.
    pub(super) fn progress(&self, to: &Addressee, missed: &Missed, gives_up: bool) -> Progress {
        let lead = match (&self.leads[to], to) {
            (Ok(lead), _) => lead,
            (Err(Refusal::Unknown(cause)), to) => {
                let cause = if let Addressee::Name(name) = to { format!("{name}: {cause}") } else { cause.clone() };
                return if gives_up { Progress::Failed(vec![cause]) } else { Progress::Waits(cause) };
            }
            (Err(refusal), _) => return Progress::Failed(vec![refusal.to_string()]),
        };
        if lead.users.is_empty() && lead.doubt.is_none() {
            return Progress::Failed(vec![format!("{} has nobody who gets mail", lead.name)]);
        }
        let hindered = || lead.users.iter().filter_map(|user| Some((user, *missed.0.get(user)?)));
        let named = hindered().filter_map(|(user, cause)| Some(format!("{}: {}", self.homes[user].name, cause?)));
        let causes: Vec<String> = lead
            .doubt
            .iter()
            .map(|doubt| format!("some of {}: {doubt}", lead.name))
            .chain(named)
            .take(MAX_CAUSES)
            .collect();
        match (&causes[..], hindered().any(|(_, cause)| cause.is_none())) {
            ([], false) => Progress::Through,
            ([], true) => Progress::Waits("a second server has yet to take it".to_owned()),
            (_, false) if gives_up => Progress::Failed(causes),
            ([cause], _) => Progress::Waits(cause.clone()),
            ([first, ..], _) => Progress::Waits(format!("{first}, and others wait too")),
        }
    }
}

impl Missed {
    pub(super) fn note(&mut self, plans: &[(Addressee, Plan)]) {
        let hindrance = |plan: &Plan| match plan.refusal() {
            _ if plan.is_held() => None,
            Some((_, Verdict::InboxFull)) => Some("the inbox is full"),
            Some(_) => Some("the sender is over their share of the inbox servers' disks"),
            None => Some("the inbox servers are down, or take no mail"),
        };
        let unsafe_plans = plans.iter().filter(|(_, plan)| !plan.is_safe());
        self.0.extend(unsafe_plans.filter_map(|(to, plan)| Some((to.inbox()?, hindrance(plan)))));
    }
}

/// The users for whom something now waits.
pub(super) fn arrivals(plans: &[(Addressee, Plan)]) -> impl Iterator<Item = Ref> {
    plans.iter().filter(|(_, plan)| plan.is_held() && !plan.is_done()).filter_map(|(to, _)| to.inbox())
}

/// Any server may hold a part of the queue.
pub(super) fn queue_order(sorter: &Sorter, id: MessageId) -> Order {
    let order = sorter.order(&id.0, &[]);
    Order { inboxes: order.servers.len(), ..order }
}
