//! What servers may change, by the rules with which clients check them too.

use vinelog_core::{Identity, SigningKey};
use vinelog_registry::rows::{Reach, ServerInvite};
use vinelog_registry::{Id, Kind, Op, Refusal, Role, Roster, SignedChange, voucher_message};

use crate::world::{INVITE_SEED, Person, World};

fn invite(world: &mut World, stores: bool) -> Id {
    let terms = ServerInvite { key: SigningKey::from_seed(&INVITE_SEED).public(), seconds: 60, stores };
    world.submit(world.sign(&world.admin, Op::InviteServer(terms))).unwrap()
}

fn enlist(world: &mut World, invite: Id, name: &str, stores: bool) -> Result<Person, Refusal> {
    let identity = Identity::generate();
    let (key, reader, addresses) = (identity.signing_key(), identity.reader_key(), vec!["host:1".to_owned()]);
    let voucher = SigningKey::from_seed(&INVITE_SEED).sign(&voucher_message(&invite, &key.public()));
    let op = Op::Enlist { invite, voucher, name: name.to_owned(), reader, stores, addresses, replaces: None };
    let id = world.submit(SignedChange::new(world.network, None, &key, op))?;
    Ok(Person { at: id.of(Kind::User, world.network), identity })
}

#[test]
fn a_server_may_only_tend_the_registries_that_it_holds_and_a_router_none() {
    let mut world = World::new();
    let (main, gv) = (world.view().group_of(world.main), world.view().group_of(world.network));
    let [for_router, for_holder, for_other] = [false, true, true].map(|stores| invite(&mut world, stores));
    assert!(matches!(enlist(&mut world, for_router, "r@gv", true), Err(Refusal::NotAllowed(_))));
    let router = enlist(&mut world, for_router, "r@gv", false).unwrap();
    let [holder, other] = [(for_holder, "h@gv"), (for_other, "o@gv")]
        .map(|(invite, name)| enlist(&mut world, invite, name, true).unwrap());
    world
        .submit(world.sign(&world.admin, Op::Add { group: main, role: Role::Member, members: vec![holder.at] }))
        .unwrap();
    assert_eq!(Roster::read(&world.view()).unwrap().holders(&world.network).len(), 3);

    let add = |group, role| Op::Add { group, role, members: vec![other.at] };
    let terms = ServerInvite { key: router.identity.signing_key().public(), seconds: 60, stores: true };
    for (op, allowed) in [
        (Op::Announce(Reach { addresses: vec!["host:2".to_owned()], run: 1 }), [true, true, true]),
        (Op::Place { registry: world.main, logs: Vec::new() }, [false, true, false]),
        (add(main, Role::Member), [false, true, false]),
        (Op::Dismiss(vec![world.server]), [false, true, true]),
        (add(main, Role::Owner), [false; 3]),
        (add(gv, Role::Member), [false; 3]),
        (Op::InviteServer(terms), [false; 3]),
        (Op::Drain(world.server), [false; 3]),
        (Op::CreateGroup { registry: world.main, name: "g@main".to_owned() }, [false; 3]),
    ] {
        let may = |server| match world.admit(&world.sign(server, op.clone())) {
            Err(Refusal::NotAllowed(_)) => false,
            admitted => admitted.is_ok(),
        };
        assert_eq!([&router, &holder, &other].map(may), allowed, "{op:?}");
    }
}

#[test]
fn an_invite_for_a_server_expires() {
    let mut world = World::new();
    let made = invite(&mut world, true);
    world.now_ms += 61_000;
    assert!(matches!(enlist(&mut world, made, "b@gv", true), Err(Refusal::NotAllowed(why)) if why.contains("expired")));
}
