//! Registries on several servers.

use super::disk::Disk;
use super::fleet::Fleet;
use crate::harness::{eventually, files, numbers};

#[test]
fn any_server_takes_a_change_the_next_shows_it_and_a_name_has_one_winner() {
    let net = Fleet::start(4);
    let others = [net.member("alice"), net.member("bob"), net.member("carol"), net.member("dave")];
    for round in 0..8 {
        let name = format!("name {round}");
        let claims: Vec<_> =
            (0..4).map(|at| others[at].through(&net.servers[at].address).spawn(&["group", "create", &name])).collect();
        let mut codes: Vec<_> = claims.into_iter().map(|claim| claim.wait().code).collect();
        codes.sort();
        assert_eq!(codes, [0, 1, 1, 1].map(Some));

        let (here, there) = (net.at(round % 4), others[0].through(&net.servers[(round + 1) % 4].address));
        here.ok(&["group", "add", &name, "bob"]);
        assert_eq!(there.run(&["group", "has", &name, "bob"]).expect(0).err, "");
        here.ok(&["group", "remove", &name, "bob"]);
        there.run(&["group", "has", &name, "bob"]).expect(4);
    }
}

#[test]
fn editing_its_group_moves_a_registry_and_rights_reach_across_servers() {
    let mut net = Fleet::start(4);
    net.ok(&["registry", "create", "lab", "--on", "d"]);
    let eve = net.member("eve@lab");
    for args in [
        "group create team@lab",
        "group add team@lab eve@lab",
        "group create all",
        "group add all team@lab",
        "create a",
        "share a all",
    ] {
        net.ok(&args.split(' ').collect::<Vec<_>>());
    }
    net.fill("a", 1..=20);
    assert_eq!((eve.ok(&["read", "a@main"]), net.holding("lab")), (numbers(1..=20), "D".into()));

    net.ok(&["group", "add", "lab@gv", "a@gv"]);
    net.ok(&["group", "remove", "lab@gv", "d@gv"]);
    net.wait_holding("lab", "A");
    assert_eq!(files(&net.servers[3].data.join("registry")).len(), 1);
    net.ok(&["group", "remove", "main@gv", "b@gv"]);
    net.wait_holding("main", "ACD");
    net.ok(&["group", "add", "lab@gv", "b@gv", "c@gv"]);
    net.wait_holding("lab", "ABC");

    net.wipe(0);
    net.rejoin(0, &[]);
    net.wait_holding("lab", "ABC");
    let follower = eve.spawn(&["read", "a@main", "--follow", "--from", "20"]);
    follower.expect_numbers(20..=20);
    net.ok(&["group", "remove", "team@lab", "eve@lab"]);
    follower.wait().expect(5).saying("not shared");
}

#[test]
fn a_server_that_was_away_for_long_or_whose_files_are_damaged_gets_the_registries_anew() {
    let mut net = Fleet::start(3);
    net.kill(2);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = net.client();
        // Raft keeps the last thousand entries before a snapshot.
        let make = async |first: u32| {
            for number in (first..2100).step_by(8) {
                client.create_group(&format!("g{number}")).await.unwrap();
            }
        };
        futures::future::join_all((0..8).map(make)).await;
    });
    net.restart(2);
    eventually("c has caught up", || !net.ok(&["server", "list"]).contains("behind"));

    net.kill(1);
    files(&net.servers[1].data.join("registry")).iter().for_each(|file| std::fs::write(file, "rot").unwrap());
    net.restart(1);
    ["gv", "main"].iter().for_each(|registry| net.wait_holding(registry, "ABC"));
    net.kill(0);
    net.patiently(&["group", "add", "g7", "admin"]);
    assert_eq!(net.at(1).ok(&["group", "list"]).lines().count(), 2100);
}

