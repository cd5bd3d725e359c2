//! Reading inboxes, the queue, and what is to be checked.

use std::io;
use std::ops::Bound;
use std::sync::Arc;

use borsh::BorshDeserialize;
use vinelog_fair::Client;
use vinelog_registry::Ref;
use vinelog_registry::mail::{Addressee, Letter, Listed, MAX_PAGE_BYTES, MessageId, Queued};

use super::change::LONGEST_PAUSE_MS;
use super::index::{FIRST, Key, Meta, Reader, Result};
use super::{Change, Mailroom};
use crate::Row;

/// A page ends with the case that takes it past this many rows, or after it has passed over this many keys.
const PAGE_ROWS: usize = 1000;
const PAGE_KEYS: usize = 20_000;

/// A message, and those of its rows that are to be checked.
#[derive(Debug, Clone, PartialEq)]
pub struct Case {
    /// The message.
    pub id: MessageId,
    /// Whose share it counts against.
    pub payer: Client,
    /// Until when its receipts are kept.
    pub until_ms: u64,
    /// For the [`Review`](crate::Review).
    pub version: u32,
    /// Since when some of its rows have waited to be checked, if any do.
    pub since_ms: Option<u64>,
    /// The length of its letter, unless that is lost or no longer needed.
    pub letter_bytes: Option<u32>,
    /// Whether a server wrote it.
    pub is_notice: bool,
    /// How many rows it has here.
    pub row_count: u32,
    /// Those that are to be checked.
    pub rows: Vec<Row>,
}

/// Which rows are to be checked.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Which {
    /// Those that are not known to be where they belong.
    Unchecked,
    /// All.
    All,
}

impl Mailroom {
    /// How many messages wait in inboxes or in the queue.
    pub fn waiting(&self) -> io::Result<u64> {
        self.read(|index| Ok(index.totals()?.waiting))
    }

    /// Up to `limit` of what waits in an inbox, the oldest first.
    pub fn inbox(&self, user: &Ref, after: Option<Listed>, limit: usize) -> io::Result<Vec<Listed>> {
        self.read(|index| index.inbox(user, after, limit))
    }

    /// For each of these messages that is or was in the user's inbox, its payer and whether it was received.
    pub fn look(&self, user: &Ref, ids: &[MessageId]) -> io::Result<Vec<(MessageId, Client, bool)>> {
        self.read(|index| {
            let look = |id: &MessageId| -> Result<_> {
                let Some(state) = index.state(*id, &Addressee::Inbox(*user))? else { return Ok(None) };
                Ok(index.meta(*id)?.map(|meta| (*id, meta.payer, state.is_done)))
            };
            ids.iter().filter_map(|id| look(id).transpose()).collect()
        })
    }

    /// A message's letter, if a row waits. One that is damaged is given up at the next commit.
    pub fn letter(&self, id: MessageId) -> io::Result<Option<Arc<Letter>>> {
        let locate = || self.read(|index| Ok(index.meta(id)?.and_then(|meta| meta.location)));
        while let Some(location) = locate()? {
            match self.journal.letter(location)? {
                Some(letter) => return Ok(Some(letter)),
                // It was written again meanwhile.
                None if locate()? != Some(location) => {}
                None => {
                    tracing::error!("message {id} is damaged on this disk");
                    self.stage(vec![Change::Lose(id)], drop);
                    break;
                }
            }
        }
        Ok(None)
    }

