//! Moving logs between servers, and choosing among tails, against plain models.

use vinelog_core::PublicKey;
use vinelog_registry::{Health, Id, Kind, Outlook, Placement, Roster, Server, Step, Tails, choose_voters};
use vinelog_testkit::for_seeds;

fn key(n: u8) -> PublicKey {
    PublicKey([n; 32])
}

fn roster(servers: impl IntoIterator<Item = u8>) -> Roster {
    let server = |n| Server {
        at: Id([n; 32]).of(Kind::User, Id::default()),
        name: format!("{n}@gv"),
        key: key(n),
        reach: Default::default(),
        stores: true,
        is_leaving: false,
    };
    Roster { servers: servers.into_iter().map(server).collect(), ..Roster::default() }
}

#[test]
fn voters_go_from_one_to_three_and_change_only_for_a_reason() {
    // In lower case a candidate is down, and with a `!` after it gone.
    for (current, candidates, wanted, expected) in [
        ("A", "A B", 3, "A"),
        ("A", "A B C", 3, "ABC"),
        ("A", "A B c", 3, "A"),
        ("A", "B c", 3, "B"),
        ("A", "b", 3, "A"),
        ("ABC", "A B c D", 3, "ABC"),
        ("ABC", "A B c! D", 3, "ABD"),
        ("ABC", "A B c!", 3, "ABC"),
        ("ABC", "A B d", 3, "ABC"),
        ("ABC", "A B d!", 3, "A"),
        ("ABC", "a B", 3, "B"),
        ("ABC", "A B C D", 5, "ABC"),
        ("ABC", "A B C D E F", 5, "ABCDE"),
    ] {
        let candidate = |text: &str| {
            let letter = text.chars().next().unwrap();
            let health = [Health::Up, Health::Down, Health::Gone][usize::from(letter.is_lowercase()) + text.len() - 1];
            (letter.to_ascii_uppercase(), health)
        };
        let (voters, found): (Vec<_>, Vec<_>) =
            (current.chars().collect(), candidates.split(' ').map(candidate).collect());
        assert_eq!(String::from_iter(choose_voters(&voters, &found, wanted)), expected, "{current} of {candidates}");
    }
}

#[test]
fn any_majority_of_a_generation_meets_any_of_the_last_unless_that_was_settled_jointly_and_the_steps_end() {
    for_seeds(200, |rng| {
        let (log, up) = (Id([rng.u8(..); 32]), |_: &PublicKey| Health::Up);
        let mut placement =
            Placement::first(&log, None, &Outlook { roster: &roster(0..rng.u8(1..5)), health: &up, leader: key(0) })
                .unwrap();
        for round in 0..40 {
            let is_calm = round >= 30;
            let mut roster = roster(0..7);
            roster.servers.iter_mut().for_each(|server| server.is_leaving = !is_calm && rng.u8(..4) == 0);
            let healths: Vec<_> =
                (0..7).map(|_| [Health::Up, Health::Up, Health::Down, Health::Gone][rng.usize(..4)]).collect();
            let health = |key: &PublicKey| if is_calm { Health::Up } else { healths[usize::from(key.0[0])] };
            let (new, settlers) =
                match placement.next_step(&log, &Outlook { roster: &roster, health: &health, leader: key(0) }) {
                    None => continue,
                    Some(Step::Now(new)) => (new, Vec::new()),
                    Some(Step::Once(settlers, new)) => (new, settlers),
                    Some(other) => panic!("{other:?}"),
                };
            assert!(round < 38, "it keeps moving");
            for side in 0..128u8 {
                let is_in = |key: &PublicKey| side >> key.0[0] & 1 == 1;
                assert!(!(placement.is_majority(is_in) && new.is_majority(|key| !is_in(key))));
            }
            assert!(new.voters == placement.voters || (new.voters == placement.next && !settlers.is_empty()));
            assert!(new.counting().all(|key| placement.counts(key) || settlers.contains(key)));
            placement = new;
        }
        assert_eq!((placement.voters.len(), placement.members().count()), (3, 3));
    });
}

#[test]
fn the_winning_tail_has_all_that_a_majority_holds_whatever_the_silent_replicas_have() {
    for_seeds(3000, |rng| {
        let count = [3, 5][rng.usize(..2)];
        let next = (0..count).filter(|_| rng.bool()).chain([9]).map(key).collect();
        let next = if rng.bool() { next } else { Vec::new() };
        let frozen = Placement { voters: (0..count).map(key).collect(), next, is_frozen: true, ..Placement::default() };
        let logs: Vec<Vec<bool>> =
            (0..count).map(|_| (0..rng.usize(..5)).map(|_| rng.u8(..4) == 0).collect()).collect();
        let answered: Vec<u8> = (0..count).filter(|_| rng.u8(..4) > 0).collect();
        let log = |n: &u8| &logs[usize::from(*n)];
        let shared = |a, b| log(a).iter().zip(log(b)).take_while(|(a, b)| a == b).count() as u64;
        let tails = Tails {
            servers: answered.iter().copied().map(key).collect(),
            shared: answered.iter().map(|a| answered.iter().map(|b| shared(a, b)).collect()).collect(),
        };
        let Some(new) = tails.judge(&frozen) else {
            return assert!(answered.len() < logs.len(), "all answered");
        };
        let mut after = logs.clone();
        new.rewinds.iter().for_each(|rewind| after[usize::from(rewind.server.0[0])].truncate(rewind.keep as usize));
        let holders = |logs: &[Vec<bool>], start: &[bool]| logs.iter().filter(|log| log.starts_with(start)).count();
        for start in logs.iter().flat_map(|log| (0..=log.len()).map(|size| &log[..size])) {
            assert!(2 * holders(&logs, start) < logs.len() || holders(&after, start) == holders(&logs, start));
        }
        let left: Vec<&Vec<bool>> = answered.iter().map(|n| &after[usize::from(*n)]).collect();
        assert!(left.iter().all(|a| left.iter().all(|b| a.starts_with(b) || b.starts_with(a))));
    });
}
