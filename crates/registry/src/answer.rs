//! Answering questions, as far as the caller may know.

use borsh::BorshDeserialize;
use vinelog_core::Pattern;

use crate::limits::MAX_SOUGHT;
use crate::mail::Postal;
use crate::rows::{self, Key};
use crate::view::{Row, missing};
use crate::{Answer, Caller, Claim, Id, Kind, Question, Ref, Refusal, Result, Role, Roster, Sought, View, require};

const PAGE_ROWS: usize = 512;
/// Each answer costs a look at all of a log's readers, so it names many.
const MAX_LACKING: usize = 4096;

/// A question that is being answered.
struct Asked<'a> {
    view: View<'a>,
    next: Option<Vec<u8>>,
}

/// Answers a question from a registered device, or from a stranger.
pub fn answer(view: &View<'_>, caller: Option<&Caller>, question: &Question) -> Result<Answer> {
    let mut asked = Asked { view: view.aside(), next: None };
    let claim = match (question, caller) {
        (Question::Find(_) | Question::Servers | Question::Placement(_), _) => asked.answer_anyone(caller, question)?,
        (Question::Key(log) | Question::KeyWork(log), None) => {
            return Err(view.check_reads(None, log).err().unwrap_or_else(Refusal::stranger));
        }
        (_, None) => return Err(Refusal::stranger()),
        (question, Some(caller)) => asked.answer(caller, question)?,
    };
    Ok(Answer { facts: asked.view.take_cited(), claim, next: asked.next })
}

/// The logs of `owner` that match a pattern and that the caller may read. Nothing is cited.
pub fn listing(view: &View<'_>, caller: Option<&Caller>, owner: &Ref, pattern: &Pattern) -> Result<Vec<Ref>> {
    let Some(registry) = view.aside().registry_named(pattern.registry())? else { return Ok(Vec::new()) };
    let (owned, literal) = (rows::owned(registry, owner), pattern.folded().split('*').next().unwrap_or_default());
    let name_at = owned.bytes.len();
    let mut logs = Vec::new();
    for row in view.scan(&owned.and_raw(literal.as_bytes()), &[], usize::MAX)? {
        if pattern.matches_folded(&String::from_utf8_lossy(&row.fact.key[name_at..]))
            && view.aside().may_read(caller, &row.value)?
        {
            logs.push(row.value);
        }
    }
    Ok(logs)
}

