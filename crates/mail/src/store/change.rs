//! The changes that a commit makes, and what is refused.

use std::collections::HashSet;

use vinelog_core::encode;
use vinelog_fair::{Both, Terms, room};
use vinelog_registry::mail::{Addressee, MessageId};

use super::Limits;
use super::index::{CHECK_AFTER_MS, Key, Result, State, Writer, inbox_bytes};
use super::journal::{Frame, Tail};
use crate::{OVERHEAD_BYTES, Parcel, Row, Verdict};

const SHORTEST_PAUSE_MS: u64 = 1000;
pub(super) const LONGEST_PAUSE_MS: u64 = 3_600_000;

/// One change.
#[derive(Debug)]
pub enum Change {
    /// Merges rows. With a limit on all that their payer may hold here, they are new, and are refused where they do not fit.
    Keep(Parcel, Option<u64>),
    /// Forgets rows that wait, since other servers hold them now.
    Drop(MessageId, Vec<Addressee>),
    /// Notes how a check went.
    Review(Review),
    /// Has all of a message's rows checked soon.
    Recheck(MessageId),
    /// Forgets a letter that is damaged, so that another server's copy is taken.
    Lose(MessageId),
}

/// How the check of a [`Case`](crate::Case) went.
#[derive(Debug)]
pub struct Review {
    /// The message.
    pub id: MessageId,
    /// That of the case.
    pub version: u32,
    /// Each row as it was found, and whether it is where it belongs. The others are tried again, less and less often.
    pub rows: Vec<(Row, bool)>,
    /// What those wait for.
    pub cause: String,
    /// They are tried again after having waited for this long, whatever the pause.
    pub patience_ms: u64,
}

impl Change {
    pub(super) fn make(
        self,
        index: &mut Writer<'_>,
        tail: &mut Tail,
        limits: Limits,
        now_ms: u64,
    ) -> Result<Vec<Verdict>> {
        let (frame, verdicts) = match self {
            Self::Keep(parcel, share_bytes) => judge(index, parcel, share_bytes, limits)?,
            Self::Drop(id, rows) => {
                let mut waiting = Vec::new();
                for to in rows {
                    waiting.extend(index.state(id, &to)?.is_some_and(|state| !state.is_done).then_some(to));
                }
                ((!waiting.is_empty()).then_some(Frame::Drop(id, waiting)), Vec::new())
            }
            Self::Review(review) => return review.note(index, now_ms).map(|()| Vec::new()),
            Self::Recheck(id) => return recheck(index, id, now_ms).map(|()| Vec::new()),
            Self::Lose(id) => {
                index.change(id, |_, meta| {
                    meta.location = None;
                    Ok(())
                })?;
                return recheck(index, id, now_ms).map(|()| Vec::new());
            }
        };
        frame.into_iter().try_for_each(|frame| index.record(tail, frame, now_ms))?;
        Ok(verdicts)
    }
}

impl Review {
    fn note(self, index: &mut Writer<'_>, now_ms: u64) -> Result<()> {
        index.change(self.id, |index, meta| {
            let is_current = meta.version == self.version;
            for (Row { to, is_done }, is_checked) in self.rows {
                let new = State { is_done, is_checked };
                if index.state(self.id, &to)?.is_some_and(|old| old.is_done == is_done && old != new) {
                    if !is_checked {
                        meta.wake(now_ms, u64::MAX);
                    }
                    index.set_row(self.id, meta, &to, Some(new))?;
                }
            }
            // If the clock has gone back past the start of the wait, that starts again.
            meta.since_ms = meta.since_ms.min(now_ms);
            let waited_ms = now_ms - meta.since_ms;
            let left_ms = self.patience_ms.checked_sub(waited_ms).unwrap_or(u64::MAX);
            let pause_ms = (waited_ms / 2).min(left_ms).clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS);
            meta.due_ms = now_ms + if is_current { pause_ms } else { pause_ms.min(CHECK_AFTER_MS) };
            meta.cause = self.cause;
            if meta.unchecked == 0 {
                (meta.due_ms, meta.cause) = Default::default();
            }
            Ok(())
        })
    }
}

fn recheck(index: &mut Writer<'_>, id: MessageId, now_ms: u64) -> Result<()> {
    index.change(id, |index, meta| {
        index.rows(id)?.into_iter().try_for_each(|(to, state)| {
            meta.wake(now_ms, now_ms);
            index.set_row(id, meta, &to, Some(State { is_checked: false, ..state }))
        })
    })
}

/// What is news of a parcel and fits, and the verdict on each of its rows.
fn judge(
    index: &Writer<'_>,
    parcel: Parcel,
    share_bytes: Option<u64>,
    limits: Limits,
) -> Result<(Option<Frame>, Vec<Verdict>)> {
    let Parcel { id, payer, until_ms, rows, letter } = parcel;
    let meta = index.meta(id)?;
    let stored = meta.as_ref().and_then(|meta| meta.location);
    let letter = letter.filter(|_| stored.is_none());
    let sent_bytes = letter.as_ref().map(|letter| (encode(&letter.envelope).len() + letter.body.len()) as u32);
    let mut charge =
        index.charge(&payer)? + u64::from(sent_bytes.unwrap_or(0)) + if meta.is_none() { OVERHEAD_BYTES } else { 0 };
    let (mut news, mut verdicts, mut met) = (Vec::new(), Vec::new(), HashSet::new());
    for row in rows {
        let state = index.state(id, &row.to)?;
        let verdict = match (sent_bytes.or(stored.map(|stored| stored.length)), share_bytes, &row.to) {
            _ if row.is_done || state.is_some_and(|state| state.is_done) => Verdict::Done,
            (None, ..) => Verdict::Lacks,
            _ if state.is_some() => Verdict::Waits,
            (_, Some(share_bytes), _) if charge + OVERHEAD_BYTES > share_bytes => Verdict::OverShare,
            (Some(bytes), Some(_), Addressee::Inbox(user)) => {
                let [all, own] = [None, Some(payer.user)].map(|sender| index.amount(&Key::Use(user.id.0, sender)));
                let room =
                    room(Both { user: own?, registry: 0 }, Terms::default(), limits.inbox_bytes.saturating_sub(all?));
                if inbox_bytes(bytes) <= room { Verdict::Waits } else { Verdict::InboxFull }
            }
            _ => Verdict::Waits,
        };
        let is_news = state.is_none_or(|state| row.is_done && !state.is_done);
        if is_news && matches!(verdict, Verdict::Waits | Verdict::Done) && met.insert(row.to.clone()) {
            charge += OVERHEAD_BYTES;
            news.push(row);
        }
        verdicts.push(verdict);
    }
    let letter = letter.filter(|_| verdicts.contains(&Verdict::Waits));
    let is_news = letter.is_some() || !news.is_empty();
    Ok((is_news.then_some(Frame::Keep(Parcel { id, payer, until_ms, rows: news, letter })), verdicts))
}
