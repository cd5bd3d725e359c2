//! Membership, against a plain model.

use std::cell::Cell;
use std::collections::HashSet;

use vinelog_registry::{Id, Memory, Op, Ref, Refusal, Result, Role, Rows, View};
use vinelog_testkit::for_seeds;

use crate::world::World;

fn add(world: &mut World, group: Ref, members: &[Ref]) {
    world.by_admin(Op::Add { group, role: Role::Member, members: members.to_vec() }).unwrap();
}

/// Whether the edges, each a group and a member, lead down from `group` to `member`.
fn leads(edges: impl Iterator<Item = (Ref, Ref)> + Clone, group: Ref, member: Ref) -> bool {
    let mut within = HashSet::new();
    loop {
        let before = within.clone();
        within.extend(
            edges.clone().filter(|(holder, _)| *holder == group || before.contains(holder)).map(|(_, held)| held),
        );
        if within == before {
            return within.contains(&member);
        }
    }
}

#[test]
fn membership_is_right_through_cycles_registries_removals_and_outages() {
    for_seeds(12, |rng| {
        let mut world = World::new();
        let registries = [(world.main, "main"), (world.registry("lab"), "lab"), (world.registry("far"), "far")];
        let mut entries: Vec<Ref> = (0..14)
            .map(|n| {
                let (registry, name) = registries[rng.usize(..3)];
                let name = format!("{n}@{name}");
                if n < 4 { world.invited(registry, &name).at } else { world.group(registry, &name) }
            })
            .collect();
        let mut edges = HashSet::new();
        for _ in 0..30 {
            let (group, member) = (entries[rng.usize(4..entries.len())], entries[rng.usize(..entries.len())]);
            if rng.u8(..12) == 0 {
                world.by_admin(Op::Delete(group)).unwrap();
                entries.retain(|entry| *entry != group);
                edges.retain(|(holder, held)| *holder != group && *held != group);
            } else if edges.insert((group, member)) {
                add(&mut world, group, &[member]);
            } else {
                edges.remove(&(group, member));
                world.by_admin(Op::Remove { group, role: Role::Member, members: vec![member] }).unwrap();
            }
        }
        for down in [None, Some(registries[1].0)] {
            world.down = down.into_iter().collect();
            for (group, member) in
                entries[4..].iter().flat_map(|group| entries.iter().map(move |member| (*group, *member)))
            {
                let (view, truth) = (world.view(), leads(edges.iter().copied(), group, member));
                match view.holds(&member, &group, Role::Member) {
                    Ok(answer) => assert_eq!(answer, truth),
                    Err(unknown) => {
                        let readable = edges.iter().copied().filter(|(holder, _)| Some(holder.registry) != down);
                        assert!(
                            matches!(unknown, Refusal::Unknown(_)) && down.is_some() && !leads(readable, group, member)
                        );
                        continue;
                    }
                }
                let cited = view.take_cited();
                assert!(cited.iter().all(|fact| world.proved[&fact.change].wrote(fact)));
                let alone: Memory = cited.iter().collect();
                assert_eq!(View::new(&alone, world.network).holds(&member, &group, Role::Member), Ok(truth));
            }
        }
    });
}

struct Counting<'a>(&'a World, Cell<usize>);

impl Rows for Counting<'_> {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.1.update(|count| count + 1);
        self.0.get(registry, key)
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.0.scan(registry, prefix, from, limit).inspect(|rows| self.1.update(|count| count + 1 + rows.len()))
    }
}

#[test]
fn a_search_reads_little_if_either_way_is_short_and_no_more_than_a_few_times_a_deep_cycle() {
    let mut world = World::new();
    let (main, ring) = (world.main, 1500);
    let [inside, outside] = ["inside@main", "outside@main"].map(|name| world.invited(main, name).at);
    let groups: Vec<Ref> = (0..=ring).map(|n| world.group(main, &format!("{n}@main"))).collect();
    (0..ring).for_each(|n| add(&mut world, groups[n], &[groups[(n + 1) % ring]]));
    add(&mut world, groups[ring - 1], &[inside]);
    let rows_read = |member: Ref, group: Ref, expected: bool| {
        let rows = Counting(&world, Cell::new(0));
        assert_eq!(View::new(&rows, world.network).holds(&member, &group, Role::Member), Ok(expected));
        rows.1.get()
    };
    assert!(rows_read(outside, groups[0], false) < 10);
    assert!(rows_read(inside, groups[ring], false) < 300);
    assert!(rows_read(inside, groups[0], true) < 10 * ring);
}
