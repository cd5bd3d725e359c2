//! The rules that depend on time, on order, or on a forger.

use vinelog_core::{Identity, SigningKey, encode};
use vinelog_registry::limits::{MAX_DEVICES, MAX_SHARES};
use vinelog_registry::rows::Invite;
use vinelog_registry::{Caller, Kind, Op, Ref, Refusal, Role, Shared, SignedChange, admit, prove, voucher_message};

use crate::world::{INVITE_SEED, Person, World};

#[test]
fn an_invite_works_once_until_it_expires_and_only_with_its_key() {
    let mut world = World::new();
    let [late, alice] = ["late@main", "alice@main"].map(|name| world.invited(world.main, name));
    let rival = Person { identity: Identity::generate(), ..alice.clone() };
    let Op::Join { invite, voucher, label, .. } = alice.joining() else { unreachable!() };
    let (first, reader) = (rival.identity.signing_key().public(), rival.identity.reader_key());
    assert!(
        world
            .by(&rival, Op::Join { invite, voucher, first, reader, label })
            .unwrap_err()
            .to_string()
            .contains("not genuine")
    );

    world.now_ms = 60_000;
    let second = world.admit(&world.sign(&rival, rival.joining())).unwrap();
    world.by(&alice, alice.joining()).unwrap();
    assert!(matches!(world.apply(world.main, &second), Err(Refusal::Overtaken(_))));
    assert!(world.by(&rival, rival.joining()).unwrap_err().to_string().contains("was used"));
    world.now_ms += 1;
    assert!(world.by(&late, late.joining()).unwrap_err().to_string().contains("expired"));
}

#[test]
fn of_two_claims_on_one_name_one_wins_and_the_other_changes_nothing() {
    let mut world = World::new();
    let claim = |name: &str| {
        world.admit(&world.sign(&world.admin, Op::CreateGroup { registry: world.main, name: name.into() }))
    };
    let (first, second) = (claim("Caf\u{e9}@main").unwrap(), claim("cafe\u{301}@MAIN").unwrap());
    world.apply(world.main, &first).unwrap();
    let before = world.rows.clone();
    assert_eq!(world.apply(world.main, &second), Err(Refusal::Taken("Caf\u{e9}@main".into())));
    world.apply(world.main, &first).unwrap();
    assert_eq!(world.rows, before);
}

#[test]
fn a_change_that_is_sent_again_is_not_made_again() {
    let mut world = World::new();
    let (group, members) = (world.group(world.main, "g@main"), vec![world.admin.at]);
    let add = world.sign(&world.admin, Op::Add { group, role: Role::Member, members: members.clone() });
    world.submit(add.clone()).unwrap();
    world.by_admin(Op::Remove { group, role: Role::Member, members }).unwrap();
    assert_eq!(admit(&world.view(), add, None, 0), Ok(None));
}

#[test]
fn the_last_administrator_cannot_go_in_any_way() {
    let mut world = World::new();
    let (lab, admin) = (world.registry("lab"), world.admin.clone());
    let (group, unjoined, team) =
        (world.view().group_of(lab), world.invited(lab, "new@lab").at, world.group(lab, "team@lab"));
    world.by_admin(Op::Add { group, role: Role::Owner, members: vec![unjoined, team] }).unwrap();
    let leave = |person: &Person| {
        let lost = Caller { user: person.at, device: person.identity.signing_key().public() };
        [Op::Remove { group, role: Role::Owner, members: vec![person.at] }, Op::Delete(person.at), Op::Revoke(lost)]
    };
    for op in leave(&admin) {
        assert!(world.by_admin(op).unwrap_err().to_string().contains("last administrator"));
    }
    let disguised =
        Caller { user: Ref { kind: Kind::Group, ..admin.at }, device: admin.identity.signing_key().public() };
    assert!(matches!(world.by_admin(Op::Revoke(disguised)), Err(Refusal::Invalid(_))));
    let heir = world.user(world.main, "heir@main");
    world.by_admin(Op::Add { group, role: Role::Owner, members: vec![heir.at] }).unwrap();
    world.by_admin(leave(&admin)[0].clone()).unwrap();
    for op in leave(&heir) {
        assert!(world.by_admin(op).unwrap_err().to_string().contains("last administrator"));
    }
}

