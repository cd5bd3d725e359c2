//! The latest mail that this home has acknowledged. A server that is cut off lacks the receipts, and would offer it again.
//!
//! The file is a run of entries: a message's id, and the time at which it was accepted (8 bytes, little-endian), since the
//! same id can be a new message after a week. It is not synced, since the servers' receipts do the same work.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::FileExt;

use vinelog_registry::mail::{Listed, MessageId};

use super::{MailTurn, read_if_present};
use crate::{Home, Result};

const SHOWN_FILE: &str = "mail/shown.v1";
const ENTRY_BYTES: usize = 24;
/// At least this many are kept, and at most twice as many.
const KEPT: usize = 8192;

impl Home {
    /// Each message comes with its time in microseconds.
    pub(crate) fn note_shown(&self, _: &MailTurn, messages: &[(MessageId, u64)]) -> io::Result<()> {
        let path = self.0.join(SHOWN_FILE);
        let (file, entries) = (vinelog_disk::open_private(&path)?, Vec::from_iter(messages.iter().map(entry)));
        let count = file.metadata()?.len() as usize / ENTRY_BYTES;
        file.write_all_at(entries.as_flattened(), (count * ENTRY_BYTES) as u64)?;
        if count + entries.len() > 2 * KEPT {
            let all = std::fs::read(&path)?;
            vinelog_disk::write_replacing(&path, &all[(count + entries.len() - KEPT) * ENTRY_BYTES..])?;
        }
        Ok(())
    }

    /// Those of a page that were noted.
    pub(crate) fn shown_of(&self, page: &[Listed]) -> Result<HashSet<MessageId>> {
        let mut entries = Vec::from_iter(page.iter().map(|listed| (entry(&(listed.id, listed.time_us)), listed.id)));
        entries.sort_unstable();
        let all = read_if_present(&self.0.join(SHOWN_FILE))?.unwrap_or_default();
        let find = |shown: &[u8; ENTRY_BYTES]| entries.binary_search_by_key(&shown, |(entry, _)| entry).ok();
        Ok(all.as_chunks().0.iter().filter_map(find).map(|at| entries[at].1).collect())
    }
}

fn entry((id, time_us): &(MessageId, u64)) -> [u8; ENTRY_BYTES] {
    let mut entry = [0; ENTRY_BYTES];
    entry[..16].copy_from_slice(&id.0);
    entry[16..].copy_from_slice(&time_us.to_le_bytes());
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_latest_are_remembered_and_the_same_id_at_another_time_is_new() {
        let folder = tempfile::tempdir().unwrap();
        let (home, id) = (Home::at(folder.path()), |number: usize| MessageId((number as u128).to_le_bytes()));
        let turn = home.mail_turn().await.unwrap();
        for first in (0..17_000).step_by(1000) {
            home.note_shown(&turn, &Vec::from_iter((first..first + 1000).map(|number| (id(number), 7)))).unwrap();
        }
        let listed = |(number, time_us)| Listed { time_us, id: id(number), presented_bytes: 0 };
        let page = [(16_999 - KEPT, 7), (17_000 - KEPT, 7), (16_998, 8), (16_999, 7), (17_000, 7)].map(listed);
        assert_eq!(home.shown_of(&page).unwrap(), [id(17_000 - KEPT), id(16_999)].into());
    }
}