impl Asked<'_> {
    fn answer_anyone(&self, caller: Option<&Caller>, question: &Question) -> Result<Claim> {
        match question {
            Question::Find(sought) => self.find(caller, sought),
            Question::Placement(log) => {
                Ok(Claim::Placement(self.view.peek(rows::placement(log))?.ok_or_else(|| missing(log))?.1))
            }
            _ => Roster::read(&self.view).map(|_| Claim::None),
        }
    }

    fn answer(&mut self, caller: &Caller, question: &Question) -> Result<Claim> {
        let view = &self.view;
        match question {
            Question::Find(_) | Question::Servers | Question::Placement(_) => {
                self.answer_anyone(Some(caller), question)
            }
            Question::Duties { registry, server } => {
                let is_admin = view.aside().administers(&caller.user, view.network)?;
                require(is_admin, Refusal::NotAllowed, "only the network's administrators may count a server's logs")?;
                let (mut count, mut after) = (0, None);
                loop {
                    let page = view.placements(*registry, after, PAGE_ROWS)?;
                    count += page.iter().filter(|(_, placement)| placement.has(server)).count() as u64;
                    let Some((last, _)) = page.last() else { return Ok(Claim::Count(count)) };
                    after = Some(*last);
                }
            }
            Question::Caller => {
                view.get(rows::device(caller))?;
                Ok(Claim::Entries(vec![view.entry(&caller.user)?.map(|entry| entry.at)]))
            }
            Question::Has { group, member } => {
                let found = self.find_each(Some(caller), [group, member])?;
                if let [Some(group @ Ref { kind: Kind::Group, .. }), Some(member)] = &found[..] {
                    view.holds(member, group, Role::Member)?;
                }
                Ok(Claim::Entries(found))
            }
            Question::Profile(user) => self.profile(user),
            Question::List { group, role, from } => {
                view.entry(group)?.filter(|_| group.kind == Kind::Group).ok_or_else(|| missing(group))?;
                for row in self.page(&rows::edges(group, *role), from)? {
                    // One that another registry has deleted is cited too, so that it can be taken off the list.
                    let member = self.view.cite(row);
                    if self.view.entry(&member)?.is_some() {
                        self.view.get(rows::contact(&member))?;
                    }
                }
                Ok(Claim::None)
            }
            Question::Entries { registry, kind, from } => {
                let may_list = *kind != Kind::Log || view.aside().administers(&caller.user, *registry)?;
                require(may_list, Refusal::NotAllowed, "only the registry's administrators may list all of its logs")?;
                let page = self.page(&rows::names(*registry, *kind), from)?;
                let entries = page.iter().map(|row| Ok(self.view.entry(&row.value)?.map(|entry| entry.at)));
                Ok(Claim::Entries(entries.collect::<Result<_>>()?))
            }
            Question::History { registry, from } => self.history(caller, *registry, from),
            Question::Readers(log) => {
                view.check_reads(Some(caller), log)?;
                let (entry, readers) = (view.log(log)?.1, view.readers(log)?);
                view.get(rows::device(&entry.writer))?;
                readers.iter().chain([&entry.owner, &entry.writer.user]).try_for_each(|at| view.entry(at).map(drop))?;
                Ok(Claim::None)
            }
            Question::Access { log, reader } => {
                let is_own = view.log(log)?.1.owner == caller.user;
                require(is_own, Refusal::NotAllowed, "only a log's owner may ask who can read it")?;
                view.readers(log)?;
                view.access(reader, log)?.map(|through| view.entry(&through)).transpose()?;
                Ok(Claim::None)
            }
            Question::Key(log) => self.key(caller, log, None),
            Question::OlderKey { log, before } => self.key(caller, log, Some(*before)),
            Question::Patterns(registry) => {
                let shares = view.all(rows::patterns(*registry, &caller.user))?;
                shares.iter().try_for_each(|(_, reader)| view.entry(reader).map(drop)).map(|()| Claim::None)
            }
            Question::KeyWork(log) => {
                let (name, entry) = view.log(log)?;
                let message = format!("only the owner or the writer of the private log {name} hands out its key");
                require(entry.keeps_keys(caller) && !entry.is_public, Refusal::NotAllowed, message)?;
                view.get(rows::epoch(log))?;
                let work = view.key_work(log, MAX_LACKING)?;
                Ok(Claim::KeyWork { needs_epoch: work.needs_epoch, lacking: work.lacking })
            }
            Question::KeysDue { registry, from } => self.keys_due(caller, *registry, from),
        }
    }

    fn find(&self, caller: Option<&Caller>, sought: &[Sought]) -> Result<Claim> {
        require(sought.len() <= MAX_SOUGHT, Refusal::Invalid, "too many entries are sought at once")?;
        self.find_each(caller, sought).map(Claim::Entries)
    }

    /// A private log's metadata is for its readers, and for the administrators who may have to delete it.
    fn find_each<'s>(
        &self,
        caller: Option<&Caller>,
        sought: impl IntoIterator<Item = &'s Sought>,
    ) -> Result<Vec<Option<Ref>>> {
        let find = |sought: &Sought| {
            let found = sought.find(&self.view)?;
            let Some(log) = found.filter(|found| found.kind == Kind::Log) else { return Ok(found) };
            match (self.view.check_reads(caller, &log), caller) {
                (Err(_), Some(caller)) if self.view.aside().administers(&caller.user, log.registry)? => Ok(found),
                (checked, _) => checked.map(|()| found),
            }
        };
        sought.into_iter().map(find).collect()
    }

    fn profile(&self, user: &Ref) -> Result<Claim> {
        let view = &self.view;
        view.entry(user)?.filter(|_| user.kind == Kind::User).ok_or_else(|| missing(user))?;
        view.all(rows::devices(user))?;
        view.get(rows::contact(user))?;
        for entry in view.get(rows::forward(user))?.unwrap_or_default() {
            view.entry(&entry)?;
        }
        let invite_expires_ms = match view.row(rows::invite(user))? {
            Some(invite) => {
                let made = view.peek(rows::record(user.registry, &invite.fact.change))?;
                made.map(|made| made.time_ms.saturating_add(invite.value.seconds as i64 * 1000))
            }
            None => None,
        };
        let inboxes = Postal { view, behind: &Default::default() }.home(user)?.chosen;
        Ok(Claim::Profile { has_password: view.peek(rows::password(user))?.is_some(), invite_expires_ms, inboxes })
    }

    fn history(&mut self, caller: &Caller, registry: Id, from: &[u8]) -> Result<Claim> {
        let is_admin = self.view.aside().administers(&caller.user, registry)?;
        require(is_admin, Refusal::NotAllowed, "only the registry's administrators may list its history")?;
        let place = |row: &Row<i64>| row.fact.key.last_chunk().copied().map_or(0, u64::from_be_bytes);
        let page = self.page(&rows::history(registry), from)?;
        Ok(Claim::History(page.iter().map(|row| (place(row), row.fact.change, row.value)).collect()))
    }

    fn key(&self, caller: &Caller, log: &Ref, before: Option<u32>) -> Result<Claim> {
        let view = &self.view;
        view.check_reads(Some(caller), log)?;
        let epochs = match (view.get(rows::epoch(log))?, before) {
            (None, _) => 0..0,
            (Some(newest), None) => newest.number..newest.number.saturating_add(1),
            (Some(newest), Some(before)) => 0..before.min(newest.number),
        };
        for epoch in epochs.rev() {
            if let Some(wrap) = view.peek(rows::wraps(log, epoch).and(caller))? {
                let links = view.scan(&rows::links(log), &[], epoch as usize)?.into_iter().map(|row| row.value);
                return Ok(Claim::Key { wrapped: Some(wrap.key), links: links.collect() });
            }
        }
        Ok(Claim::Key { wrapped: None, links: Vec::new() })
    }

    fn keys_due(&mut self, caller: &Caller, registry: Id, from: &[u8]) -> Result<Claim> {
        let mut due = Vec::new();
        for row in self.page(&rows::kept(registry, &caller.user), from)? {
            let aside = self.view.aside();
            let entry = aside.log(&row.value)?.1;
            // One log whose readers cannot be found out must not hold up the others. Its own turn tells why.
            let is_due =
                || aside.key_work(&row.value, 1).map_or(true, |work| work.needs_epoch || !work.lacking.is_empty());
            if !entry.is_public && entry.keeps_keys(caller) && is_due() {
                due.push(self.view.entry(&row.value)?.map(|entry| entry.at));
            }
        }
        Ok(Claim::Entries(due))
    }

    fn page<T: BorshDeserialize>(&mut self, prefix: &Key<T>, from: &[u8]) -> Result<Vec<Row<T>>> {
        let mut page = self.view.scan(prefix, from, PAGE_ROWS + 1)?;
        self.next = page.split_off(page.len().min(PAGE_ROWS)).pop().map(|row| row.fact.key);
        Ok(page)
    }
}
