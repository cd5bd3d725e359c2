//! What earlier versions wrote opens, whole. `tests/stored/make` says what is in each archive.

use std::process::Command;

use crate::harness::{Net, User, files, has_programs, numbers};

#[test]
fn everything_in_each_archive_is_read() {
    if !has_programs(&["faketime"]) {
        return;
    }
    let mut archives = files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored").as_ref());
    archives.retain(|file| file.extension().is_some_and(|extension| extension == "gz"));
    assert!(!archives.is_empty());
    for archive in archives {
        let mut net = Net::unstarted();
        assert!(Command::new("tar").arg("-xzf").arg(archive).args(["-C", &net.path("")]).status().unwrap().success());
        // Values and invites expire, so the clocks are set back to an hour after it was made.
        let age = std::fs::metadata(net.path("token")).unwrap().modified().unwrap().elapsed().unwrap();
        let then = |user: User| user.with_clock_off(3600 - age.as_secs() as i64);
        (net.data, net.admin) = (net.path("server").into(), then(User::at(net.path("admin"))));
        net.restart();
        let home = |name| then(User::at(net.path(name))).through(&net.address);
        let text = |name| std::fs::read_to_string(net.path(name)).unwrap().trim().to_owned();
        let (admin, ann) = (home("admin"), home("ann"));

        assert_eq!(ann.ok(&["read", "private", "--cursor", "mine"]), numbers(101..=601));
        assert_eq!(admin.ok(&["append", "private", "603"]), "603\n");
        assert_eq!(admin.ok(&["read", "private"]), numbers(1..=603));
        assert_eq!(admin.json(&["info", &text("id")])[0]["meta"]["unit"], "C");
        assert_eq!(admin.ok(&["check", &net.path("receipt"), "--log", &text("id")]), "7\n");
        let since = net.stranger("stranger").ok(&["read", "public", "--since", "2024-01-02T00:00:00Z"]);
        assert_eq!(since.lines().map(|row| &row[row.len() - 6..]).collect::<Vec<_>>(), ["\"v\":1}", "\"v\":3}"]);
        let kept = admin.ok(&["read", "trimmed"]);
        assert!(numbers(2..=1000).ends_with(&kept) && kept.ends_with("999\n1000\n"));
        ["private", "public", "trimmed"].into_iter().for_each(|log| _ = admin.ok(&["verify", log]));
        admin.run(&["read", "deleted"]).expect(4);

        assert_eq!(admin.ok(&["group", "members", "staff"]), "ann@main\n");
        admin.pipe(&["user", "auth", "ann"], "a long secret").expect(0);
        home("bob").ok(&["join", &text("invite")]);
        home("bob").run(&["read", "private"]).expect(5);
        assert_eq!(ann.ok(&["kv", "get", "mode"]), "eco\n");
        assert_eq!(ann.mail(), ["waiting\n"]);

        let gateway = admin.spawn(&["gateway", "--listen", "127.0.0.1:0", "--no-link"]);
        let url = format!("{}v1/logs/private/records/7", gateway.line().strip_prefix("ready ").unwrap());
        assert!(ureq::get(url).header("Authorization", format!("Bearer {}", text("token"))).call().is_ok());
    }
}
