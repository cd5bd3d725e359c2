//! The shelf against a plain map, through restarts, power cuts, damage and jumps of the clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, mpsc};

use vinelog_core::value::{Author, Content, Kept, Key, Signed, Slot, Stamp};
use vinelog_core::{SigningKey, encode};
use vinelog_disk::{Disk, FRAME_HEADER_BYTES};
use vinelog_fair::{Terms, Why};
use vinelog_kv::{Denial, Limits, Now, OVERHEAD_BYTES, Shelf, Summary, client_of};
use vinelog_testkit::{SimDisk, for_seeds};

const LIMITS: Limits = Limits { capacity_bytes: 1_000_000, longest_ttl_ms: 100_000 };

fn at(ms: u64) -> Now {
    Now { wall_ms: ms, floor_ms: ms, ceiling_ms: ms }
}

fn open(disk: &SimDisk, now_ms: u64) -> Shelf {
    let (shelf, faults) = Shelf::open(Arc::new(disk.clone()), LIMITS, at(now_ms)).unwrap();
    assert_eq!(faults, [""; 0]);
    shelf
}

/// With no expiry, it is a removal.
fn version(name: u8, bytes: usize, version: u64, expires_ms: u64) -> Kept {
    static DEVICE: std::sync::LazyLock<SigningKey> = std::sync::LazyLock::new(|| SigningKey::from_seed(&[7; 32]));
    let (author, data) =
        (Author { registry: [1; 32], user: [2; 32], device: DEVICE.public() }, Content::Data(vec![name; bytes]));
    let content = if expires_ms == 0 { Content::Digest(data.digest()) } else { data };
    let signed = Signed::new(&[0; 32], &DEVICE, Key::named(&[name]), author, Stamp { version, expires_ms }, content);
    Kept { signed, joined: [3; 32], until_ms: expires_ms }
}

fn keep(shelf: &Shelf, kept: &Kept) -> bool {
    let (sender, outcome) = mpsc::channel();
    shelf.stage(vec![kept.clone()], move |result| sender.send(result.is_ok()).unwrap());
    shelf.commit();
    outcome.try_recv().unwrap()
}

fn reserve(shelf: &Shelf, now_ms: u64, kept: &Kept) -> Result<u64, Denial> {
    shelf.reserve(at(now_ms), &client_of(&kept.signed.author), Terms::default(), &Summary::of(&kept.signed, 0))
}

fn held(shelf: &Shelf, now_ms: u64) -> u64 {
    shelf.held(at(now_ms), &client_of(&version(0, 0, 0, 0).signed.author)).user
}

fn contents(shelf: &Shelf, now_ms: u64) -> BTreeMap<Slot, Kept> {
    let (mut all, mut from) = (BTreeMap::new(), Some(Slot::FIRST));
    while let Some(start) = from {
        let page = shelf.list(at(now_ms), start..=Slot::LAST);
        let versions = shelf.load(page.summaries.iter().map(|version| version.slot)).unwrap();
        all.extend(versions.into_iter().map(|kept| (kept.signed.slot(), kept)));
        from = page.next;
    }
    all
}

#[test]
fn a_value_is_charged_what_its_frame_takes_and_a_removal_what_is_left_of_it() {
    let (shelf, removal) = (open(&SimDisk::default(), 0), version(1, 5000, 2, 0));
    assert_eq!(encode(&removal).len() + FRAME_HEADER_BYTES, OVERHEAD_BYTES as usize);
    assert_eq!(reserve(&shelf, 0, &version(1, 5000, 1, 9000)), Ok(9000));
    assert!(contents(&shelf, 0).is_empty());
    assert!(keep(&shelf, &version(1, 5000, 1, 9000)));
    assert_eq!(held(&shelf, 0), 5000 + u64::from(OVERHEAD_BYTES));
    assert!(keep(&shelf, &removal));
    assert_eq!((held(&shelf, 8999), held(&shelf, 9000)), (OVERHEAD_BYTES.into(), 0));
    assert_eq!(reserve(&shelf, 9000, &version(1, 5000, 1, 9500)), Err(Denial::Newer(2)));
}

#[test]
fn a_full_shelf_renews_and_takes_hand_overs_and_frees_what_was_only_reserved() {
    let shelf = open(&SimDisk::default(), 0);
    let put = |name| {
        reserve(&shelf, 0, &version(name, 60_000, 1, 100_000)).map(|_| keep(&shelf, &version(name, 60_000, 1, 100_000)))
    };
    let refused = (0..).map(put).find_map(Result::err);
    assert!(
        matches!(refused, Some(Denial::Room(refusal)) if refusal.why == Why::Share && refusal.retry_ms.is_some()),
        "{refused:?}"
    );
    assert_eq!(reserve(&shelf, 1, &version(0, 60_000, 2, 100_001)), Ok(100_001));
    assert!((100..120).all(|name| keep(&shelf, &version(name, 60_000, 1, 100_000))));
    let before = held(&shelf, 1);
    shelf.maintain(at(6000)).unwrap();
    assert_eq!(before - held(&shelf, 6000), 60_000 + u64::from(OVERHEAD_BYTES));
    assert!(held(&shelf, 6000) > LIMITS.capacity_bytes);
}

