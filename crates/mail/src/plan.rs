//! Which servers should hold a row, and which of them are still to be sent it. No I/O.

use vinelog_core::PublicKey;
use vinelog_registry::Health;
use vinelog_registry::mail::Order;

use crate::Verdict;

/// How many servers hold each row.
const COPIES: usize = 2;

/// How each server seems.
pub type Sky<'a> = &'a (dyn Fn(&PublicKey) -> Health + Sync);

/// One row on its way to the first two servers of an order that are up.
#[derive(Debug)]
pub struct Plan {
    order: Order,
    /// Whether it may go nowhere while all inbox servers are down, and is refused where there is no room for it.
    is_new: bool,
    is_done: bool,
    has_met_receipt: bool,
    /// The servers that have it as it now is.
    holders: Vec<PublicKey>,
    /// Those that have no room for it.
    refusals: Vec<(PublicKey, Verdict)>,
}

impl Plan {
    /// For a row that no server is known to have.
    pub fn arriving(order: Order) -> Self {
        Self { is_new: true, ..Self::moving(order, false, None) }
    }

    /// For one that was accepted before, or a receipt.
    pub fn moving(order: Order, is_done: bool, holder: Option<PublicKey>) -> Self {
        Self {
            order,
            is_new: false,
            is_done,
            has_met_receipt: false,
            holders: holder.into_iter().collect(),
            refusals: Vec::new(),
        }
    }

    /// The servers to send it to next.
    pub fn wanted(&self, sky: Sky<'_>) -> Vec<PublicKey> {
        let is_up = |server: &PublicKey| sky(server) == Health::Up;
        let has_refused =
            |server: &PublicKey| self.may_be_refused() && self.refusals.iter().any(|(by, _)| by == server);
        // A stand-in gets it only once an inbox server has it, or it could be found there and returned as well.
        let servers = if self.may_be_refused() { self.order.inbox_servers() } else { &self.order.servers };
        let keepers = servers.iter().copied().filter(is_up).take(COPIES);
        keepers.filter(|server| !self.holders.contains(server) && !has_refused(server)).collect()
    }

    /// Once one server has a row, the others must take it.
    pub fn may_be_refused(&self) -> bool {
        self.is_new && self.holders.is_empty()
    }

    /// Notes what a server said of it.
    pub fn hear(&mut self, server: PublicKey, verdict: Verdict) {
        match verdict {
            Verdict::Done if !self.is_done => {
                (self.is_done, self.has_met_receipt, self.holders) = (true, true, vec![server])
            }
            Verdict::Waits if self.is_done => {}
            Verdict::Done | Verdict::Waits => self.holders.push(server),
            Verdict::InboxFull | Verdict::OverShare => self.refusals.push((server, verdict)),
            Verdict::Lacks => {}
        }
    }

    /// Whether it is a receipt by now.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether it has become one on its way.
    pub fn has_met_receipt(&self) -> bool {
        self.has_met_receipt
    }

    /// Whether any server has it.
    pub fn is_held(&self) -> bool {
        !self.holders.is_empty()
    }

    /// Whether enough servers have it: two, or one in a network of fewer than three.
    pub fn is_safe(&self) -> bool {
        self.holders.len() >= Self::needed(&self.order)
    }

    /// How many that is.
    pub fn needed(order: &Order) -> usize {
        if order.servers.len() > COPIES { COPIES } else { 1 }
    }

    /// The servers where it belongs for now. One that is down is waited for until it is gone.
    pub fn homes(&self, sky: Sky<'_>) -> Vec<PublicKey> {
        self.order.servers.iter().copied().filter(|server| sky(server) != Health::Gone).take(COPIES).collect()
    }

    /// Whether it is safe, and all of those have it.
    pub fn is_settled(&self, sky: Sky<'_>) -> bool {
        let homes = self.homes(sky);
        self.is_safe() && !homes.is_empty() && homes.iter().all(|server| self.holders.contains(server))
    }

    /// Whether no server that has it comes before this one, which then is the one to act on it.
    pub fn is_led_by(&self, server: &PublicKey) -> bool {
        self.order.servers.iter().find(|first| self.holders.contains(first)).is_none_or(|first| first == server)
    }

    /// The servers that have it.
    pub fn holders(&self) -> &[PublicKey] {
        &self.holders
    }

    /// A server that had no room for it, and why.
    pub fn refusal(&self) -> Option<(PublicKey, Verdict)> {
        self.refusals.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a server, of which the first two have the inbox: up, down, gone, full, or one that has the receipt.
    fn holders(servers: &str) -> (Vec<u8>, bool, bool) {
        let kind = |server: &PublicKey| servers.as_bytes()[usize::from(server.0[0])];
        let sky = |server: &PublicKey| match kind(server) {
            b'd' => Health::Down,
            b'g' => Health::Gone,
            _ => Health::Up,
        };
        let keys = (0..servers.len() as u8).map(|at| PublicKey([at; 32])).collect();
        let mut plan = Plan::arriving(Order { servers: keys, inboxes: servers.len().min(2) });
        while let wanted @ [_, ..] = &plan.wanted(&sky)[..] {
            let (was_done, may_be_refused) = (plan.is_done(), plan.may_be_refused());
            for server in wanted {
                plan.hear(
                    *server,
                    match kind(server) {
                        kind if kind == b'r' || was_done => Verdict::Done,
                        b'f' if may_be_refused => Verdict::InboxFull,
                        _ => Verdict::Waits,
                    },
                );
            }
        }
        (plan.holders.iter().map(|server| server.0[0]).collect(), plan.is_safe(), plan.is_settled(&sky))
    }

    #[test]
    fn a_row_goes_to_an_inbox_server_and_one_more_or_nowhere() {
        for (servers, expected, is_safe, is_settled) in [
            ("u", &[0][..], true, true),
            ("du", &[1], true, false),
            ("uuu", &[0, 1], true, true),
            ("duu", &[1, 2], true, false),
            ("guu", &[1, 2], true, true),
            ("udd", &[0], false, false),
            ("dduu", &[], false, false),
            ("fuu", &[1, 0], true, true),
            ("ffu", &[], false, false),
            ("fdu", &[], false, false),
            ("uru", &[1, 0], true, true),
        ] {
            assert_eq!(holders(servers), (expected.to_vec(), is_safe, is_settled), "{servers}");
        }
    }
}
