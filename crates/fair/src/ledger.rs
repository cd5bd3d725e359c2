//! Who holds how much, and how each stands to the others.

use std::collections::{BTreeSet, HashMap};

use crate::{Both, Client, Terms};

/// The users of a registry stand within this part of its own pressure, however close another registry comes. It is all
/// that inventing users can gain, and all that tells a registry's modest users from its greedy ones at a tie.
const LEAST_SPREAD: f64 = 0.04;
/// Levels are in such fractions of a unit, so that a high weight loses nothing to rounding.
const LEVEL_SCALE: u64 = 1024;

type Id = [u8; 32];

/// The amounts that clients hold of one thing.
#[derive(Default)]
pub struct Ledger {
    registries: Tier,
    users: HashMap<Id, Tier>,
    total: u64,
}

/// The registries, or the users of one. Those who hold nothing have no row.
#[derive(Default)]
struct Tier {
    rows: HashMap<Id, Row>,
    by_level: BTreeSet<(u64, Id)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Row {
    amount: u64,
    weight: u32,
}

impl Ledger {
    /// What all hold together.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// What a client holds.
    pub fn held(&self, client: &Client) -> Both<u64> {
        let user = self.users.get(&client.registry).map_or(0, |users| users.row(&client.user).amount);
        Both { user, registry: self.registries.row(&client.registry).amount }
    }

    /// What up to `count` clients of the wanted registries hold: those with the most for their weight, first.
    pub fn heaviest(&self, count: usize, is_wanted: impl Fn(&Id) -> bool) -> Vec<(Client, u64)> {
        let mut all = Vec::new();
        for (registry, users) in self.users.iter().filter(|(registry, _)| is_wanted(registry)) {
            let top = users.by_level.iter().rev().take(count);
            all.extend(top.map(|(level, user)| (*level, Client { registry: *registry, user: *user })));
        }
        all.sort_by_key(|(level, _)| std::cmp::Reverse(*level));
        all.into_iter().take(count).map(|(_, client)| (client, self.held(&client).user)).collect()
    }

    /// Adds to what a client holds, or takes from it.
    pub fn add(&mut self, client: &Client, amount: i64) {
        let add = |row: &mut Row| row.amount = row.amount.saturating_add_signed(amount);
        self.total = self.total.saturating_add_signed(amount);
        self.change(client, add, add);
    }

    /// Notes a client's weights, for as long as it holds anything.
    pub(crate) fn weigh(&mut self, client: &Client, terms: Terms) {
        self.change(client, |row| row.weight = terms.user.weight, |row| row.weight = terms.registry.weight);
    }

    /// From 0 to 1, how heavy a client would be with `more`. With one registry, this is its usage over the heaviest
    /// user's. With several, each is first given its place among them, and its users stand just below that.
    pub fn pressure(&self, client: &Client, terms: Terms, more: u64) -> f64 {
        let held = self.held(client);
        let user = Row { amount: held.user + more, weight: terms.user.weight }.level().max(1);
        let registry = Row { amount: held.registry + more, weight: terms.registry.weight }.level().max(1);
        let top_user = self.users.get(&client.registry).map_or(0, |users| users.highest(u64::MAX, &client.user));
        let (top, below) =
            (self.registries.highest(u64::MAX, &client.registry), self.registries.highest(registry, &client.registry));
        let own = registry as f64;
        let floor = if below == 0 { 0.0 } else { own.midpoint(below as f64).min(own * (1.0 - LEAST_SPREAD)) };
        (floor + (own - floor) * user as f64 / top_user.max(user) as f64) / top.max(registry) as f64
    }

    /// A client's max-min share of `capacity`, if it wanted all and the others what they hold now.
    pub fn share(&self, client: &Client, terms: Terms, capacity: u64) -> u64 {
        let of_registry = self.registries.share(&client.registry, terms.registry.weight, capacity);
        let of_registry = of_registry.min(terms.registry.cap.unwrap_or(u64::MAX));
        let users = self.users.get(&client.registry);
        let share = users.map_or(of_registry, |users| users.share(&client.user, terms.user.weight, of_registry));
        share.min(terms.user.cap.unwrap_or(u64::MAX))
    }

    fn change(&mut self, client: &Client, user: impl Fn(&mut Row), registry: impl Fn(&mut Row)) {
        self.registries.change(client.registry, registry);
        let users = self.users.entry(client.registry).or_default();
        users.change(client.user, user);
        if users.rows.is_empty() {
            self.users.remove(&client.registry);
        }
    }
}

impl Tier {
    fn row(&self, id: &Id) -> Row {
        self.rows.get(id).copied().unwrap_or(Row { amount: 0, weight: 1 })
    }

    fn change(&mut self, id: Id, change: impl Fn(&mut Row)) {
        let old = self.row(&id);
        let mut new = old;
        change(&mut new);
        if new == old {
            return;
        }
        self.by_level.remove(&(old.level(), id));
        if new.amount == 0 {
            self.rows.remove(&id);
        } else {
            self.rows.insert(id, new);
            self.by_level.insert((new.level(), id));
        }
    }

    /// The highest level up to `limit` that another than `own` has, or 0.
    fn highest(&self, limit: u64, own: &Id) -> u64 {
        self.by_level.range(..=(limit, [u8::MAX; 32])).rfind(|(_, id)| id != own).map_or(0, |(level, _)| *level)
    }

    fn share(&self, own: &Id, weight: u32, capacity: u64) -> u64 {
        let others = || self.by_level.iter().filter(|(_, id)| id != own).map(|(_, id)| self.row(id));
        let weight_of = |weight: u32| u128::from(weight.max(1));
        let mut weights = weight_of(weight) + others().map(|row| weight_of(row.weight)).sum::<u128>();
        let mut left = u128::from(capacity);
        for row in others() {
            if u128::from(row.amount) * weights > left * weight_of(row.weight) {
                break;
            }
            (left, weights) = (left - u128::from(row.amount), weights - weight_of(row.weight));
        }
        (left * weight_of(weight) / weights) as u64
    }
}

impl Row {
    fn level(self) -> u64 {
        self.amount.saturating_mul(LEVEL_SCALE) / u64::from(self.weight.max(1))
    }
}
