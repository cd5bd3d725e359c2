//! Opening private logs to others, and closing them again.

use vinelog_registry::{Id, Kind, Op, Question, Ref, Shared, rows};

use super::{Entry, other_answer};
use crate::{Client, Error, Log, Notice, Result};

/// Who has a part in a log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Readers {
    /// Its owner, unless they were removed.
    pub owner: Option<String>,
    /// The user whose device writes it, unless they were removed.
    pub writer: Option<String>,
    /// Whether that device was revoked, so that the log takes no more records.
    pub is_closed: bool,
    /// The users and groups that it is shared with, by its name or by a pattern.
    pub readers: Vec<Entry>,
}

/// A pattern that a user shares.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PatternShare {
    /// The pattern.
    pub pattern: String,
    /// The user or group that it is shared with.
    pub reader: String,
}

/// A way in which someone can still read a log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Access {
    /// The log.
    pub log: String,
    /// The group that it is shared with, or the reader themselves if a pattern shares it.
    pub through: String,
}

impl Client {
    /// Lets a user or group read a private log, or all of this user's that match a pattern, now or later. They get its
    /// whole history.
    pub async fn share(&self, log_or_pattern: &str, reader: &str) -> Result<()> {
        let (what, logs) = self.shared(log_or_pattern).await?;
        let reader = self.find_principals(&[reader]).await?[0];
        self.submit(Op::Share { what, reader }, "shared it").await?;
        self.rekey(&logs).await
    }

    /// Takes that back, and moves the logs to new keys. A pattern ends the shares of all logs and patterns within it.
    /// Returns the ways in which the reader can still read any of the logs.
    pub async fn unshare(&self, log_or_pattern: &str, name: &str) -> Result<Vec<Access>> {
        let (what, logs) = self.shared(log_or_pattern).await?;
        let (reader, mut has_ended) = (self.find_principals(&[name]).await?[0], false);
        let mut shares = vec![what];
        if let Shared::Pattern(registry, text) = shares[0].clone() {
            let pattern = self.parse_pattern(&text)?;
            // Only a `*` matches a `*`, so a pattern that matches another's text matches all that the other does.
            let is_within =
                |other: &str| self.parse_pattern(other).is_ok_and(|other| pattern.matches_folded(other.folded()));
            let own = self
                .patterns_in(registry)
                .await?
                .into_iter()
                .filter(|(share, at)| *at == reader && is_within(&share.pattern));
            shares = own.map(|(share, _)| Shared::Pattern(registry, share.pattern)).collect();
            shares.extend(logs.iter().map(|log| Shared::Log(log.at())));
        }
        for what in shares {
            match self.submit(Op::Unshare { what, reader }, "ended the share").await {
                Err(Error::NotFound(_)) => {}
                ended => has_ended = ended.map(|_| true)?,
            }
        }
        self.rekey(&logs).await?;
        let mut remaining = Vec::new();
        for log in &logs {
            remaining.extend(self.access(log, reader).await?);
        }
        if has_ended {
            return Ok(remaining);
        }
        let hint = remaining.first().map(|access| format!("\nhint: {access}")).unwrap_or_default();
        Err(Error::NotFound(format!("{log_or_pattern} has no share of its own with {name}{hint}")))
    }

    /// The private logs that this device owns or writes, and whose keys it has to hand out or change.
    pub async fn keys_due(&self) -> Result<Vec<Log>> {
        let mut due = Vec::new();
        if self.me().await?.is_some() {
            for registry in self.entries_of(self.network().await?, Kind::Group).await? {
                let take =
                    |page: &super::Proven| page.entries().map(|entries| due.extend(entries.into_iter().flatten()));
                self.ask_pages(|from| Question::KeysDue { registry: registry.id, from }, take).await?;
            }
        }
        let mut logs = Vec::new();
        for entry in due {
            let log = Log::new(self, entry)?;
            if log.is_accepted()? {
                self.pin(&log.as_entry()).await?;
                logs.push(log);
            }
        }
        Ok(logs)
    }

    /// The patterns that this user shares, in all registries.
    pub async fn pattern_shares(&self) -> Result<Vec<PatternShare>> {
        let mut shares = Vec::new();
        for registry in self.entries_of(self.network().await?, Kind::Group).await? {
            shares.extend(self.patterns_in(registry.id).await?.into_iter().map(|(share, _)| share));
        }
        Ok(shares)
    }

    async fn patterns_in(&self, registry: Id) -> Result<Vec<(PatternShare, Ref)>> {
        let (answer, me) = (self.ask(&Question::Patterns(registry)).await?, self.owner(None).await?);
        let shares = answer.read(|view| view.all(rows::patterns(registry, &me)))?.into_iter();
        let share = |(pattern, at): (String, Ref)| {
            Ok(answer.name_of(&at)?.map(|reader| (PatternShare { pattern, reader }, at)))
        };
        shares.filter_map(|found| share(found).transpose()).collect()
    }

    /// What a share would open, and the private logs that this is today.
    async fn shared(&self, log_or_pattern: &str) -> Result<(Shared, Vec<Log>)> {
        if !log_or_pattern.contains('*') {
            let log = self.log(log_or_pattern).await?;
            if log.metadata().public {
                return Err(Error::BadInput(format!(
                    "{} is public: anyone can read it, and that cannot change",
                    log.name()
                )));
            }
            return Ok((Shared::Log(log.at()), vec![log]));
        }
        let pattern = self.parse_pattern(log_or_pattern)?;
        let registry = self.find_registry(Some(pattern.registry())).await?;
        let logs = self.list(log_or_pattern, None).await?.into_iter().filter(|log| !log.metadata().public).collect();
        Ok((Shared::Pattern(registry, pattern.as_str().to_owned()), logs))
    }

    async fn rekey(&self, logs: &[Log]) -> Result<()> {
        for log in logs {
            match log.hand_out_keys().await {
                // Another device has the key, and does this when it next runs.
                Err(lacking @ Error::KeyPending { .. }) => self.notify(Notice::Skipped(lacking)),
                handed => drop(handed?),
            }
        }
        Ok(())
    }

    async fn access(&self, log: &Log, reader: Ref) -> Result<Option<Access>> {
        let answer = self.ask(&Question::Access { log: log.at(), reader }).await?;
        let Some(through) = answer.read(|view| view.access(&reader, &log.at()))? else { return Ok(None) };
        Ok(Some(Access { log: log.name().to_string(), through: answer.name_of(&through)?.ok_or_else(other_answer)? }))
    }
}

impl Log {
    /// Who owns, writes and reads the log. A stranger may not ask.
    pub async fn readers(&self) -> Result<Readers> {
        let (answer, entry) = (self.client().ask(&Question::Readers(self.at())).await?, self.entry());
        let readers = answer
            .read(|view| view.readers(&self.at())?.iter().map(|at| view.entry(at)).collect::<Result<Vec<_>, _>>())?;
        let mut readers: Vec<Entry> = readers.into_iter().flatten().map(Entry::from).collect();
        readers.sort_by(|a, b| a.name.cmp(&b.name));
        let is_closed = answer.read(|view| view.peek(rows::device(&entry.writer)))?.is_none();
        Ok(Readers {
            owner: answer.name_of(&entry.owner)?,
            writer: answer.name_of(&entry.writer.user)?,
            is_closed,
            readers,
        })
    }
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} can still be read through another share, with {}; `vinelog shares` lists your patterns",
            self.log, self.through
        )
    }
}
