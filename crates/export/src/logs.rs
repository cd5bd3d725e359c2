//! Logs as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::{Audit, Error, Log, Retention};

/// What a listing tells of a log.
#[derive(Serialize, ToSchema)]
#[schema(as = LogSummary)]
pub struct LogSummaryJson {
    id: String,
    name: String,
    /// Whether it is stored unencrypted, for anyone to read.
    public: bool,
    /// The fields that it was made with.
    meta: BTreeMap<String, String>,
}

/// A log's verified state. Those who are no users of the network are told nothing of its people.
#[derive(Serialize, ToSchema)]
#[schema(as = Log)]
pub struct LogJson {
    #[serde(flatten)]
    summary: LogSummaryJson,
    /// The number of the newest record.
    pub size: u64,
    /// The number of the oldest record that is kept.
    pub first: u64,
    /// Whether the server had later records, which damage has cut off.
    pub severed: bool,
    /// `"all"`, `{"seconds":…}` or `{"bytes":…}`.
    #[schema(value_type = Value)]
    keep: Retention,
    /// Its owner, unless they were removed.
    pub owner: Option<String>,
    /// The user whose device writes it, unless they were removed.
    pub writer: Option<String>,
    /// Whether that device was revoked.
    pub closed: Option<bool>,
    /// The users and groups that it is shared with.
    pub readers: Option<Vec<String>>,
    /// The copies that count towards a majority.
    pub replicas: Vec<ReplicaJson>,
    /// Those that do not.
    pub copies: Vec<ReplicaJson>,
    /// The writer's key, as signed-note tools take it.
    verifier_key: String,
    /// The newest checkpoint, as a signed note.
    pub checkpoint: String,
}

/// One server's copy of a log.
#[derive(Serialize, ToSchema)]
#[schema(as = Replica)]
pub struct ReplicaJson {
    /// The server's name.
    pub server: String,
    /// How many records it says that it has, unless it does not answer.
    pub size: Option<u64>,
}

/// What an audit found to be sound.
#[derive(Serialize, ToSchema)]
#[schema(as = Audit)]
pub struct AuditJson {
    log: String,
    /// How many records were verified.
    verified: u64,
    /// How many more were trimmed.
    trimmed: u64,
}

impl From<&Log> for LogSummaryJson {
    fn from(log: &Log) -> Self {
        let (id, name, metadata) = (log.id().to_string(), log.name().to_string(), log.metadata());
        Self { id, name, public: metadata.public, meta: metadata.meta.clone() }
    }
}

impl LogJson {
    /// Asks the servers.
    pub async fn of(log: &Log) -> Result<Self, Error> {
        let info = log.info().await?;
        let people = match log.readers().await {
            Err(Error::NotAllowed(_)) => None,
            people => Some(people?),
        };
        let all = log.replicas().await?;
        let replicas = |counts: bool| {
            let these = all.iter().filter(|replica| replica.counts == counts);
            these.map(|replica| ReplicaJson { server: replica.server.clone(), size: replica.size }).collect()
        };
        Ok(Self {
            summary: log.into(),
            size: info.size,
            first: info.first,
            severed: info.is_severed,
            keep: log.metadata().keep,
            owner: people.as_ref().and_then(|people| people.owner.clone()),
            writer: people.as_ref().and_then(|people| people.writer.clone()),
            closed: people.as_ref().map(|people| people.is_closed),
            readers: people.map(|people| people.readers.into_iter().map(|reader| reader.name).collect()),
            replicas: replicas(true),
            copies: replicas(false),
            verifier_key: log.verifier_key(),
            checkpoint: info.checkpoint,
        })
    }
}

impl AuditJson {
    /// Of `log`.
    pub fn new(log: &Log, audit: Audit) -> Self {
        Self { log: log.name().to_string(), verified: audit.verified, trimmed: audit.trimmed }
    }
}
