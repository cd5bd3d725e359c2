//! Servers, and what users hold on them, as JSON.

use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::{Server, ServerReport, ServerUsage, Usage};

/// A server. What follows `leaving` is its own word, and null while it does not answer.
#[derive(Serialize, ToSchema)]
#[schema(as = Server)]
pub struct ServerJson {
    name: String,
    id: String,
    key: String,
    addresses: Vec<String>,
    up: bool,
    /// Whether it stores nothing.
    router: bool,
    /// Whether it is being removed.
    leaving: bool,
    version: Option<String>,
    logs: Option<u64>,
    /// Its logs that are behind another replica, or damaged.
    logs_behind: Option<u64>,
    /// The records that those lack.
    records_behind: Option<u64>,
    values: Option<u64>,
    messages: Option<u64>,
    registries: Option<Vec<CopyJson>>,
    /// The followers whom it serves with logs that are elsewhere.
    followers: Option<u64>,
    /// The streams that they cost it.
    upstreams: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RegistryCopy)]
struct CopyJson {
    name: String,
    votes: bool,
    /// The changes that it lacks.
    behind: u64,
}

/// What a user holds on one server, and their share. The bytes are null while it does not answer.
#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageJson {
    /// Whose it is, in a list of several users.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    server: String,
    logs_bytes: Option<u64>,
    mail_bytes: Option<u64>,
    /// For logs and mail together.
    logs_share_bytes: Option<u64>,
    values_bytes: Option<u64>,
    values_share_bytes: Option<u64>,
    weight: u32,
    cap_bytes: Option<u64>,
    registry_weight: u32,
    registry_cap_bytes: Option<u64>,
}

impl From<&Server> for ServerJson {
    fn from(server: &Server) -> Self {
        let report = server.report.as_ref();
        let copies = |report: &ServerReport| {
            let copies = report.registries.iter();
            copies.map(|copy| CopyJson { name: copy.name.clone(), votes: copy.votes, behind: copy.behind }).collect()
        };
        Self {
            name: server.name.clone(),
            id: server.id.to_string(),
            key: server.key.to_string(),
            addresses: server.addresses.clone(),
            up: report.is_some(),
            router: server.is_router,
            leaving: server.is_leaving,
            version: report.map(|report| report.version.clone()),
            logs: report.map(|report| report.logs),
            logs_behind: report.map(|report| report.logs_behind),
            records_behind: report.map(|report| report.records_behind),
            values: report.map(|report| report.values),
            messages: report.map(|report| report.messages),
            registries: report.map(copies),
            followers: report.map(|report| report.followers),
            upstreams: report.map(|report| report.upstreams),
        }
    }
}

impl UsageJson {
    /// One for each server.
    pub fn rows(user: Option<&str>, usage: &Usage) -> Vec<Self> {
        let row = |(server, here): &(String, Option<ServerUsage>)| Self {
            user: user.map(str::to_owned),
            server: server.clone(),
            logs_bytes: here.map(|here| here.logs_bytes),
            mail_bytes: here.map(|here| here.mail_bytes),
            logs_share_bytes: here.map(|here| here.logs_share_bytes),
            values_bytes: here.map(|here| here.values_bytes),
            values_share_bytes: here.map(|here| here.values_share_bytes),
            weight: usage.user.weight,
            cap_bytes: usage.user.cap,
            registry_weight: usage.registry.weight,
            registry_cap_bytes: usage.registry.cap,
        };
        usage.servers.iter().map(row).collect()
    }
}