#[test]
fn what_cannot_be_found_out_grants_nothing_and_is_not_a_no() {
    let mut world = World::new();
    let lab = world.registry("lab");
    let (alice, group, team) =
        (world.user(world.main, "alice@main"), world.group(world.main, "g@main"), world.group(lab, "team@lab"));
    world.by_admin(Op::Add { group: team, role: Role::Member, members: vec![alice.at] }).unwrap();
    world.by_admin(Op::Add { group, role: Role::Owner, members: vec![team] }).unwrap();
    let edit = Op::Add { group, role: Role::Member, members: vec![alice.at] };
    world.down.insert(lab);
    assert!(matches!(world.by(&alice, edit.clone()), Err(Refusal::Unknown(_))));
    world.down.clear();
    world.by(&alice, edit).unwrap();
}

#[test]
fn no_change_proves_without_each_right_behind_it_or_with_a_changed_byte() {
    let mut world = World::new();
    let (alice, bob, group) =
        (world.user(world.main, "alice@main"), world.user(world.main, "bob@main"), world.group(world.main, "g@main"));
    let made_owner = world.by_admin(Op::Add { group, role: Role::Owner, members: vec![alice.at] }).unwrap();
    let edit = Op::Add { group, role: Role::Member, members: vec![bob.at] };
    let (signed, all) = (world.sign(&alice, edit.clone()), || world.proved.values());
    prove(world.network, &signed, all()).unwrap();
    assert!(
        prove(
            world.network,
            &signed,
            world.proved.iter().filter(|(id, _)| **id != made_owner).map(|(_, proved)| proved)
        )
        .is_err()
    );
    assert!(prove(world.network, &world.sign(&bob, edit.clone()), all()).is_err());
    assert!(prove(world.network, &world.sign(&Person { at: alice.at, ..bob }, edit), all()).is_err());
    let other = World::new();
    assert!(prove(other.network, &signed, all()).is_err());

    let bytes = encode(&signed);
    for at in 0..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[at] ^= 1;
        assert!(
            borsh::from_slice::<SignedChange>(&bytes)
                .ok()
                .is_none_or(|forged| prove(world.network, &forged, all()).is_err())
        );
    }
}

#[test]
fn nobody_can_make_a_proof_as_long_as_they_like() {
    let mut world = World::new();
    let (alice, bob) = (world.user(world.main, "alice@main"), world.user(world.main, "bob@main"));
    let group = world
        .by(&alice, Op::CreateGroup { registry: world.main, name: "g@main".into() })
        .unwrap()
        .of(Kind::Group, world.main);
    let refusal = [(&alice, &bob), (&bob, &alice)].iter().cycle().take(200).find_map(|(owner, heir)| {
        let handed = world.by(owner, Op::Add { group, role: Role::Owner, members: vec![heir.at; 1000] });
        handed.and_then(|_| world.by(owner, Op::Remove { group, role: Role::Owner, members: vec![owner.at] })).err()
    });
    assert!(refusal.unwrap().to_string().contains("rests on more than"));
    world.by_admin(Op::Delete(group)).unwrap();
}

#[test]
fn at_the_limit_a_share_can_be_repeated_and_no_other_made() {
    let mut world = World::new();
    let (main, reader) = (world.main, world.user(world.main, "bob@main").at);
    let share = |number| Op::Share { what: Shared::Pattern(main, format!("{number}/*@main")), reader };
    (0..MAX_SHARES).for_each(|number| _ = world.by_admin(share(number)).unwrap());
    world.by_admin(share(0)).unwrap();
    assert!(world.by_admin(share(MAX_SHARES)).unwrap_err().to_string().contains("1024 shared patterns"));
}

#[test]
fn a_user_with_all_the_devices_allowed_gets_no_invite_for_another() {
    let mut world = World::new();
    let (alice, key) = (world.user(world.main, "alice@main"), SigningKey::from_seed(&INVITE_SEED));
    let first = alice.identity.signing_key().public();
    let inviting = Op::Invite { user: alice.at, invite: Invite { key: key.public(), seconds: 60, first: Some(first) } };
    for _ in 1..MAX_DEVICES {
        let (invite, identity) = (world.by(&alice, inviting.clone()).unwrap(), Identity::generate());
        let voucher = key.sign(&voucher_message(&invite, &identity.signing_key().public()));
        let joining = Op::Join { invite, voucher, first, reader: identity.reader_key(), label: String::new() };
        world.by(&Person { at: alice.at, identity }, joining).unwrap();
    }
    assert!(world.by(&alice, inviting).unwrap_err().to_string().contains("64 devices"));
}
