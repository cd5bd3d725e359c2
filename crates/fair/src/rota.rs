//! Taking turns: registries go round, and within each its users do.

use std::collections::{HashMap, VecDeque};

use crate::Client;

/// Clients count as crowded for this long after two of them have asked.
const CROWDED_FOR_MS: u64 = 1000;

/// Who is using something, and who waits for it. Each waits with a `T`.
pub struct Rota<T> {
    limits: Limits,
    in_use: u64,
    used: HashMap<Client, u64>,
    /// No line is empty.
    lines: HashMap<Client, VecDeque<(u64, T)>>,
    /// The clients who have lines, by registry. The next to be served are first.
    order: VecDeque<VecDeque<Client>>,
    last: Option<Client>,
    crowded_until_ms: u64,
    /// Those who have lately waited behind their own turns, and until when that counts.
    heavy: HashMap<Client, u64>,
    /// The last other client who asked, and the same.
    light: Option<(Client, u64)>,
}

/// A turn starts while less than these are in use, whatever it costs.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// By all together.
    pub all: u64,
    /// By a client who is the only one.
    pub alone: u64,
    /// By a client among others, whose turns would otherwise run beside all of that.
    pub crowded: u64,
}

impl<T> Rota<T> {
    /// An idle one.
    pub fn new(limits: Limits) -> Self {
        let (used, lines, order, heavy) = Default::default();
        Self { limits, in_use: 0, used, lines, order, last: None, crowded_until_ms: 0, heavy, light: None }
    }

    /// Starts a turn if the client need not wait, and returns whether it did.
    pub fn start(&mut self, now_ms: u64, client: &Client, cost: u64) -> bool {
        if self.last.replace(*client).is_some_and(|last| last != *client) {
            self.crowded_until_ms = now_ms + CROWDED_FOR_MS;
        }
        if !self.has_room(now_ms, client) {
            if self.heavy.insert(*client, now_ms + CROWDED_FOR_MS).is_none() {
                self.heavy.retain(|_, until_ms| now_ms < *until_ms);
            }
        } else if !self.is_heavy(now_ms, client) {
            self.light = Some((*client, now_ms + CROWDED_FOR_MS));
        }
        let starts = self.order.is_empty() || !self.lines.contains_key(client);
        let starts = starts && self.in_use < self.limits.all && self.has_room(now_ms, client);
        if starts {
            self.occupy(client, cost);
        }
        starts
    }

    /// Puts a turn that could not start at the end of its client's line.
    pub fn wait(&mut self, client: &Client, cost: u64, waiter: T) {
        let line = self.lines.entry(*client).or_default();
        if line.is_empty() {
            match self.order.iter_mut().find(|users| users[0].registry == client.registry) {
                Some(users) => users.push_back(*client),
                None => self.order.push_back([*client].into()),
            }
        }
        line.push_back((cost, waiter));
    }

    /// Whether a client asks for more than it can have at once, beside one who does not.
    pub fn crowds_another(&self, now_ms: u64, client: &Client) -> bool {
        self.is_heavy(now_ms, client)
            && self.light.is_some_and(|(light, until_ms)| light != *client && now_ms < until_ms)
    }

    /// Ends a turn, and returns the waiters whose turns start now.
    pub fn finish(&mut self, now_ms: u64, client: &Client, cost: u64) -> Vec<T> {
        self.in_use -= cost;
        self.end_rest(now_ms, client, cost)
    }

    /// The same for all but its client, against whom it counts until [`end_rest`](Self::end_rest).
    pub fn begin_rest(&mut self, now_ms: u64, cost: u64) -> Vec<T> {
        self.in_use -= cost;
        std::iter::from_fn(|| self.start_next(now_ms)).collect()
    }

    /// Returns the waiters whose turns start now.
    pub fn end_rest(&mut self, now_ms: u64, client: &Client, cost: u64) -> Vec<T> {
        if let Some(used) = self.used.remove(client).filter(|used| *used > cost) {
            self.used.insert(*client, used - cost);
        }
        std::iter::from_fn(|| self.start_next(now_ms)).collect()
    }

