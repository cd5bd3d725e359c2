//! Users, devices, groups and registries, through the command.

use serde_json::json;

use crate::harness::{Net, files, find_text};

#[test]
fn joining_takes_one_pasted_invite_that_works_once() {
    let (mut net, other) = (Net::start(), Net::start());
    let (invite, alice) = (net.ok(&["user", "add", "Alice"]), net.newcomer("alice"));
    assert_eq!(invite.lines().count(), 1);
    alice.fails(&["join", &invite[..invite.len() - 9]], 2, "not a whole invite");
    alice.fails(&["join", &invite.replacen('1', "2", 1)], 2, "format version 2");
    other.fails(&["join", &invite], 2, "another network");
    net.newcomer("misled").fails(&["join", &invite, "--server", &other.address], 3, "pinned");
    net.fails(&["join", &invite], 2, "admin@main already");

    let wrapped = format!(" {}\r\n{}", &invite[..80], &invite[80..]);
    assert_eq!(alice.pipe(&["join", "-"], wrapped).expect(0).out, "Alice@main\n");
    assert_eq!(alice.ok(&["join", &invite]), "Alice@main\n");
    net.newcomer("thief").fails(&["join", &invite], 5, "was used");
    net.fails(&["user", "invite", "alice"], 5, "has joined");
    net.restart();
    assert_eq!(alice.ok(&["user", "whoami"]), "Alice@main\n");
    assert_eq!(alice.ok(&["user", "list"]), "admin@main\nAlice@main\n");

    let secret = std::fs::read_to_string(alice.home.join("identity.json")).unwrap();
    assert_eq!(find_text(&net.data, secret.split('"').find(|part| part.len() == 64).unwrap()), None);
}

#[test]
fn an_invite_expires_and_can_be_replaced() {
    let net = Net::start();
    let (old, bob) = (net.ok(&["user", "add", "bob", "--expires", "1s"]), net.newcomer("bob"));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    bob.fails(&["join", &old], 5, "expired");
    bob.fails(&["create", "a"], 5, "vinelog join");
    let new = net.ok(&["user", "invite", "bob"]);
    bob.fails(&["join", &old], 5, "withdrawn");
    bob.ok(&["join", &new]);
    net.fails(&["user", "add", "carol", "--expires", "2y"], 2, "365 days");
    net.fails(&["user", "add", "carol", "--expires", "5M"], 2, "minutes or months");
}

#[test]
fn any_name_is_refused_at_once_or_survives_everything() {
    let mut net = Net::start();
    let longest = "é".repeat(127);
    let scripts = ["Zoë Straße", "好/名.字", "👩\u{200d}🔬", "İ", longest.as_str()];
    let names = [&scripts[..], &["../../x", "-rf", "a,b;c", "=1+1", "'\"$(x)`\\", "%00"]].concat();
    net.ok(&["group", "create", "all"]);
    for (n, name) in names.iter().enumerate() {
        let (registry, full) = (format!("{name}{n:x}"), format!("{name}@{name}{n:x}"));
        net.ok(&["registry", "create", "--", &registry]);
        let user = net.newcomer(&n.to_string());
        assert_eq!(user.ok(&["join", &net.ok(&["user", "add", "--", &full])]), format!("{full}\n"));
        net.ok(&["group", "add", "--", "all", &full]);
        user.ok(&["create", "--", &format!("{name}.")]);
        assert_eq!(user.ok(&["list"]), format!("{name}.@{registry}\n"));
    }
    net.restart();
    let mut members: Vec<String> =
        net.ok(&["group", "members", "all"]).lines().map(|line| line.split('@').next().unwrap().into()).collect();
    members.retain(|name| !names.contains(&name.as_str()));
    assert_eq!((members.len(), net.ok(&["group", "members", "all"]).lines().count()), (0, names.len()));

    for same in ["ZOE\u{308} STRASSE@zoë strasse0", "zoë straße@ZOË STRAßE0"] {
        net.fails(&["user", "add", same], 1, "Zoë Straße@Zoë Straße0 exists already");
        net.fails(&["group", "create", same], 1, "exists already");
        net.ok(&["group", "has", "ALL", same]);
    }
    for bad in ["", " a", "a\nb", "a@b@c", "a*", "a\u{202e}b", "al\u{200b}ice", &"x".repeat(256), &"ab".repeat(32)] {
        for command in [["user", "add"], ["group", "create"], ["registry", "create"]] {
            net.fails(&[command[0], command[1], bad], 2, "not a valid name");
        }
    }
    net.fails(&["user", "add", "a@nowhere"], 4, "there is no registry nowhere");
    net.fails(&["user", "add", "a@gv"], 5, "only registries and servers");
}