    /// A page of those of the messages that wait in the user's inbox.
    pub fn load(&self, user: &Ref, ids: &[MessageId]) -> io::Result<Vec<(MessageId, Arc<Letter>)>> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (id, ..) in self.look(user, ids)?.into_iter().filter(|(.., is_done)| !is_done) {
            if bytes >= MAX_PAGE_BYTES {
                break;
            }
            let letter = self.letter(id)?;
            bytes += letter.as_ref().map_or(0, |letter| letter.envelope.presented_bytes as usize);
            page.extend(letter.map(|letter| (id, letter)));
        }
        Ok(page)
    }

    /// Up to `limit` messages that are in the queue, of one payer or of all.
    pub fn queue(&self, payer: Option<Client>, limit: usize) -> io::Result<Vec<Queued>> {
        let found = self.read(|index| {
            let mut found = Vec::new();
            index.walk(Bound::Included(&Key::Due([0; 8], FIRST)), |key, _| {
                let Key::Due(_, id) = key else { return Ok(false) };
                let is_wanted = |meta: &Meta| meta.queued > 0 && payer.is_none_or(|payer| payer == meta.payer);
                found.extend(index.meta(id)?.filter(is_wanted).map(|meta| (id, meta)));
                Ok(found.len() < limit)
            })?;
            Ok(found)
        })?;
        let describe = |(id, meta): (MessageId, Meta)| Queued {
            time_us: meta.time_us,
            id,
            payer: meta.payer,
            from: String::new(),
            cause: meta.cause,
        };
        Ok(found.into_iter().map(describe).collect())
    }

    /// A page of the cases that are due, new ones of the queue first.
    pub fn due(&self, now_ms: u64) -> io::Result<Vec<Case>> {
        self.read(|index| {
            let mut page = Page::default();
            // What is due after the longest pause was put off by a clock that has since gone back.
            for times in [0..=now_ms, now_ms.saturating_add(LONGEST_PAUSE_MS + 1)..=u64::MAX] {
                index.walk(Bound::Included(&Key::Due(times.start().to_be_bytes(), FIRST)), |key, _| match key {
                    Key::Due(due_ms, id) if times.contains(&u64::from_be_bytes(due_ms)) && !page.is_full() => {
                        index.meta(id)?.iter().try_for_each(|meta| page.add(index, id, meta, Which::Unchecked))?;
                        Ok(true)
                    }
                    _ => Ok(false),
                })?;
            }
            Ok(page.cases)
        })
    }

    /// A page of all cases from `start` on, due or not, and where the next starts.
    pub fn cases(&self, which: Which, start: Option<MessageId>) -> io::Result<(Vec<Case>, Option<MessageId>)> {
        self.read(|index| {
            let (mut page, mut next, mut passed) = (Page::default(), None, 0);
            index.walk(Bound::Included(&Key::Message(start.unwrap_or(FIRST), None)), |key, value| {
                passed += 1;
                match key {
                    Key::Message(_, Some(_)) => {}
                    Key::Message(id, None) if page.is_full() || passed > PAGE_KEYS => next = Some(id),
                    Key::Message(id, None) => page.add(index, id, &Meta::try_from_slice(value)?, which)?,
                    _ => return Ok(false),
                }
                Ok(next.is_none())
            })?;
            Ok((page.cases, next))
        })
    }

    /// The cases of a page of one inbox.
    pub fn cases_in(&self, user: &Ref, page: &[Listed]) -> io::Result<Vec<Case>> {
        let rows = vec![Row { to: Addressee::Inbox(*user), is_done: false }];
        self.read(|index| {
            let case = |id: MessageId| Ok(index.meta(id)?.map(|meta| Case::of(id, &meta, rows.clone())));
            page.iter().filter_map(|listed| case(listed.id).transpose()).collect()
        })
    }
}

impl Case {
    fn of(id: MessageId, meta: &Meta, rows: Vec<Row>) -> Self {
        let (since_ms, letter_bytes) =
            ((meta.unchecked > 0).then_some(meta.since_ms), meta.location.map(|at| at.length));
        let Meta { payer, until_ms, version, is_notice, rows: row_count, .. } = *meta;
        Self { id, payer, until_ms, version, since_ms, letter_bytes, is_notice, row_count, rows }
    }
}

#[derive(Default)]
struct Page {
    cases: Vec<Case>,
    rows: usize,
}

impl Page {
    fn is_full(&self) -> bool {
        self.rows >= PAGE_ROWS
    }

    fn add(&mut self, index: &Reader, id: MessageId, meta: &Meta, which: Which) -> Result<()> {
        if which == Which::All || meta.unchecked > 0 {
            let rows = index.rows(id)?.into_iter().filter(|(_, state)| which == Which::All || !state.is_checked);
            let rows: Vec<Row> = rows.map(|(to, state)| Row { to, is_done: state.is_done }).collect();
            self.rows += rows.len();
            self.cases.push(Case::of(id, meta, rows));
        }
        Ok(())
    }
}
