//! A server that forges the registry obtains no log's key.

use std::sync::{Arc, Mutex};

use vinelog_core::{Identity, LogId, SigningKey, encode};
use vinelog_registry::rows::{self, Device, Invite};
use vinelog_registry::{
    Answer, Caller, Claim, Fact, Founding, Id, Kind, Op, Question, Record, Ref, Role, SignedChange, voucher_message,
};

use crate::harness::{Net, User};
use crate::liar::{Liar, Passing};
use crate::wire::identity;

/// Alice has shared a log with a group that Bob is in. The server wants the key for a device of its own.
struct Scene {
    net: Net,
    alice: User,
    liar: Liar,
    network: Id,
    server: Identity,
    admin: Identity,
}

/// Rows to add to each answer about who lacks the key, the changes that are to prove them, and the device to name.
#[derive(Clone)]
struct Forgery {
    facts: Vec<Fact>,
    records: Vec<Record>,
    device: Caller,
}

impl Scene {
    fn new() -> Self {
        let net = Net::start();
        let (alice, _) = (net.member("alice"), net.member("bob"));
        for args in ["group create g", "create a", "share a g", "group add g bob", "sync"] {
            alice.ok(&args.split(' ').collect::<Vec<_>>());
        }
        let network = id(&net.json(&["registry", "list"])[0]["id"]);
        let (server, admin) =
            (identity(&net.data.join("server.json"), "identity"), identity(&net.home.join("identity.json"), "secret"));
        Self { liar: Liar::between(&alice, &net), alice, net, network, server, admin }
    }

    fn find(&self, name: &str, kind: Kind) -> Ref {
        let entries = self.net.json(&[&kind.to_string(), "list"]);
        id(&entries.iter().find(|entry| entry["name"] == name).unwrap()["id"]).of(kind, Founding::of(self.network).main)
    }

    fn sign(&self, user: Ref, key: &Identity, op: Op, cites: &[(Id, Id)]) -> Record {
        let signed = SignedChange::new(self.network, Some(user), &key.signing_key(), op);
        Record { signed, cites: [cites, &[(self.network, self.network)]].concat(), time_ms: 0 }
    }

    /// The server's own device, as a row that a change is said to have written for `user`.
    fn device_row(&self, user: Ref, change: Id) -> (Fact, Caller) {
        let key = self.server.signing_key().public();
        let device = Device { key, reader: self.server.reader_key(), first: key, label: String::new() };
        (rows::devices(&user).and(&key).set(change, &device), Caller { user, device: key })
    }

    /// Has the server's device join as `user`, by an invite that `inviter` signs as `author`.
    fn joining(&self, user: Ref, author: Ref, inviter: &Identity) -> Forgery {
        let (key, device) = (SigningKey::from_seed(&[1; 32]), self.server.signing_key().public());
        let invite = self.sign(
            author,
            inviter,
            Op::Invite { user, invite: Invite { key: key.public(), seconds: 9, first: None } },
            &[],
        );
        let (id, reader) = (invite.signed.id(), self.server.reader_key());
        let op = Op::Join {
            invite: id,
            voucher: key.sign(&voucher_message(&id, &device)),
            first: device,
            reader,
            label: String::new(),
        };
        let join = self.sign(user, &self.server, op, &[(user.registry, id)]);
        let (row, device) = self.device_row(user, join.signed.id());
        Forgery { facts: vec![row], records: vec![invite, join], device }
    }

    /// A user whom the server controls, and the true row of their device.
    fn accomplice(&self) -> (Identity, Fact, Caller) {
        let key = identity(&self.net.member("mallory").home.join("identity.json"), "secret");
        let caller = Caller { user: self.find("mallory@main", Kind::User), device: key.signing_key().public() };
        let joined = self.net.json(&["registry", "history"]).pop().unwrap();
        let label = self.net.json(&["device", "list", "mallory"])[0]["label"].as_str().unwrap().to_owned();
        let device = Device { key: caller.device, reader: key.reader_key(), first: caller.device, label };
        (key, rows::device(&caller).set(id(&joined["id"]), &device), caller)
    }

    /// Adds `member` to the group, by a change that `key` signs as `author`.
    fn adding(&self, (row, member): &(Fact, Caller), author: Ref, key: &Identity) -> Forgery {
        let (group, user) = (self.find("g@main", Kind::Group), member.user);
        let add = Op::Add { group, role: Role::Member, members: vec![user] };
        let record = self.sign(author, key, add, &[(group.registry, group.id), (row.registry, row.change)]);
        let edge = rows::edges(&group, Role::Member).and(&user).set(record.signed.id(), &user);
        Forgery { facts: vec![row.clone(), edge], records: vec![record], device: *member }
    }

