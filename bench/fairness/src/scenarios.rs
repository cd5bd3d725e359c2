//! Who asks for what. Amounts are parts of the capacity, and times parts of the longest TTL.

use std::ops::RangeInclusive;

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) bidders: Vec<Bidder>,
}

#[derive(Clone)]
pub(crate) struct Bidder {
    pub(crate) registry: u8,
    /// What it would hold if every put were accepted.
    pub(crate) wants: f64,
    pub(crate) bytes: RangeInclusive<u32>,
    pub(crate) ttl: (f64, f64),
    pub(crate) arrives: f64,
    /// How many puts it makes at one moment, at even intervals. Single puts come at random.
    pub(crate) burst: u32,
    /// Whether it makes each put as another user.
    pub(crate) invents_users: bool,
}

fn wanting(wants: f64) -> Bidder {
    Bidder { registry: 0, wants, bytes: 200..=1000, ttl: (0.2, 1.0), arrives: 0.0, burst: 1, invents_users: false }
}

pub(crate) fn all() -> Vec<Scenario> {
    let mixed = [3.0, 1.0, 0.5].into_iter().flat_map(|shares| {
        let habits = [(1000, 1.0), (1000, 0.5), (1000, 0.2), (500, 1.0), (200, 1.0)];
        habits.map(|(bytes, ttl)| Bidder { bytes: bytes..=bytes, ttl: (ttl, ttl), ..wanting(shares / 15.0) })
    });
    let late = (0..4).map(|place| Bidder { arrives: place.into(), ttl: (1.0, 1.0), ..wanting(2.0) });
    let impostor = Bidder { registry: 1, invents_users: true, ..wanting(2.0) };
    vec![
        Scenario { name: "1 : 1 : 20", bidders: [0.1, 0.1, 2.0].map(wanting).into() },
        Scenario { name: "15 clients", bidders: mixed.collect() },
        Scenario { name: "Four arrive", bidders: late.collect() },
        Scenario { name: "Bursts", bidders: vec![wanting(2.0), wanting(2.0), Bidder { burst: 250, ..wanting(0.1) }] },
        Scenario { name: "Invented users", bidders: vec![wanting(2.0), wanting(0.1), impostor] },
    ]
}

impl Scenario {
    /// The max-min share of each bidder, among registries first.
    pub(crate) fn shares(&self) -> Vec<f64> {
        let wants_in = |registry: u8| -> Vec<f64> {
            self.bidders.iter().filter(|bidder| bidder.registry == registry).map(|bidder| bidder.wants).collect()
        };
        let totals: Vec<f64> = [0, 1].map(|registry| wants_in(registry).iter().sum()).into();
        let share = |bidder: &Bidder| {
            let of_registry = totals[usize::from(bidder.registry)].min(water_level(totals.clone(), 1.0));
            bidder.wants.min(water_level(wants_in(bidder.registry), of_registry))
        };
        self.bidders.iter().map(share).collect()
    }
}

fn water_level(mut wants: Vec<f64>, mut left: f64) -> f64 {
    wants.sort_by(|a, b| b.total_cmp(a));
    loop {
        let level = left / wants.len() as f64;
        match wants.pop() {
            Some(least) if least < level => left -= least,
            Some(_) => return level,
            None => return f64::INFINITY,
        }
    }
}