#[test]
fn the_registry_describes_itself() {
    let net = Net::start();
    net.ok(&["group", "create", "lab@gv"]);
    assert_eq!(net.ok(&["registry", "list"]), "gv\nlab\nmain\n");
    for registry in ["gv@gv", "main@gv", "lab@gv"] {
        assert_eq!(net.ok(&["group", "members", registry]), "server-1@gv\n");
        assert_eq!(net.ok(&["group", "members", registry, "--as", "owner"]), "admin@main\n");
        net.fails(&["group", "remove", registry, "admin", "--as", "owner"], 5, "last administrator");
        net.fails(&["group", "remove", registry, "server-1@gv"], 5, "last server");
        net.fails(&["group", "add", registry, "admin"], 2, "not a server");
    }
    net.fails(&["user", "remove", "admin"], 5, "last administrator");
    net.fails(&["user", "remove", "server-1@gv"], 5, "server");
    net.fails(&["registry", "delete", "main"], 5, "cannot be deleted");

    let old = net.member("old@lab");
    net.ok(&["group", "add", "lab@gv", "old@lab", "--as", "owner"]);
    old.ok(&["user", "add", "hired"]);
    net.fails(&["group", "delete", "lab@gv"], 5, "still has a user");
    ["old@lab", "hired@lab"].iter().for_each(|name| drop(net.ok(&["user", "remove", name])));
    net.ok(&["registry", "delete", "lab"]);
    net.fails(&["user", "add", "a@lab"], 4, "there is no registry lab");
    net.ok(&["registry", "create", "lab"]);
    net.member("hired@lab");
    assert_eq!(net.ok(&["user", "list", "lab"]), "hired@lab\n");
}

#[test]
fn strangers_register_themselves_while_a_registry_is_open() {
    let net = Net::start();
    let invite = net.ok(&["registry", "create", "town", "--open"]);
    let [ann, guest, late] = ["ann", "guest", "late"].map(|home| net.newcomer(home));
    assert_eq!(ann.ok(&["join", &invite, "--name", "ann"]), "ann@town\n");
    guest.fails(&["join", &invite, "--name", "ANN"], 1, "exists already");
    guest.fails(&["join", &invite, "--name", "intruder@main"], 2, "not a name in this registry");
    assert!(guest.ok(&["join", &invite]).starts_with("guest-"));
    ann.ok(&["create", "a"]);
    ann.fails(&["create", "a@main"], 5, "administrators");
    net.ok(&["registry", "close", "town"]);
    late.fails(&["join", &invite], 5, "no longer open");
    ann.ok(&["append", "a", "still here"]);
}

#[test]
fn groups_nest_across_registries_and_a_service_is_a_group_with_addresses() {
    let net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let (web, _) = (net.member("web@lab"), net.member("bob"));
    ["outer", "inner@lab"].iter().for_each(|group| drop(net.ok(&["group", "create", group])));
    net.fails(&["group", "add", "outer", "bob", "nobody"], 4, "there is no user or group nobody");
    assert_eq!(net.run(&["group", "has", "outer", "bob"]).expect(4).out, "no\n");
    net.ok(&["group", "add", "outer", "inner@lab", "bob"]);
    net.ok(&["group", "add", "inner@lab", "outer", "web@lab", "bob"]);
    web.ok(&["user", "set", "web", "--contact", "10.0.0.7:80"]);
    web.fails(&["user", "set", "web", "--contact", "a\tb"], 2, "control character");
    net.ok(&["user", "set", "web@lab", "--inboxes", "server-1", "--forward", "bob, outer"]);
    net.fails(&["user", "set", "web@lab", "--contact", "", "--inboxes", "bob@main"], 4, "there is no server bob@main");

    let shown = &net.json(&["user", "show", "web@lab"])[0];
    assert_eq!(
        json!([shown["contact"], shown["inboxes"], shown["forward"]]),
        json!(["10.0.0.7:80", ["server-1@gv"], ["bob@main", "outer@main"]])
    );
    assert_eq!(net.ok(&["group", "has", "outer", shown["id"].as_str().unwrap()]), "yes\n");
    assert_eq!(net.ok(&["group", "members", "outer"]), "bob@main\ninner@lab\n");
    assert_eq!(net.ok(&["group", "members", "outer", "--all", "--contacts"]), "bob@main\nweb@lab\t10.0.0.7:80\n");
    net.run(&["group", "remove", "outer", "bob"]).expect(0).saying("still in outer");
    net.fails(&["group", "remove", "outer", "inner@lab", "bob"], 4, "bob@main is not a direct member");
    net.ok(&["user", "remove", "bob"]);
    assert_eq!(net.ok(&["group", "members", "outer", "--all"]), "web@lab\n");
}