#[test]
fn all_that_was_acknowledged_outlives_power_cuts_and_compaction_and_the_files_stay_small() {
    for_seeds(6, |rng| {
        let (mut disk, mut model, mut now_ms) = (SimDisk::default(), BTreeMap::<Slot, (Stamp, u64)>::new(), 0);
        for _ in 0..12 {
            let shelf = open(&disk, now_ms);
            model.retain(|_, (_, until_ms)| *until_ms > now_ms);
            let found = contents(&shelf, now_ms);
            for (slot, (stamp, until_ms)) in &model {
                let kept = &found[slot];
                assert!(kept.signed.stamp >= *stamp && kept.until_ms >= *until_ms && kept.signed.is_signed(&[0; 32]));
                assert!(kept.signed.content.data().is_some() || kept.signed.stamp.expires_ms <= now_ms);
            }
            model = found.iter().map(|(slot, kept)| (*slot, (kept.signed.stamp, kept.until_ms))).collect();
            disk.lose_power_at(rng.u64(..1500));
            while !disk.has_failed() {
                let (name, expires_ms) = (rng.u8(..60), if rng.u8(..5) == 0 { 0 } else { now_ms + rng.u64(1..20_000) });
                let mut kept = version(name, usize::from(name) * 200, now_ms + rng.u64(..2000), expires_ms);
                // Another server may hand over an old version late, and knows how long the slot is kept.
                kept.until_ms = kept.until_ms.max(now_ms + 1);
                if keep(&shelf, &kept) {
                    let known = model.remove(&kept.signed.slot()).filter(|(_, until_ms)| *until_ms > now_ms);
                    let (stamp, until_ms) = known.unwrap_or((kept.signed.stamp, 0));
                    model.insert(kept.signed.slot(), (stamp.max(kept.signed.stamp), until_ms.max(kept.until_ms)));
                }
                now_ms += 100;
                if now_ms % 1000 == 0 && shelf.maintain(at(now_ms)).is_ok() {
                    assert!(shelf.file_bytes() < held(&shelf, now_ms) * 3 / 2 + 70_000);
                }
            }
            disk = disk.reboot(rng);
        }
    });
}

#[test]
fn damage_costs_the_one_value_until_it_is_handed_over_again() {
    let (disk, values) = (SimDisk::default(), [1, 2, 3].map(|name| version(name, 1000, 1, 9000)));
    let shelf = open(&disk, 0);
    assert!(values.iter().all(|kept| keep(&shelf, kept)));
    disk.flip_bit(&disk.list().unwrap()[0], 2000);
    let (reopened, faults) = Shelf::open(Arc::new(disk.clone()), LIMITS, at(0)).unwrap();
    assert_eq!((faults.len(), contents(&reopened, 0).len(), contents(&shelf, 0).len()), (1, 2, 2));
    assert!(shelf.lacks(at(0), &Summary::of(&values[1].signed, 0)) && keep(&shelf, &values[1]));
    assert_eq!(contents(&shelf, 0).len(), 3);
}

#[test]
fn a_jump_of_the_clock_that_is_undone_loses_no_value_and_no_charge() {
    let shelf = open(&SimDisk::default(), 0);
    assert!((0..10).all(|name| keep(&shelf, &version(name, 20_000, 1, 9000))));
    let before = (contents(&shelf, 0), held(&shelf, 0));
    shelf.maintain(Now { wall_ms: 1 << 40, floor_ms: 1000, ceiling_ms: 1 << 40 }).unwrap();
    assert_eq!((contents(&shelf, 2000), held(&shelf, 2000)), before);
    shelf.maintain(at(9000)).unwrap();
    assert!(shelf.count() == 0 && shelf.file_bytes() < 70_000);
}

/// Those that were being moved came back, and a server that was being removed then kept them for ten minutes.
#[test]
fn a_value_that_is_forgotten_while_its_file_is_compacted_stays_forgotten() {
    let disk = SimDisk::default();
    let (shelf, lasting) = (Arc::new(open(&disk, 0)), version(0, 100, 1, 90_000));
    assert!(keep(&shelf, &lasting) && (1..30).all(|name| keep(&shelf, &version(name, 60_000, 1, 1000))));
    let forgetting = Arc::downgrade(&shelf);
    let once = Once::new();
    disk.before_each_sync(move || {
        once.call_once(|| forgetting.upgrade().unwrap().forget(&Summary::of(&lasting.signed, 0)))
    });
    shelf.maintain(at(2000)).unwrap();
    assert_eq!(shelf.count(), 0);
}
