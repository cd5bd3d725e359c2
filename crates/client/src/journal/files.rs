//! The journal's files. Each starts with the whole state, so only the newest is replayed, and an older one is removed
//! once none of its records is needed.

use std::io;
use std::sync::Arc;

use borsh::BorshDeserialize;
use bytes::Bytes;
use vinelog_core::{Leaves, encode};
use vinelog_disk::{Appender, Disk, FileName, FrameFile, Group, Item};

use super::state::{Entry, Position, Span, State};

const KIND: &str = "journal";

pub(super) struct Files {
    disk: Arc<dyn Disk>,
    /// Each file, and the place of its first record.
    all: Vec<(FileName, Position)>,
    pub(super) active: Appender,
    /// The file and offset at which the records from a position on can be looked for.
    hint: Option<(Position, FileName, u64)>,
    /// Those of the older files that may become the spare.
    recyclable: Vec<FileName>,
    /// A file that is no longer needed, and that a busy writer will write over.
    spare: Option<FileName>,
    /// Whether the active file was one, and so may be far longer than its frames.
    pub(super) is_recycled: bool,
}

/// What a replay found.
#[derive(Default)]
pub(super) struct Replayed {
    pub(super) state: State,
    pub(super) is_damaged: bool,
}

impl Files {
    /// Opens the files for writing. The caller has them to itself.
    pub(super) fn open(disk: Arc<dyn Disk>) -> io::Result<(Self, Replayed)> {
        FileName::remove_drafts(&*disk)?;
        disk.sync_names()?;
        let names = FileName::list(&*disk, KIND)?;
        let Some(last) = names.last() else {
            let active = create(&*disk, 0, &State::default())?;
            let all = vec![(active.file().name(), Position::default())];
            return Ok((
                Self { disk, all, active, hint: None, recyclable: Vec::new(), spare: None, is_recycled: false },
                Replayed::default(),
            ));
        };
        let active = Appender::resume(FrameFile::open(&*disk, *last)?, 0)?;
        let replayed = replay(&*disk, &names, active.end())?;
        let mut all = Vec::new();
        let mut start = replayed.state.end;
        for name in names.into_iter().rev() {
            start = first_position(&FrameFile::open(&*disk, name)?)?.unwrap_or(start);
            all.insert(0, (name, start));
        }
        Ok((Self { disk, all, active, hint: None, recyclable: Vec::new(), spare: None, is_recycled: false }, replayed))
    }

    /// The state, read while a writer may be at work.
    pub(super) fn peek(disk: &dyn Disk) -> io::Result<State> {
        let mut tries_left = 10;
        loop {
            let names = FileName::list(disk, KIND)?;
            let Some(last) = names.last() else { return Ok(State::default()) };
            let end = FrameFile::open(disk, *last).and_then(|file| file.scan(0, u64::MAX)?.valid_end());
            match end.and_then(|end| replay(disk, &names, end)) {
                // The writer has removed or cut the file meanwhile.
                Err(_) if tries_left > 0 => tries_left -= 1,
                replayed => return Ok(replayed?.state),
            }
        }
    }

    /// Starts a new file with `state`, durably.
    pub(super) fn roll(&mut self, state: &State) -> io::Result<()> {
        self.active.sync()?;
        let finished = Some(self.active.file().name()).filter(|_| self.active.is_recyclable());
        let (number, spare) = (self.active.file().name().number + 1, self.spare.take());
        let created = match spare {
            Some(spare) => Appender::recycle(&*self.disk, spare, FileName::new(KIND, number, 0)?, starting_with(state)),
            None => create(&*self.disk, number, state),
        };
        self.active = match created {
            // The room that the old file holds in reserve is enough for a new one.
            Err(error) if vinelog_disk::is_full(&error) && state.waiting().next().is_none() => {
                self.active.finish().and_then(|()| create(&*self.disk, number, state))?
            }
            created => created?,
        };
        self.recyclable.extend(finished);
        self.is_recycled = spare.is_some();
        self.all.push((self.active.file().name(), state.end));
        Ok(())
    }

    /// Whether a file holds no record that `state` needs.
    pub(super) fn has_spent(&self, state: &State) -> bool {
        self.spent(state).is_some()
    }

    /// Removes such files, but for one that becomes the spare. `state` must be durable.
    pub(super) fn remove_spent(&mut self, state: &State) -> io::Result<()> {
        while let Some(at) = self.spent(state) {
            self.remove_spare()?;
            let name = self.all[at].0;
            match self.recyclable.iter().position(|other| *other == name) {
                Some(place) => self.spare = Some(self.recyclable.swap_remove(place)),
                None => self.disk.remove(&name.to_string())?,
            }
            self.all.remove(at);
        }
        Ok(())
    }