    fn start_next(&mut self, now_ms: u64) -> Option<T> {
        if self.in_use >= self.limits.all {
            return None;
        }
        let with_room = |users: &VecDeque<Client>| users.iter().position(|client| self.has_room(now_ms, client));
        let (registry, user) = self.order.iter().enumerate().find_map(|(at, users)| Some((at, with_room(users)?)))?;
        let mut users = self.order.remove(registry)?;
        let client = users.remove(user)?;
        let line = self.lines.get_mut(&client)?;
        let (cost, waiter) = line.pop_front()?;
        if line.is_empty() {
            self.lines.remove(&client);
        } else {
            users.push_back(client);
        }
        self.order.extend((!users.is_empty()).then_some(users));
        self.occupy(&client, cost);
        Some(waiter)
    }

    fn is_heavy(&self, now_ms: u64, client: &Client) -> bool {
        self.heavy.get(client).is_some_and(|until_ms| now_ms < *until_ms)
    }

    fn has_room(&self, now_ms: u64, client: &Client) -> bool {
        let limit = if now_ms < self.crowded_until_ms { self.limits.crowded } else { self.limits.alone };
        self.used.get(client).is_none_or(|used| *used < limit)
    }

    fn occupy(&mut self, client: &Client, cost: u64) {
        self.in_use += cost;
        *self.used.entry(*client).or_default() += cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(name: &str) -> Client {
        Client { registry: [name.as_bytes()[0]; 32], user: [name.as_bytes()[1]; 32] }
    }

    #[test]
    fn registries_go_round_and_then_their_users() {
        let mut rota = Rota::new(Limits { all: 1, alone: 1, crowded: 1 });
        assert!(rota.start(0, &client("a1"), 1));
        for name in ["a1", "a1", "a1", "a2", "a3", "b1", "b1"] {
            assert!(!rota.start(0, &client(name), 1));
            rota.wait(&client(name), 1, name);
        }
        let served: Vec<_> = std::iter::successors(Some("a1"), |last| rota.finish(0, &client(last), 1).pop()).collect();
        assert_eq!(served, ["a1", "a1", "b1", "a2", "b1", "a3", "a1", "a1"]);
        assert!(rota.used.is_empty() && rota.lines.is_empty() && rota.order.is_empty());
    }

    #[test]
    fn a_client_has_less_under_way_while_another_is_about() {
        let (mut rota, heavy) = (Rota::new(Limits { all: 8, alone: 4, crowded: 1 }), client("a1"));
        assert_eq!((0..9).filter(|_| rota.start(0, &heavy, 1)).count(), 4);
        (0..5).for_each(|n| rota.wait(&heavy, 1, n));
        assert!(rota.start(0, &client("a2"), 1));
        let started: Vec<_> = (0..4).map(|_| rota.finish(10, &heavy, 1)).collect();
        assert_eq!(started, [vec![], vec![], vec![], vec![0]]);
        assert_eq!(rota.finish(CROWDED_FOR_MS, &heavy, 1), [1, 2, 3, 4]);
    }

    #[test]
    fn a_rest_holds_up_its_own_client_alone() {
        let (mut rota, heavy, light) = (Rota::new(Limits { all: 8, alone: 8, crowded: 1 }), client("a1"), client("a2"));
        assert!(rota.start(0, &heavy, 20) && !rota.start(0, &heavy, 1) && !rota.start(0, &light, 1));
        [(heavy, "heavy"), (light, "light")].into_iter().for_each(|(client, name)| rota.wait(&client, 1, name));
        assert_eq!([rota.begin_rest(0, 20), rota.end_rest(0, &heavy, 20)], [["light"], ["heavy"]]);
    }

    #[test]
    fn only_a_heavy_client_beside_a_light_one_crowds() {
        let mut rota = Rota::<()>::new(Limits { all: 8, alone: 1, crowded: 1 });
        let (a, b, light) = (client("a1"), client("a2"), client("a3"));
        let mut ask = |now_ms, clients: &[Client]| {
            clients.iter().for_each(|client| _ = rota.start(now_ms, client, 1));
            [a, b, light].map(|client| rota.crowds_another(now_ms, &client))
        };
        assert_eq!(ask(0, &[a, a]), [false; 3]);
        ask(0, &[b, b]);
        assert_eq!(ask(CROWDED_FOR_MS, &[a, b]), [false; 3]);
        assert_eq!(ask(CROWDED_FOR_MS, &[light]), [true, true, false]);
        assert_eq!(ask(2 * CROWDED_FOR_MS, &[a, b]), [false; 3]);
    }
}
