//! `kill -9`, of the server and of the writer. Power cuts are tested on a simulated disk, in the store and the journal.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures::future::try_join_all;
use vinelog_client::{Client, Home, NewLog, Options};
use vinelog_disk::{FileName, Folder, FrameFile, Item, Redo};

use crate::harness::{Net, eventually, files, numbers};

#[test]
fn writer_and_followers_ride_out_a_server_that_keeps_dying() {
    let (mut net, mut rng) = (Net::start(), fastrand::Rng::with_seed(1));
    net.ok(&["create", "a"]);
    let followers = ["a", "a*"].map(|source| net.spawn(&["read", source, "--follow", "--from", "1"]));
    let writer = net.spawn(&["append", "a"]);
    for round in 0..8 {
        writer.write(&numbers(round * 2000 + 1..=round * 2000 + 1));
        followers.iter().for_each(|follower| {
            follower.expect_numbers((round * 2000).saturating_sub(1998).max(1)..=round * 2000 + 1)
        });
        writer.write(&numbers(round * 2000 + 2..=round * 2000 + 2000));
        std::thread::sleep(Duration::from_millis(rng.u64(..60)));
        net.restart();
    }
    writer.wait().expect(0);
    for follower in followers {
        follower.expect_numbers(14_002..=16_000);
        assert_eq!(follower.terminate().expect(0).out, "");
    }
    assert_eq!(net.ok(&["verify", "a"]), "a@main: 16000 records verified\n");
    net.stop();
    net.ok(&["fsck", "--data", net.data.to_str().unwrap()]);
}

#[test]
fn a_killed_writer_keeps_what_was_acknowledged_and_never_forks() {
    let (net, mut rng) = (Net::start(), fastrand::Rng::with_seed(2));
    net.ok(&["create", "a"]);
    let mut size = 0;
    for _ in 0..8 {
        let writer = net.spawn(&["append", "a", "--json"]);
        writer.write(&numbers(size + 1..=size + 9000));
        let acknowledged = rng.u64(1..3000);
        (0..acknowledged).for_each(|_| drop(writer.line()));
        drop(writer);
        assert_eq!(net.run(&["sync"]).expect(0).err, "");
        assert!(net.size("a") >= size + acknowledged);
        size = net.size("a");
    }
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=size));
}

#[test]
fn a_killed_import_goes_on_where_it_stopped() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let rows: String = (1..=6000).map(|n| format!("2024-01-01T00:00:00Z,{},{}\n", n / 3, "x".repeat(500))).collect();
    let file = net.file("rows.csv", format!("time,v,pad\n{rows}"));
    // A small journal makes the import wait for the server, so that it is caught midway.
    let import = net.with("VINELOG_JOURNAL_LIMIT", "4kB").spawn(&["import", "a", &file]);
    eventually("the import has begun", || net.size("a") > 0);
    drop(import);
    let report = &net.json(&["import", "a", &file])[0];
    assert!(report["skipped"] != 0 && report["imported"] != 0, "{report}");
    let log = net.ok(&["read", "a"]);
    assert_eq!(log.lines().count(), 6000);
    assert!((1..).zip(log.lines()).all(|(n, row)| row.contains(&format!(r#""v":{},"#, n / 3))));
}

#[tokio::test(flavor = "multi_thread")]
async fn journals_that_shared_a_sync_are_whole_after_losing_all_that_they_did_not_sync_themselves() {
    let net = Net::start();
    let client = Client::with(Options::new(Home::at(&net.home))).unwrap();
    let open = async |number| client.create(&format!("log{number}"), NewLog::default()).await?.writer().await;
    let (writers, folder, mut size) = (try_join_all((0..12).map(open)).await.unwrap(), net.home.join("redo"), 0);
    let (path, content) = loop {
        size += 1;
        assert!(size < 50, "no sync was shared");
        try_join_all(writers.iter().map(|writer| writer.append(size.to_string()))).await.unwrap();
        let path = std::fs::read_dir(&folder).into_iter().flatten().next().map(|file| file.unwrap().path());
        if let Some(found) = path.filter(|_| size > 5).and_then(|path| Some((path.clone(), std::fs::read(path).ok()?)))
        {
            break found;
        }
    };
    try_join_all(writers.into_iter().map(|writer| writer.close())).await.unwrap();
    assert!(files(&folder).is_empty(), "closing the writers retires the redo file");

    std::fs::write(path, content).unwrap();
    let disk = Folder::create(&folder).unwrap();
    let redo = FrameFile::open(&disk, FileName::list(&disk, Redo::KIND).unwrap()[0]).unwrap();
    let (mut frames, mut lost) = (redo.scan(0, u64::MAX).unwrap(), 0);
    while let Some(Item::Frame { body, .. }) = frames.next_item().unwrap() {
        let (offset, rest) = body.split_first_chunk().unwrap();
        let (journal, bytes) = rest.split_at(rest.iter().position(|byte| *byte == 0).unwrap());
        let journal = vinelog_disk::open_private(&net.home.join(str::from_utf8(journal).unwrap())).unwrap();
        journal.write_all_at(&vec![0; bytes.len() - 1], u64::from_le_bytes(*offset)).unwrap();
        lost += 1;
    }
    assert!(lost > 1);
    for log in (0..12).map(|number| format!("log{number}")) {
        let appended = net.run(&["append", &log, "last"]).expect(0);
        assert_eq!((appended.out, appended.err), (format!("{}\n", size + 1), String::new()));
    }
    assert!(files(&folder).is_empty());
}