#[test]
fn what_a_server_kept_of_a_registry_that_is_out_of_reach_gives_no_removed_right_and_admits_no_change() {
    let mut net = Fleet::start(3);
    net.ok(&["registry", "create", "lab", "--on", "c"]);
    let (eve, fay) = (net.member("eve@lab"), net.member("fay@lab"));
    net.ok(&["group", "create", "team"]);
    net.ok(&["group", "add", "team", "fay@lab", "--as", "owner"]);
    net.ok(&["create", "a"]);
    net.ok(&["share", "a", "eve@lab"]);
    net.fill("a", 1..=3);
    let (eve, fay) = (eve.through(&net.servers[0].address), fay.through(&net.servers[0].address));
    let log = tokio::runtime::Runtime::new().unwrap();
    let opened = log.block_on(eve.client().log("a@main")).unwrap();
    assert_eq!(log.block_on(opened.info()).unwrap().size, 3);
    net.ok(&["user", "remove", "eve@lab"]);
    fay.ok(&["group", "add", "team@main", "admin@main"]);

    net.kill(2);
    assert_eq!(log.block_on(opened.info()).unwrap_err().kind(), vinelog_client::ErrorKind::TryLater);
    fay.run(&["group", "remove", "team@main", "admin@main"]).expect(6).saying("whose majority does not answer");
    net.ok(&["group", "has", "team", "admin"]);
}

#[test]
fn a_registry_whose_only_server_is_restored_goes_on_from_its_copy_when_an_administrator_says_so() {
    let mut net = Fleet::start(3);
    net.ok(&["registry", "create", "lab", "--on", "c"]);
    ["a@lab", "b"].iter().for_each(|log| drop((net.ok(&["create", log]), net.ok(&["append", log, "1"]))));
    net.kill(2);
    net.rejoin(2, &[]);
    net.fails(&["read", "a@lab"], 6, "lab@gv has no server left");
    assert!(net.run(&["trust", "*"]).expect(6).out.contains("b@main: accepted"));
    net.fails(&["group", "add", "lab@gv", "a@gv"], 2, "a@gv has no sound copy");
    net.fails(&["group", "add", "lab@gv", "a@gv", "c@gv"], 2, "add one first");
    net.ok(&["group", "add", "lab@gv", "c@gv"]);
    assert_eq!(net.patiently(&["read", "a@lab"]), "1\n");
    net.ok(&["group", "add", "lab@gv", "a@gv", "b@gv"]);
    net.wait_holding("lab", "ABC");
}

#[test]
fn a_registry_whose_voter_was_replaced_says_how_to_go_on_and_holds_up_no_other() {
    let mut net = Fleet::new(None, &["--stale-rights", "1s"]).grown_to(3);
    net.ok(&["registry", "create", "lab", "--on", "b,c"]);
    net.ok(&["registry", "create", "zoo"]);
    let keeper = net.member("keeper@zoo");
    keeper.ok(&["create", "a"]);
    keeper.ok(&["append", "a", "1"]);
    net.wait_holding("lab", "Bc");
    net.wipe(1);
    net.rejoin(1, &[]);
    net.fails(&["group", "create", "team@lab"], 6, "stop c@gv, run `vinelog server recover`");
    let read = keeper.run(&["read", "a"]).expect(0);
    assert_eq!((&read.out[..], &read.err[..]), ("1\n", ""));

    net.kill(2);
    net.ok(&["server", "recover", "--data", net.servers[2].data.to_str().unwrap()]);
    net.restart(2);
    net.patiently(&["group", "create", "team@lab"]);
    net.wait_holding("lab", "bC");
}

/// A leader that could still save its vote won each election, and then failed at the first change.
#[test]
fn a_registry_takes_changes_whichever_disk_is_full() {
    let mut net = Fleet::new(None, &[]);
    let Some(disks) = (0..3).map(|_| Disk::new()).collect() else { return };
    net.disks = disks;
    let net = net.grown_to(3);
    net.wait_holding("main", "ABC");
    for (at, disk) in net.disks.iter().enumerate() {
        disk.fill();
        for number in 0..60 {
            let name = format!("group-{at}-{number}");
            // A change that was in doubt may have been made.
            eventually("the group is made", || {
                net.run(&["group", "create", &name]).code == Some(0)
                    || net.run(&["group", "members", &name]).code == Some(0)
            });
        }
        disk.make_room();
    }
}