#[test]
fn a_registry_that_cannot_be_read_is_never_a_no() {
    let mut net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let (bob, carol) = (net.member("bob"), net.member("carol"));
    ["outer", "inner@lab"].iter().for_each(|group| drop(net.ok(&["group", "create", group])));
    net.ok(&["group", "add", "outer", "inner@lab", "carol"]);
    net.ok(&["group", "add", "inner@lab", "bob"]);
    net.ok(&["create", "a"]);
    net.ok(&["share", "a", "outer"]);
    let lab = net.json(&["registry", "list"])[1]["id"].as_str().unwrap().to_owned();
    net.stop();
    let file = files(&net.data).into_iter().find(|file| file.to_str().unwrap().contains(&lab)).unwrap();
    std::fs::write(&file, "").unwrap();
    assert!(net.run(&["fsck", "--data", net.data.to_str().unwrap()]).expect(3).out.contains("lab@gv"));

    net.restart();
    net.fails(&["group", "has", "outer", "bob"], 6, "could not find out");
    net.fails(&["group", "members", "outer", "--all"], 6, "could not find out");
    net.fails(&["user", "show", "x@lab"], 6, "could not find out");
    bob.fails(&["read", "a"], 6, "could not find out");
    net.ok(&["group", "has", "outer", "carol"]);
    carol.ok(&["read", "a"]);
    net.member("dave");
    net.fails(&["append", "a", "under which key?"], 7, "could not find out");
}

#[test]
fn guessing_a_password_is_throttled_and_locks_out_nobody_else() {
    let mut net = Net::start();
    let (alice, guesser) = (net.member("alice"), net.member("guesser"));
    net.pipe(&["user", "auth", "alice"], "\n").expect(5);
    alice.pipe(&["user", "passwd"], "\n").expect(2);
    alice.pipe(&["user", "passwd"], "open sesame\n").expect(0);
    net.restart();
    let before = net.server().resident_bytes();
    let guesses: Vec<_> = (0..24).map(|_| guesser.spawn(&["user", "auth", "alice"])).collect();
    guesses.iter().for_each(|guess| guess.write("guess\n"));
    let codes: Vec<_> = guesses.into_iter().map(|guess| guess.wait().code.unwrap()).collect();
    let tried = codes.iter().filter(|code| **code == 5).count();
    assert!((5..12).contains(&tried) && codes.iter().all(|code| [5, 6].contains(code)), "{codes:?}");
    assert!(net.server().resident_bytes().saturating_sub(before) < 150_000_000);
    net.pipe(&["user", "auth", "alice"], "open sesame\r\n").expect(0);
    assert_eq!(find_text(&net.data, "open sesame"), None);
}

#[test]
fn administrators_list_who_signed_each_change() {
    let net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let (alice, _) = (net.member("alice"), net.member("far@lab"));
    alice.ok(&["group", "create", "g"]);
    alice.ok(&["group", "add", "g", "far@lab", "--as", "friend"]);
    net.ok(&["user", "remove", "alice"]);
    let history: Vec<_> = net
        .json(&["registry", "history"])
        .iter()
        .map(|event| format!("{} {}", event["author"], event["change"]).replace('"', ""))
        .collect();
    assert!(history[2].starts_with("alice@main joined"));
    let expected = [
        "admin@main founded the network on server-1@gv",
        "admin@main added the user alice@main",
        "alice@main created the group g@main",
        "alice@main added far@lab to g@main as friend",
        "admin@main deleted the user alice@main",
    ];
    assert_eq!([&history[..2], &history[3..]].concat(), expected);
}

#[test]
fn invites_end_with_their_makers_rights() {
    let net = Net::start();
    let deputy = net.member("deputy");
    net.ok(&["group", "add", "main@gv", "deputy", "--as", "owner"]);
    let invites = [deputy.ok(&["user", "add", "hire"]), deputy.ok(&["registry", "open", "main"])];
    net.ok(&["group", "remove", "main@gv", "deputy", "--as", "owner"]);
    invites.iter().for_each(|invite| net.newcomer("kept").fails(&["join", invite], 5, "no longer has the right"));
    net.newcomer("hire").ok(&["join", &net.ok(&["user", "invite", "hire"])]);
}

#[test]
fn the_memory_of_password_checks_is_given_back() {
    let net = Net::start();
    let users: Vec<_> = (0..12).map(|number| (format!("user{number}"), net.member(&format!("user{number}")))).collect();
    users.iter().for_each(|(_, user)| drop(user.pipe(&["user", "passwd"], "open sesame\n").expect(0)));
    let before = net.server().resident_bytes();
    let checks: Vec<_> = users.iter().map(|(name, user)| user.spawn(&["user", "auth", name])).collect();
    checks.iter().for_each(|check| check.write("open sesame\n"));
    checks.into_iter().for_each(|check| drop(check.wait().expect(0)));
    let grown = net.server().resident_bytes().saturating_sub(before);
    assert!(grown < 19 << 20, "{grown}");
}
