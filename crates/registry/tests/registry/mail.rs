//! Whom mail goes to, and on which servers.

use std::collections::{BTreeSet, HashMap};

use vinelog_core::PublicKey;
use vinelog_registry::mail::{Addressee, BadName, Expansion, Postal, Sorter, Trust};
use vinelog_registry::{Op, Ref, Refusal, Result, Role, Roster, Server};
use vinelog_testkit::for_seeds;

use crate::world::World;

fn expand(world: &World, to: Ref, behind: &[(Ref, Trust)]) -> Result<Expansion> {
    let behind = behind.iter().map(|(at, trust)| (at.registry, *trust)).collect();
    Postal { view: &world.view(), behind: &behind }.expand(&Addressee::Entry(to), 20)
}

fn list(world: &mut World, at: Ref, members: &[Ref]) {
    let op = match at.kind {
        vinelog_registry::Kind::Group => Op::Add { group: at, role: Role::Member, members: members.to_vec() },
        _ => Op::SetProfile { user: at, contact: None, inboxes: None, forward: Some(members.to_vec()) },
    };
    world.by_admin(op).unwrap();
}

#[test]
fn lists_lead_to_those_who_do_not_forward_or_do_so_in_a_circle() {
    for_seeds(20, |rng| {
        let mut world = World::new();
        let registries = [(world.main, "main"), (world.registry("lab"), "lab")];
        let mut entry = |n: usize| {
            let (registry, name) = (registries[n % 2].0, format!("e{n}@{}", registries[n % 2].1));
            if n < 4 { world.group(registry, &name) } else { world.invited(registry, &name).at }
        };
        let (entries, mut lists): (Vec<Ref>, HashMap<Ref, Vec<Ref>>) =
            ((0..12).map(&mut entry).collect(), HashMap::new());
        for at in &entries[..8] {
            let count = rng.usize(1..4);
            list(&mut world, *at, lists.entry(*at).or_insert(rng.choose_multiple(entries.iter().copied(), count)));
        }
        let beyond = |start: &Ref| {
            let mut met = BTreeSet::from_iter(lists.get(start).into_iter().flatten().copied());
            (0..12).for_each(|_| met.extend(met.clone().iter().flat_map(|at| lists.get(at)).flatten()));
            met
        };
        for start in &entries {
            let (users, reached) = (expand(&world, *start, &[]).unwrap().users, &beyond(start) | &[*start].into());
            let gets = |user: &&Ref| {
                entries[8..].contains(user) || (entries[4..].contains(user) && beyond(user).contains(user))
            };
            assert_eq!(users, reached.iter().filter(gets).copied().collect());
        }
    });
}

#[test]
fn a_name_is_bad_only_by_a_current_copy_and_holds_up_no_other() {
    let mut world = World::new();
    let (main, lab) = (world.main, world.registry("lab"));
    let (group, [ann, bob, cy]) = (
        world.group(main, "all@main"),
        [(main, "ann@main"), (lab, "bob@lab"), (lab, "cy@lab")].map(|(at, name)| world.invited(at, name).at),
    );
    list(&mut world, group, &[ann, bob, cy]);
    list(&mut world, ann, &[ann, bob]);
    world.by_admin(Op::Delete(cy)).unwrap();
    let found = |world: &World, behind: &[(Ref, Trust)]| {
        expand(world, group, behind).map(|found| (found.users, found.bad, found.doubt.is_some())).unwrap()
    };
    assert_eq!(found(&world, &[]), ([ann, bob].into(), [BadName { list: group, member: cy }].into(), false));
    assert_eq!(found(&world, &[(bob, Trust::Stale)]), ([ann, bob].into(), [].into(), true));
    assert_eq!(found(&world, &[(bob, Trust::TooOld)]), ([ann].into(), [].into(), true));
    assert_eq!(expand(&world, cy, &[]), Err(Refusal::NotFound("cy@lab was removed".into())));
    world.down.insert(lab);
    assert_eq!(found(&world, &[]), ([ann].into(), [].into(), true));

    let many: Vec<Ref> = (0..20).map(|n| world.invited(main, &format!("u{n}@main")).at).collect();
    list(&mut world, group, &many);
    assert!(matches!(expand(&world, group, &[]), Err(Refusal::Invalid(_))));
}

#[test]
fn chosen_servers_come_first_and_the_rest_keep_their_order_in_every_release() {
    let at = World::new().server;
    let server = |name: char| Server {
        at,
        name: format!("{name}@gv"),
        key: PublicKey([name as u8; 32]),
        reach: Default::default(),
        stores: name != 'r',
        is_leaving: false,
    };
    let order = |servers: &str, id: u8, chosen: &[&str]| {
        let sorter = Sorter::new(&Roster { servers: servers.chars().map(server).collect(), ..Roster::default() });
        let order = sorter.order(&[id; 32], &chosen.iter().map(|name| format!("{name}@gv")).collect::<Vec<_>>());
        (order.servers.iter().map(|key| char::from(key.0[0])).collect::<String>(), order.inboxes)
    };
    assert_eq!([1, 2].map(|id| order("abcdr", id, &[]).0), ["cdab", "badc"]);
    assert_eq!(order("abd", 1, &[]), (order("abcd", 1, &[]).0.replace('c', ""), 2));
    assert_eq!(order("abcd", 1, &["D", "gone", "a", "b", "a"]), ("dabc".into(), 3));
    assert_eq!(order("ar", 1, &["r"]), ("a".into(), 1));
}
