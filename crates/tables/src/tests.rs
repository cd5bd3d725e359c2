use redb::{ReadableTable, TableDefinition};
use vinelog_disk::Disk;
use vinelog_testkit::{SimDisk, for_seeds};

use super::*;

const ROWS: TableDefinition<u32, &[u8]> = TableDefinition::new("rows");
const FILE: &str = "tables";

fn fill(tables: &Tables, keys: std::ops::Range<u32>) -> Result<(), redb::Error> {
    tables.write(|transaction| {
        let mut rows = transaction.open_table(ROWS)?;
        keys.into_iter().try_for_each(|key| Ok(rows.insert(key, &[key as u8; 300][..]).map(drop)?))
    })
}

fn count_rows(disk: &SimDisk) -> Result<u32, redb::Error> {
    Tables::open(disk.open(FILE)?, 1 << 20)?.read(|transaction| {
        let mut count = 0;
        for row in transaction.open_table(ROWS)?.iter()? {
            let (key, value) = row?;
            assert_eq!((key.value(), value.value()), (count, &[count as u8; 300][..]));
            count += 1;
        }
        Ok(count)
    })
}

fn needs_no_check(disk: &SimDisk) -> bool {
    let mut backend = Backend::open(disk.open(FILE).unwrap()).unwrap();
    backend.survey().unwrap();
    backend.is_sound.load(Ordering::SeqCst)
}

fn filled() -> (SimDisk, Tables) {
    let disk = SimDisk::default();
    let tables = Tables::open(disk.create(FILE).unwrap(), 1 << 20).unwrap();
    disk.sync_names().unwrap();
    (0..4).for_each(|round| fill(&tables, 100 * round..100 * (round + 1)).unwrap());
    (disk, tables)
}

#[test]
fn a_database_that_was_at_rest_opens_without_a_check_and_one_that_was_being_written_opens_whole() {
    for_seeds(20, |rng| {
        let (disk, tables) = filled();
        assert!(needs_no_check(&disk.reboot(rng)));
        disk.lose_power_at(rng.u64(..30));
        let is_durable = fill(&tables, 400..500).is_ok();
        let disk = disk.reboot(rng);
        let count = count_rows(&disk).unwrap();
        assert!(count == 500 || (count == 400 && !is_durable), "{count}");
        fill(&Tables::open(disk.open(FILE).unwrap(), 1 << 20).unwrap(), 400..600).unwrap();
        assert_eq!(count_rows(&disk).unwrap(), 600);
    });
}

#[test]
fn damage_to_any_page_is_refused_at_every_opening_or_does_no_harm() {
    let ((whole, _tables), mut refused) = (filled(), 0);
    for_seeds(1, |rng| {
        for page in 3..60 {
            let disk = whole.reboot(rng);
            disk.flip_bit(FILE, page * 4096 + rng.usize(..2000));
            let counts = [count_rows(&disk).ok(), count_rows(&disk).ok()];
            assert!(counts == [None; 2] || counts == [Some(400); 2], "{counts:?}");
            refused += usize::from(counts[0].is_none());
        }
    });
    assert!(refused > 20, "{refused}");
}