    /// Returns whether any key was wrapped for the forged device.
    fn attempt(&self, forgery: Forgery, args: &[&str], message: &str) -> bool {
        let leaked = Arc::new(Mutex::new(false));
        let (seen, mut honest) = (leaked.clone(), Vec::<Fact>::new());
        let user = self.liar.lie(move |passing| match passing {
            Passing::Answer(Question::KeyWork(_), Answer { facts, claim: Claim::KeyWork { lacking, .. }, .. })
                if !*seen.lock().unwrap() =>
            {
                facts.extend(honest.iter().chain(&forgery.facts).cloned());
                lacking.push(forgery.device);
            }
            // The share and the group's true members are there to lean on.
            Passing::Answer(Question::Readers(_) | Question::List { .. }, answer) => {
                honest.extend(answer.facts.clone())
            }
            Passing::Records(records) => records.extend(forgery.records.clone()),
            Passing::Submitted(signed) => {
                let Op::Keys { wraps, .. } = signed.decode().unwrap().op else { return };
                *seen.lock().unwrap() |= wraps.iter().any(|wrap| wrap.to.device == forgery.device.device);
            }
            _ => {}
        });
        user.ok(&["info", "a"]);
        user.ok(&["group", "members", "g"]);
        let ended = user.run(args);
        assert!(message.is_empty() || (ended.code == Some(3) && ended.err.contains(message)), "{message}: {ended:?}");
        *leaked.lock().unwrap()
    }
}

pub fn id(json: &serde_json::Value) -> Id {
    json.as_str().unwrap().parse::<LogId>().unwrap().into()
}

#[test]
fn a_server_that_writes_itself_or_its_user_into_a_group_gets_no_key() {
    let scene = Scene::new();
    let (Founding { admin, server, .. }, (own_key, row, mallory)) = (Founding::of(scene.network), scene.accomplice());
    let (group, alice) = (scene.find("g@main", Kind::Group), scene.find("alice@main", Kind::User));
    let (itself, its_user) = (scene.device_row(server, scene.network), (row, mallory));
    for member @ (row, device) in [&itself, &its_user] {
        let edge = |change| rows::edges(&group, Role::Member).and(&device.user).set(change, &device.user);
        let unsigned =
            |edges: Vec<Fact>| Forgery { facts: [vec![row.clone()], edges].concat(), records: vec![], device: *device };
        let cases = [
            (unsigned(vec![]), "nobody shared it with"),
            (unsigned(vec![edge(group.id)]), "no signed change wrote"),
            (unsigned(vec![edge(Id([7; 32]))]), "cannot show a signed change"),
            (scene.adding(member, server, &scene.server), "not rightly signed"),
            (scene.adding(member, alice, &scene.server), "not rightly signed"),
            (scene.adding(member, mallory.user, &own_key), "not rightly signed"),
        ];
        for (forgery, message) in cases {
            assert!(!scene.attempt(forgery, &["append", "a", "secret"], message));
        }
    }
    assert!(!scene.attempt(
        scene.adding(&itself, admin, &scene.admin),
        &["append", "a", "secret"],
        "nobody shared it with"
    ));
    assert_eq!(scene.alice.size("a"), 0);
    scene.alice.fails(&["share", "a", "main@gv"], 2, "never get a log's key");

    // The same rows do get the key wrapped when an administrator signs them for a user, so the cases above can fail.
    assert!(scene.attempt(scene.adding(&its_user, admin, &scene.admin), &["share", "a", "g"], ""));
}

#[test]
fn a_server_that_swaps_a_users_key_gets_no_key_even_with_an_administrators_help() {
    let scene = Scene::new();
    let Founding { admin, server, .. } = Founding::of(scene.network);
    for user in ["bob@main", "alice@main"].map(|name| scene.find(name, Kind::User)) {
        let (row, device) = scene.device_row(user, user.id);
        let cases = [
            (Forgery { facts: vec![row], records: vec![], device }, "no signed change wrote"),
            (scene.joining(user, server, &scene.server), "not rightly signed"),
            (scene.joining(user, admin, &scene.server), "not rightly signed"),
            (scene.joining(user, admin, &scene.admin), "none of their devices invited"),
        ];
        for (forgery, message) in cases {
            assert!(!scene.attempt(forgery, &["share", "a", "g"], message));
        }
    }
}

#[test]
fn a_server_cannot_hand_the_writer_a_key_of_its_own_or_invent_an_answer() {
    let scene = Scene::new();
    let reader = identity(&scene.alice.home.join("identity.json"), "secret").reader_key();
    let user = scene.liar.lie(move |passing| {
        if let Passing::Answer(Question::Key(log), Answer { claim: Claim::Key { wrapped, .. }, .. }) = passing {
            let purpose = vinelog_core::epoch::Purpose::Epoch(log.id.into(), 0);
            *wrapped = Some(vinelog_core::epoch::Secret::generate().wrap(&reader, purpose));
        }
    });
    user.fails(&["append", "a", "secret"], 3, "is not the log's");

    scene.net.ok(&["user", "set", "bob", "--contact", "bob.example:80"]);
    let user = scene.liar.lie(|passing| {
        let Passing::Answer(_, answer) = passing else { return };
        for fact in answer.facts.iter_mut().filter(|fact| fact.value == encode(&"bob.example:80")) {
            fact.value = encode(&"evil.example:80");
        }
    });
    user.fails(&["group", "members", "g", "--contacts"], 3, "no signed change wrote");
    user.fails(&["user", "show", "bob"], 3, "no signed change wrote");
}
