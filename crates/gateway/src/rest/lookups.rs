//! Users, groups, services, servers and usage. All of these need the scope `--lookup`.

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vinelog_client::{Entry, Role};
use vinelog_export::{EntryJson, MemberJson, ProviderJson, ServerJson, UsageJson, UserJson};

use super::caller::Caller;
use super::problem::Problem;
use super::request::{InPath, InQuery};
use super::{Reply, Shared};

const DEFAULT_LIMIT: usize = 1000;

/// A caller who has that scope.
pub(super) struct Looker(Caller);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
    /// Only those of this registry.
    registry: Option<String>,
    /// Only names that hold this text, in any case.
    text: Option<String>,
    /// How many to pass over.
    skip: Option<usize>,
    /// The most to return. The default is 1000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Entries {
    /// How many match.
    total: usize,
    entries: Vec<EntryJson>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct UserPath {
    /// A user's name or id.
    #[param(example = "admin")]
    user: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct GroupPath {
    /// A group's name or id.
    #[param(example = "ops")]
    group: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    #[param(inline)]
    list: Option<List>,
    /// Follow nested groups, and return only users.
    all: Option<bool>,
}

/// One of a group's lists. The default is `member`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum List {
    Member,
    Owner,
    Friend,
}

#[derive(Serialize, ToSchema)]
struct Membership {
    member: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Sought {
    /// The same key finds the same member. Without one, it is any.
    key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Looker {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, state).await?;
        caller.need(caller.rights.may_look_up(), "look this up", "--lookup")?;
        Ok(Self(caller))
    }
}

/// Find out what a name or id stands for
#[utoipa::path(get, path = "/v1/names/{name}", tag = "lookup",
    params(("name" = String, Path, description = "A name or an id", example = "admin")),
    responses((status = OK, description = "The user, group or log", body = EntryJson)),
)]
pub(super) async fn look_up(State(gateway): Shared, Looker(caller): Looker, InPath(name): InPath<String>) -> Reply {
    caller.json(EntryJson::from(&gateway.client.lookup(&name).await?)).await
}

/// List users
#[utoipa::path(get, path = "/v1/users", tag = "lookup", params(Search), responses((status = OK, description = "By name", body = Entries)))]
pub(super) async fn list_users(
    State(gateway): Shared,
    Looker(caller): Looker,
    InQuery(search): InQuery<Search>,
) -> Reply {
    let _turn = caller.scanning(&gateway).await;
    caller.json(search.page(&gateway.client.users(search.registry.as_deref()).await?)).await
}

/// Look up a user
#[utoipa::path(get, path = "/v1/users/{user}", tag = "lookup", params(UserPath), responses(
    (status = OK, description = "The user", body = UserJson),
))]
pub(super) async fn get_user(State(gateway): Shared, Looker(caller): Looker, InPath(path): InPath<UserPath>) -> Reply {
    caller.json(UserJson::from(&gateway.client.user(&path.user).await?)).await
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", tag = "lookup", params(Search), responses((status = OK, description = "By name", body = Entries)))]
pub(super) async fn list_groups(
    State(gateway): Shared,
    Looker(caller): Looker,
    InQuery(search): InQuery<Search>,
) -> Reply {
    let _turn = caller.scanning(&gateway).await;
    caller.json(search.page(&gateway.client.groups(search.registry.as_deref()).await?)).await
}

/// List a group's members, owners or friends
#[utoipa::path(get, path = "/v1/groups/{group}/members", tag = "lookup", params(GroupPath, Listing), responses(
    (status = OK, description = "By name", body = Vec<MemberJson>),
))]
pub(super) async fn list_members(
    State(gateway): Shared,
    Looker(caller): Looker,
    InPath(GroupPath { group }): InPath<GroupPath>,
    InQuery(listing): InQuery<Listing>,
) -> Reply {
    let role = match listing.list {
        None | Some(List::Member) => Role::Member,
        Some(List::Owner) => Role::Owner,
        Some(List::Friend) => Role::Friend,
    };
    let _turn = caller.scanning(&gateway).await;
    let members = match listing.all == Some(true) {
        true => gateway.client.all_members(&group, role).await?,
        false => gateway.client.members(&group, role).await?,
    };
    caller.json(members.iter().map(MemberJson::from).collect::<Vec<_>>()).await
}

/// Ask whether a user is in a group
///
/// It follows nested groups. Where that cannot be found out, the answer is a problem and never a no.
#[utoipa::path(get, path = "/v1/groups/{group}/members/{user}", tag = "lookup", params(GroupPath, UserPath), responses(
    (status = OK, description = "Yes or no", body = Membership),
))]
pub(super) async fn has_member(
    State(gateway): Shared,
    Looker(caller): Looker,
    InPath((group, user)): InPath<(String, String)>,
) -> Reply {
    caller.json(Membership { member: gateway.client.group_has(&group, &user).await? }).await
}

/// Find a service
#[utoipa::path(get, path = "/v1/services/{group}", tag = "lookup", params(GroupPath, Sought), responses(
    (status = OK, description = "The member who is responsible for the key", body = ProviderJson),
))]
pub(super) async fn find_service(
    State(gateway): Shared,
    Looker(caller): Looker,
    InPath(path): InPath<GroupPath>,
    InQuery(sought): InQuery<Sought>,
) -> Reply {
    let found = gateway.client.service(&path.group).await?.find(sought.key.as_ref().map(String::as_bytes)).await?;
    caller.json(ProviderJson::from(&found)).await
}

/// List servers
#[utoipa::path(get, path = "/v1/servers", tag = "lookup", responses((status = OK, description = "By name", body = Vec<ServerJson>)))]
pub(super) async fn list_servers(State(gateway): Shared, Looker(caller): Looker) -> Reply {
    caller.json(gateway.client.servers().await?.iter().map(ServerJson::from).collect::<Vec<_>>()).await
}

/// List usage and shares
///
/// Of the gateway's user and then, up to 100 in all, of those who hold most in the registries that they administer.
#[utoipa::path(get, path = "/v1/usage", tag = "lookup", responses(
    (status = OK, description = "One for each user and server", body = Vec<UsageJson>),
))]
pub(super) async fn list_usage(State(gateway): Shared, Looker(caller): Looker) -> Reply {
    let (_turn, users) = (caller.scanning(&gateway).await, gateway.client.heaviest_users().await?);
    caller.json(users.iter().flat_map(|(name, usage)| UsageJson::rows(Some(name), usage)).collect::<Vec<_>>()).await
}

impl Search {
    fn page(&self, all: &[Entry]) -> Entries {
        let text = self.text.as_deref().unwrap_or_default().to_lowercase();
        let found: Vec<&Entry> = all.iter().filter(|entry| entry.name.to_lowercase().contains(&text)).collect();
        let page = found.iter().skip(self.skip.unwrap_or(0)).take(self.limit.unwrap_or(DEFAULT_LIMIT));
        Entries { total: found.len(), entries: page.map(|entry| EntryJson::from(*entry)).collect() }
    }
}
