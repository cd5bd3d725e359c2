//! Files that share a sync, under power cuts and failed calls.

use std::io;

use vinelog_disk::{Appender, FileName, FrameFile, Group, Item, Redo, Replayed};
use vinelog_testkit::{SimDisk, for_seeds};

const FILES: usize = 3;

/// Appends each file's next serial numbers, and makes them durable in every way that there is.
fn write(disk: &SimDisk, rng: &mut fastrand::Rng, durable: &mut [u8; FILES]) -> io::Result<()> {
    let create = |number| Appender::create(disk, FileName::new("test", number, 0)?, |_| Ok(()));
    let (mut files, mut written) = ((0..FILES as u32).map(create).collect::<io::Result<Vec<_>>>()?, [0; FILES]);
    for _ in 0..2 {
        let mut redo = Redo::create(disk)?;
        for _ in 0..5 {
            for at in (0..rng.u8(1..6)).map(|_| rng.usize(..FILES)).collect::<Vec<_>>() {
                let mut group = Group::default();
                group.push(&[&vec![written[at]; rng.usize(1..3000)]]);
                files[at].append(&mut group)?;
                written[at] += 1;
            }
            match rng.u8(..6) {
                0 => {}
                1 => {
                    files[0].sync()?;
                    durable[0] = written[0];
                }
                _ => {
                    redo.sync(&mut Vec::from_iter(files.iter_mut().map(|file| (String::new(), file))))?;
                    *durable = written;
                }
            }
        }
        replay(disk)?;
    }
    Ok(())
}

fn replay(disk: &SimDisk) -> io::Result<()> {
    for name in FileName::list(disk, Redo::KIND)? {
        let Replayed { mut failed, is_damaged } = Redo::replay(disk, name, disk)?;
        assert!(!is_damaged, "a torn tail passed for damage");
        failed.pop().map_or(Ok(()), |(_, error)| Err(error))?;
    }
    Ok(())
}

fn check(disk: &SimDisk, durable: [u8; FILES]) {
    replay(disk).unwrap();
    let mut found = [0; FILES];
    for name in FileName::list(disk, "test").unwrap() {
        let file = Appender::resume(FrameFile::open(disk, name).unwrap(), 0).unwrap();
        let (mut scanner, next) = (file.file().scan(0, file.end()).unwrap(), &mut found[name.number as usize]);
        while let Some(item) = scanner.next_item().unwrap() {
            assert!(matches!(item, Item::Frame { body, .. } if body[0] == *next), "frame {next} of {name}");
            *next += 1;
        }
    }
    assert!(found.iter().zip(&durable).all(|(found, durable)| found >= durable), "{found:?} of {durable:?}");
    assert_eq!(FileName::list(disk, Redo::KIND).unwrap(), []);
}

#[test]
fn what_shared_a_sync_survives_a_power_cut_at_any_step_and_another_during_the_replay() {
    for fail in [SimDisk::lose_power_at, SimDisk::fail_once_at] {
        for_seeds(6, |rng| {
            let seed = rng.u64(..);
            for step in 0.. {
                let (disk, mut durable) = (SimDisk::default(), [0; FILES]);
                fail(&disk, step);
                let _ = write(&disk, &mut fastrand::Rng::with_seed(seed), &mut durable);
                let rebooted = disk.reboot(rng);
                rebooted.lose_power_at(rng.u64(..12));
                let _ = replay(&rebooted);
                check(&rebooted.reboot(rng), durable);
                if !disk.has_failed() {
                    assert!(step > 40);
                    break;
                }
            }
        });
    }
}

/// Two files that have shared two syncs.
fn shared(disk: &SimDisk) -> (Redo, [Appender; 2]) {
    let create = |number| Appender::create(disk, FileName::new("test", number, 0).unwrap(), |_| Ok(())).unwrap();
    let (mut redo, mut files) = (Redo::create(disk).unwrap(), [0, 1].map(create));
    for serial in 0..2 {
        for file in &mut files {
            let mut group = Group::default();
            group.push(&[&[serial; 100]]);
            file.append(&mut group).unwrap();
        }
        redo.sync(&mut files.each_mut().map(|file| (String::new(), file))).unwrap();
    }
    (redo, files)
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_its_bytes_are_kept() {
    let disk = SimDisk::default();
    let (redo, files) = shared(&disk);
    assert!(!files[0].is_recyclable());
    disk.fail_once_at(0);
    let failed = Redo::replay(&disk, redo.name(), &disk).unwrap().failed;
    assert_eq!(Vec::from_iter(failed.into_iter().map(|(path, _)| path)), [files[0].file().name().to_string()]);
    // The kernel has dropped what it failed to write.
    disk.flip_bit(&files[0].file().name().to_string(), 50);
    check(&disk, [2, 2, 0]);
}

#[test]
fn damage_to_what_was_synced_is_reported() {
    let disk = SimDisk::default();
    let name = shared(&disk).0.name();
    disk.flip_bit(&name.to_string(), 100);
    assert!(Redo::replay(&disk, name, &disk).unwrap().is_damaged);
}
