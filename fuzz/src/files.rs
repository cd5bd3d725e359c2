//! Frames, and the segments and journals that are made of them.

use std::sync::{Arc, LazyLock};

use vinelog_client::{Client, Home, Log, Options};
use vinelog_core::tree::TimeSpan;
use vinelog_disk::{Appender, Disk, FileName, Folder, FrameFile, Group, Item};
use vinelog_store::{Sizes, Store};
use vinelog_testkit::SimDisk;

use crate::{Target, block_on, stored, stored_text};

/// It stands between the bodies of frames in an input.
const BETWEEN: &[u8] = b"\xfe\xed|\xfa\xce";
const MAX_SEED_FRAME_BYTES: usize = 5000;

/// The input is a whole file.
pub(crate) const FRAMES: Target = Target {
    name: "frames",
    run: |input| {
        let (disk, name) = (SimDisk::default(), FileName::list(&folder("server/values"), "values").unwrap()[0]);
        disk.create(&name.to_string()).unwrap().write_at(0, input).unwrap();
        let file = FrameFile::open(&disk, name).unwrap();
        let before = bodies(&file);
        let mut appender = Appender::resume(file.clone(), 0).unwrap();
        appender.commit(&mut group(b"next")).unwrap();
        let mut after = bodies(&file);
        assert!(after.pop().unwrap() == b"next" && before.starts_with(&after));
        !after.is_empty()
    },
    seeds: || {
        let name = FileName::list(&folder("server/values"), "values").unwrap()[0];
        vec![std::fs::read(stored(&format!("server/values/{name}"))).unwrap()[..600].to_vec()]
    },
};

/// The input is the frames of the one segment beside a real catalog.
pub(crate) const SEGMENTS: Target = Target {
    name: "segments",
    run: |input| {
        let disk = SimDisk::default();
        for name in FileName::list(&folder("server/logs"), "catalog").unwrap() {
            let content = std::fs::read(stored(&format!("server/logs/{name}"))).unwrap();
            disk.create(&name.to_string()).unwrap().write_at(0, &content).unwrap();
        }
        write(&disk, "segment", input);
        let Ok((store, _)) = Store::rebuild(Arc::new(disk), Sizes::for_disk(1 << 30)) else { return false };
        let _ = store.audit();
        let can_read = |log: &Arc<vinelog_store::Log>| {
            let Ok(view) = store.view(log) else { return false };
            let _ = (view.locate(0, TimeSpan::at(1)), view.consistency(1, log.size()));
            view.read(view.first()..log.size(), log.size()).is_ok()
        };
        let has_read = store.logs().iter().filter(|log| can_read(log)).count() > 0;
        store.maintain(u64::MAX).is_ok() && has_read
    },
    seeds: || seeds("server/logs", "segment"),
};

/// The input is the frames of the journal of a real home's log.
pub(crate) const JOURNAL: Target = Target {
    name: "journal",
    run: |input| {
        static LOG: LazyLock<Log> = LazyLock::new(|| {
            let client = Client::with(Options::new(Home::at(stored("admin"))).on_notice(drop)).unwrap();
            client.backlogs().unwrap().remove(0).0
        });
        LazyLock::force(&REAL_JOURNAL);
        let (log, disk) = (&*LOG, folder(&journal()));
        FileName::list(&disk, "journal").unwrap().iter().for_each(|name| disk.remove(&name.to_string()).unwrap());
        write(&disk, "journal", input);
        log.backlog().is_ok() && block_on(log.resend_set_aside()).is_ok() && log.backlog().is_ok()
    },
    seeds: || REAL_JOURNAL.clone(),
};

static REAL_JOURNAL: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| seeds(&journal(), "journal"));

fn journal() -> String {
    format!("admin/logs/{}/journal", stored_text("id"))
}

fn folder(path: &str) -> Folder {
    Folder::create(stored(path)).unwrap()
}

fn group(input: &[u8]) -> Group {
    let (mut group, mut rest) = (Group::default(), input);
    while let Some(at) = rest.windows(BETWEEN.len()).position(|window| window == BETWEEN) {
        group.push(&[&rest[..at]]);
        rest = &rest[at + BETWEEN.len()..];
    }
    group.push(&[rest]);
    group
}

fn write(disk: &dyn Disk, kind: &'static str, input: &[u8]) {
    Appender::create(disk, FileName::new(kind, 0, 0).unwrap(), |file| file.append(&mut group(input)).map(drop))
        .unwrap();
}

fn bodies(file: &FrameFile) -> Vec<Vec<u8>> {
    let (mut scanner, mut bodies) = (file.scan(0, u64::MAX).unwrap(), Vec::new());
    while let Some(item) = scanner.next_item().unwrap() {
        if let Item::Frame { body, .. } = item {
            bodies.push(body.to_vec());
        }
    }
    bodies
}

/// A real file, without its large frames.
fn seeds(path: &str, kind: &'static str) -> Vec<Vec<u8>> {
    let disk = folder(path);
    let mut all = bodies(&FrameFile::open(&disk, FileName::list(&disk, kind).unwrap()[0]).unwrap());
    all.retain(|body| body.len() < MAX_SEED_FRAME_BYTES);
    vec![all.join(BETWEEN)]
}
