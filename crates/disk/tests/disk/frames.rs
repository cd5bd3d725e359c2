//! Frame files under power cuts and damage.

use std::io;

use vinelog_disk::{Appender, Disk, FileName, FrameFile, Group, Item};
use vinelog_testkit::{SimDisk, for_seeds};

fn group(number: u8) -> Group {
    let mut group = Group::default();
    group.push(&[&[number; 700]]);
    group.push(&[&[number; 3]]);
    group
}

fn write(disk: &SimDisk, groups: u8, acknowledged: &mut u8) -> io::Result<()> {
    let mut file = Appender::create(disk, FileName::new("test", 1, 0)?, |_| Ok(()))?;
    for number in 0..groups {
        file.commit(&mut group(number))?;
        *acknowledged += 1;
    }
    Ok(())
}

/// The first byte of each frame after recovery, with `None` for a gap.
fn recover(disk: &SimDisk) -> Vec<Option<u8>> {
    let mut found = Vec::new();
    for name in FileName::list(disk, "test").unwrap() {
        let file = Appender::resume(FrameFile::open(disk, name).unwrap(), 0).unwrap();
        let mut scanner = file.file().scan(0, file.end()).unwrap();
        while let Some(item) = scanner.next_item().unwrap() {
            found.push(if let Item::Frame { body, .. } = item { Some(body[0]) } else { None });
        }
    }
    found
}

#[test]
fn a_power_cut_leaves_whole_groups_and_every_acknowledged_one() {
    for_seeds(40, |rng| {
        for step in 0.. {
            let (disk, mut acknowledged) = (SimDisk::default(), 0);
            disk.lose_power_at(step);
            let _ = write(&disk, 4, &mut acknowledged);
            let found = recover(&disk.reboot(rng));
            let whole: Vec<_> = (0..found.len() as u8 / 2).flat_map(|number| [Some(number); 2]).collect();
            assert_eq!(found, whole);
            assert!(found.len() / 2 >= acknowledged.into());
            if !disk.has_failed() {
                break;
            }
        }
    });
}

#[test]
fn a_flipped_bit_costs_one_frame_even_in_the_last_group() {
    let frames = [24 + 700, 24 + 3, 24 + 700, 24 + 3];
    for offset in 0..frames.iter().sum() {
        let disk = SimDisk::default();
        write(&disk, 2, &mut 0).unwrap();
        disk.flip_bit(&disk.list().unwrap()[0], offset);
        let mut expected = [Some(0), Some(0), Some(1), Some(1)];
        expected[(0..4).find(|frame| offset < frames[..=*frame].iter().sum()).unwrap()] = None;
        assert_eq!(recover(&disk), expected, "offset {offset}");
    }
}

#[test]
fn a_group_whose_write_or_sync_failed_is_gone() {
    for step in 0..2 {
        let disk = SimDisk::default();
        let mut file = Appender::create(&disk, FileName::new("test", 1, 0).unwrap(), |_| Ok(())).unwrap();
        file.commit(&mut group(0)).unwrap();
        disk.fail_once_at(step);
        file.commit(&mut group(1)).unwrap_err();
        file.commit(&mut group(2)).unwrap();
        assert_eq!(recover(&disk), [Some(0), Some(0), Some(2), Some(2)]);
    }
}

#[test]
fn a_newer_file_is_refused_by_name() {
    let disk = SimDisk::default();
    disk.create("test-0000000001-0-00000000000000ff.v2").unwrap();
    assert!(FileName::list(&disk, "test").unwrap_err().to_string().contains("format version 2"));
}
