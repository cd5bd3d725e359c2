//! Making, listing and deleting the entries of a registry.

use vinelog_core::epoch::{Purpose, ReaderKey, Secret};
use vinelog_core::limits::MAX_METADATA_BYTES;
use vinelog_core::{Descriptor, LogId, Metadata, Name, Retention, SigningKey};
use vinelog_registry::rows::{self, LogEntry};
use vinelog_registry::{Caller, Id, Kind, Op, Placement, Question};

use super::{Entry, other_answer};
use crate::{Client, Error, Log, NewLog, Result};

impl Client {
    /// Makes a log that this user owns.
    pub async fn create(
        &self,
        name: &str,
        NewLog { public, keep, meta, writer, device, replicas }: NewLog,
    ) -> Result<Log> {
        let name = self.parse_name(name)?;
        if matches!(keep, Retention::Seconds(0) | Retention::Bytes(0)) {
            return Err(Error::bad_input("a log must keep its records for at least 1 second, or at least 1 byte"));
        }
        let me = Caller { user: self.author().await?.at, device: self.0.key };
        if let Some(count) = replicas.filter(|count| [3, 5].contains(count)) {
            // The servers would refuse too, but as they do while one is about to join, so they would be asked for long.
            Placement::check_count(count, &*self.new_roster().await?)
                .map_err(|few| Error::TryLater(few.to_string()))?;
        }
        let (written_by, reader) = match writer {
            Some(writer) => self.writing_device(&writer, device.as_deref()).await?,
            None => (me, self.0.identity.reader_key()),
        };
        // The key of a log that another device writes is forgotten here, so that only that device can sign.
        let (nonce, seed) = (vinelog_core::random(), (written_by != me).then(Secret::generate));
        let key: SigningKey = seed.as_ref().map_or_else(|| self.0.identity.writer_key(&nonce), Secret::signing_key);
        let metadata =
            Metadata { public, keep, meta, ..Metadata::new(self.0.key, key.public(), name.registry(), nonce) };
        let descriptor = Descriptor::create(&name, &metadata, &key);
        if descriptor.metadata.len() > MAX_METADATA_BYTES {
            return Err(Error::bad_input("the log's metadata is longer than 16 KiB"));
        }
        let id = LogId::of(&descriptor.metadata);
        let writer_key = seed.map(|seed| seed.wrap(&reader, Purpose::Writer(id)));
        let at = Id::from(id).of(Kind::Log, self.find_registry(Some(name.registry())).await?);
        let log = LogEntry { descriptor, is_public: public, owner: me.user, writer: written_by, writer_key, replicas };
        self.check_pin(&name).await?;
        self.register_log(rows::Entry { at, name: name.to_string(), log: Some(log) }).await
    }

    /// The users of one registry, or of all but `gv`, whose users are servers.
    pub async fn users(&self, registry: Option<&str>) -> Result<Vec<Entry>> {
        self.entries(registry, Kind::User).await
    }

    /// The groups of one registry, or of all but `gv`.
    pub async fn groups(&self, registry: Option<&str>) -> Result<Vec<Entry>> {
        self.entries(registry, Kind::Group).await
    }

    /// All logs of a registry, whoever owns them. Only its administrators may list them.
    pub async fn all_logs(&self, registry: &str) -> Result<Vec<Entry>> {
        self.entries(Some(registry), Kind::Log).await
    }

    /// Enters a log in its registry, and gives a private one its first key.
    pub(crate) async fn register_log(&self, entry: rows::Entry) -> Result<Log> {
        let log = Log::new(self, entry.clone())?;
        let LogEntry { descriptor, writer: written_by, writer_key, replicas, .. } = log.entry().clone();
        let op = Op::CreateLog { registry: entry.at.registry, descriptor, written_by, writer_key, replicas };
        self.submit(op, &format!("created {}", entry.name)).await?;
        self.pin(&entry).await?;
        log.accept_owner()?;
        // The log exists now. If this fails, whoever first writes it makes the key.
        let _ = log.hand_out_keys().await;
        Ok(log)
    }

    /// Makes a user or a group, pins its name, and returns its id.
    pub(super) async fn create_entry(&self, name: &Name, kind: Kind, registry: Id, op: Op) -> Result<Id> {
        self.check_pin(name).await?;
        let id = self.submit(op, &format!("created {name}")).await?;
        self.pin(&rows::Entry { at: id.of(kind, registry), name: name.to_string(), log: None }).await?;
        Ok(id)
    }

    pub(crate) async fn delete_entry(&self, entry: &rows::Entry) -> Result<()> {
        self.submit(Op::Delete(entry.at), &format!("deleted {}", entry.name)).await.map(drop)
    }

    /// Before a name is used anew, what it stood for here must be shown to be deleted.
    async fn check_pin(&self, name: &Name) -> Result<()> {
        let Some(pin) = self.home().pinned(name)? else { return Ok(()) };
        match self.try_find(name.as_str()).await {
            Ok(None) => self.home().unpin(name, &pin.at),
            Ok(Some(entry)) => Err(Error::NameTaken(entry.name)),
            Err(Error::NotAllowed(_)) => Err(Error::NameTaken(name.to_string())),
            Err(error) => Err(error),
        }
    }

    async fn writing_device(&self, name: &str, device: Option<&str>) -> Result<(Caller, ReaderKey)> {
        let writer = self.pick_device(self.find(name, &[Kind::User]).await?.at, device).await?;
        let device = self.ask(&Question::Profile(writer.user)).await?.read(|view| view.peek(rows::device(&writer)))?;
        Ok((writer, device.ok_or_else(other_answer)?.reader))
    }

    async fn entries(&self, registry: Option<&str>, kind: Kind) -> Result<Vec<Entry>> {
        let network = self.network().await?;
        let registries = match registry {
            Some(name) => vec![self.find_registry(Some(name)).await?],
            None => self
                .entries_of(network, Kind::Group)
                .await?
                .iter()
                .map(|group| group.id)
                .filter(|id| *id != network)
                .collect(),
        };
        let mut entries = Vec::new();
        for registry in registries {
            entries.extend(self.entries_of(registry, kind).await?);
        }
        Ok(entries)
    }

    pub(super) async fn entries_of(&self, registry: Id, kind: Kind) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let take = |page: &super::Proven| {
            let belongs = |entry: &rows::Entry| (entry.at.registry, entry.at.kind) == (registry, kind);
            entries.extend(page.entries()?.into_iter().flatten().filter(belongs).map(Entry::from));
            Ok(())
        };
        self.ask_pages(|from| Question::Entries { registry, kind, from }, take).await?;
        Ok(entries)
    }
}