    pub(super) fn remove_spare(&mut self) -> io::Result<()> {
        self.spare.iter().try_for_each(|spare| self.disk.remove(&spare.to_string()))?;
        self.spare = None;
        Ok(())
    }

    /// The entries from the start of `span`, while they join up, lie in one file and are `wanted`. Where damage has
    /// taken the first, they start later or there are none; the position returned is where they start.
    pub(super) fn read(
        &mut self,
        span: Span,
        mut wanted: impl FnMut(&Span) -> bool,
    ) -> io::Result<(Position, Vec<(Span, Leaves)>)> {
        let at = self.all.partition_point(|(_, start)| *start <= span.start);
        let later = self.all.get(at).map_or(span.end, |(_, start)| span.end.min(*start));
        let Some(&(name, _)) = self.all[..at].last() else { return Ok((later, Vec::new())) };
        let hint = self.hint.filter(|(position, file, _)| *position <= span.start && *file == name);
        let end = if name == self.active.file().name() { self.active.end() } else { u64::MAX };
        let mut scanner = FrameFile::open(&*self.disk, name)?.scan(hint.map_or(0, |(.., offset)| offset), end)?;
        let mut entries: Vec<(Span, Leaves)> = Vec::new();
        while let Some(item) = scanner.next_item()? {
            let Item::Frame { place, mut body } = item else { continue };
            let Entry::Records { span: found, .. } = Entry::deserialize(&mut body)? else { continue };
            if found.start < span.start {
                continue;
            }
            let joins = entries.last().is_none_or(|(last, _)| last.end == found.start);
            if !found.lies_before(span.end) || !joins || !wanted(&found) {
                break;
            }
            entries.push((found, Leaves::parse(Bytes::copy_from_slice(body)).map_err(io::Error::other)?));
            self.hint = Some((found.end, name, place.end));
        }
        Ok((entries.first().map_or(later, |(first, _)| first.start), entries))
    }

    fn spent(&self, state: &State) -> Option<usize> {
        self.all.windows(2).position(|pair| !state.kept().any(|span| span.start < pair[1].1 && span.end > pair[0].1))
    }
}

/// A group that holds `state`. It is there twice, so that one damaged sector cannot take all that a journal knows.
pub(super) fn snapshot(state: &State) -> Group {
    let (mut group, entry) = (Group::default(), encode(&Entry::State(Box::new(state.clone()))));
    group.push(&[&entry, &[0; 512]]);
    group.push(&[&entry]);
    group
}

fn create(disk: &dyn Disk, number: u32, state: &State) -> io::Result<Appender> {
    Appender::create(disk, FileName::new(KIND, number, 0)?, starting_with(state))
}

fn starting_with(state: &State) -> impl FnOnce(&mut Appender) -> io::Result<()> {
    |file| file.append(&mut snapshot(state)).map(drop)
}

/// Replays the last file up to `end`. If damage has taken the state at its start, the file before supplies that.
fn replay(disk: &dyn Disk, names: &[FileName], end: u64) -> io::Result<Replayed> {
    let Some((last, earlier)) = names.split_last() else { return Ok(Replayed::default()) };
    let mut scanner = FrameFile::open(disk, *last)?.scan(0, end)?;
    let (mut state, mut is_damaged) = (None, false);
    while let Some(item) = scanner.next_item()? {
        let Item::Frame { mut body, .. } = item else {
            is_damaged = true;
            continue;
        };
        let entry = Entry::deserialize(&mut body)?;
        if state.is_none() && !matches!(entry, Entry::State(_)) {
            state = Some(replay(disk, earlier, u64::MAX)?.state);
        }
        is_damaged |= !state.get_or_insert_default().apply(&entry);
    }
    match state {
        Some(state) if !state.is_possible() => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "the journal's entries contradict each other"))
        }
        Some(state) => Ok(Replayed { state, is_damaged }),
        None => Ok(Replayed { is_damaged: true, ..replay(disk, earlier, u64::MAX)? }),
    }
}

fn first_position(file: &FrameFile) -> io::Result<Option<Position>> {
    let mut scanner = file.scan(0, u64::MAX)?;
    while let Some(item) = scanner.next_item()? {
        let Item::Frame { mut body, .. } = item else { continue };
        match Entry::deserialize(&mut body)? {
            Entry::State(state) => return Ok(Some(state.end)),
            Entry::Records { span, .. } => return Ok(Some(span.start)),
            _ => {}
        }
    }
    Ok(None)
}
