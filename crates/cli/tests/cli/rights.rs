//! Every operation, as every kind of caller, against a real server.

use std::time::Duration;

use vinelog_client::{Client, ErrorKind, Joining, NewLog, Profile, Query, Result, Role};

use crate::harness::Net;

const HOUR: Duration = Duration::from_secs(3600);

/// `root` administers `gv` and `main`, and `admin` administers `lab`, where all the others but `outsider` are.
const CALLERS: [&str; 12] = [
    "root", "admin", "owner", "nested", "friend", "member", "writer", "plain", "outsider", "removed", "revoked",
    "stranger",
];
const REGISTERED: &str = "root admin owner nested friend member writer plain outsider";
const IN_LAB: &str = "admin owner nested friend member writer plain";
const ANYONE: &str = "root admin owner nested friend member writer plain outsider removed revoked stranger";

/// Each operation, and who may do it. `owner` owns the logs, which `writer` writes and `member` reads through the group.
const TABLE: [(&str, &str); 41] = [
    ("create registry", "root"),
    ("delete registry", "root"),
    ("open registry", "admin"),
    ("close registry", "admin"),
    ("add administrator", "root admin"),
    ("history", "admin"),
    ("list all logs", "admin"),
    ("list registries", REGISTERED),
    ("add user", "admin"),
    ("invite user", "admin"),
    ("remove user", "admin"),
    ("list users", REGISTERED),
    ("show user", REGISTERED),
    ("whoami", REGISTERED),
    ("invite own device", REGISTERED),
    ("revoke another's device", "admin"),
    ("set own password", REGISTERED),
    ("set plain's password", "admin plain"),
    ("authenticate", ANYONE),
    ("set plain's contact", "admin plain"),
    ("set plain's inboxes", "admin"),
    ("set plain's forward", "admin"),
    ("create group", IN_LAB),
    ("delete group", "admin owner"),
    ("add member", "admin owner nested"),
    ("remove member", "admin owner nested"),
    ("add friend as member", "admin owner nested friend"),
    ("remove friend as member", "admin owner nested friend"),
    ("add friend as owner", "admin owner nested"),
    ("list members", REGISTERED),
    ("check membership", REGISTERED),
    ("create log", IN_LAB),
    ("delete log", "admin owner"),
    ("append", "writer"),
    ("read private", "owner writer member"),
    ("read public", ANYONE),
    ("list private", "owner writer member"),
    ("list readers", "owner writer member"),
    ("share", "owner"),
    ("unshare", "owner"),
    ("hand out keys", "owner writer"),
];

struct Cast {
    net: Net,
    clients: Vec<Client>,
}

impl Cast {
    async fn new() -> Result<Self> {
        let net = Net::start();
        let clients =
            CALLERS.map(|name| if name == "root" { net.client() } else { net.stranger(name).client() }).to_vec();
        let cast = Self { net, clients };
        let (root, admin, owner) = (cast.the("root"), cast.the("admin"), cast.the("owner"));
        root.create_registry("lab").await?;
        for name in &CALLERS[1..11] {
            let invite =
                root.add_user(&format!("{name}@{}", if *name == "outsider" { "main" } else { "lab" }), HOUR).await?;
            cast.the(name).join(&invite, Joining::default().label("own")).await?;
        }
        root.add_to_group("lab@gv", Role::Owner, &["admin@lab"]).await?;
        root.remove_from_group("lab@gv", Role::Owner, &["admin@main"]).await?;
        root.create_group("deputies@main").await?;
        root.add_to_group("deputies@main", Role::Member, &["nested@lab"]).await?;
        owner.create_group("team").await?;
        // Those who are gone had every right that there is.
        owner.add_to_group("team", Role::Owner, &["deputies@main", "removed", "revoked"]).await?;
        owner.add_to_group("team", Role::Member, &["member", "removed", "revoked"]).await?;
        root.add_to_group("lab@gv", Role::Owner, &["removed@lab", "revoked@lab"]).await?;
        owner.add_to_group("team", Role::Friend, &["friend"]).await?;
        owner.create("private", NewLog::default().writer("writer", None)).await?;
        owner.create("public", NewLog::default().public()).await?.writer().await?.append("x").await?;
        owner.share("private", "team").await?;
        cast.the("writer").log("private").await?.accept_owner()?;
        cast.the("writer").log("private").await?.writer().await?.append("x").await?;
        admin.remove_user("removed").await?;
        admin.revoke_device(Some("revoked"), "own").await?;
        admin.add_user("spare", HOUR).await?;
        admin.set_password(Some("spare"), "secret").await?;
        Ok(cast)
    }

    fn the(&self, name: &str) -> &Client {
        &self.clients[CALLERS.iter().position(|caller| *caller == name).unwrap()]
    }

    /// Makes what the operation needs. `new` is a name that is free.
    async fn prepare(&self, operation: &str, new: &str) -> Result<()> {
        let (admin, owner) = (self.the("admin"), self.the("owner"));
        match operation {
            "delete registry" => self.the("root").create_registry(new).await.map(drop),
            "remove user" => admin.add_user(new, HOUR).await.map(drop),
            "revoke another's device" => {
                let invite = admin.add_user(new, HOUR).await?;
                self.net.stranger(new).client().join(&invite, Joining::default().label("lost")).await.map(drop)
            }
            "delete group" => owner.create_group(new).await.map(drop),
            "remove member" => owner.add_to_group("team", Role::Member, &["spare"]).await,
            "remove friend as member" => owner.add_to_group("team", Role::Member, &["friend"]).await,
            "delete log" => owner.create(new, NewLog::default().public()).await.map(drop),
            "unshare" => owner.share("private", "spare").await,
            _ => Ok(()),
        }
    }

    async fn undo(&self, operation: &str) -> Result<()> {
        match operation {
            "add friend as member" => self.the("owner").remove_from_group("team", Role::Member, &["friend"]).await,
            "add friend as owner" => self.the("owner").remove_from_group("team", Role::Owner, &["friend"]).await,
            _ => Ok(()),
        }
    }

    /// How many changes all registries have had.
    async fn changes(&self) -> usize {
        let mut count = 0;
        for (caller, registry) in [("root", "gv"), ("root", "main"), ("admin", "lab")] {
            let mut history = self.the(caller).history(Some(registry)).await.unwrap();
            while let Some(events) = history.next_page().await.unwrap() {
                count += events.len();
            }
        }
        count
    }
}

async fn attempt(client: &Client, operation: &str, new: &str) -> Result<()> {
    let (in_lab, none) = (&format!("{new}@lab"), Profile::default());
    let profile = async |profile| client.set_profile("plain@lab", profile).await;
    match operation {
        "create registry" => client.create_registry(new).await.map(drop),
        "delete registry" => client.delete_registry(new).await,
        "open registry" => client.open_registry("lab").await.map(drop),
        "close registry" => client.close_registry("lab").await,
        "add administrator" => client.add_to_group("lab@gv", Role::Owner, &["spare@lab"]).await,
        "history" => client.history(Some("lab")).await?.next_page().await.map(drop),
        "list all logs" => client.all_logs("lab").await.map(drop),
        "list registries" => client.registries().await.map(drop),
        "add user" => client.add_user(in_lab, HOUR).await.map(drop),
        "invite user" => client.invite_user("spare@lab", HOUR).await.map(drop),
        "remove user" => client.remove_user(in_lab).await,
        "list users" => client.users(None).await.map(drop),
        "show user" => client.user("plain@lab").await.map(drop),
        "whoami" => client.whoami().await.map(drop),
        "invite own device" => client.invite_device(HOUR).await.map(drop),
        "revoke another's device" => client.revoke_device(Some(in_lab), "lost").await,
        "set own password" => client.set_password(None, "new").await,
        "set plain's password" => client.set_password(Some("plain@lab"), "new").await,
        "authenticate" => client.authenticate("spare@lab", "secret").await,
        "set plain's contact" => profile(Profile { contact: Some("host:1".into()), ..none }).await,
        "set plain's inboxes" => profile(Profile { inboxes: Some(vec!["server-1".into()]), ..none }).await,
        "set plain's forward" => profile(Profile { forward: Some(vec!["team@lab".into()]), ..none }).await,
        "create group" => client.create_group(in_lab).await.map(drop),
        "delete group" => client.delete_group(in_lab).await,
        "add member" => client.add_to_group("team@lab", Role::Member, &["spare@lab"]).await,
        "remove member" => client.remove_from_group("team@lab", Role::Member, &["spare@lab"]).await,
        "add friend as member" => client.add_to_group("team@lab", Role::Member, &["friend@lab"]).await,
        "remove friend as member" => client.remove_from_group("team@lab", Role::Member, &["friend@lab"]).await,
        "add friend as owner" => client.add_to_group("team@lab", Role::Owner, &["friend@lab"]).await,
        "list members" => client.all_members("team@lab", Role::Member).await.map(drop),
        "check membership" => client.group_has("team@lab", "member@lab").await.map(drop),
        "create log" => client.create(in_lab, NewLog::default()).await.map(drop),
        "delete log" => client.log(in_lab).await?.delete().await,
        "append" => client.log("private@lab").await?.writer().await?.append("x").await.map(drop),
        "read private" => client.read("private@lab", Query::new()).await?.next().await.map(drop),
        "read public" => client.read("public@lab", Query::new()).await?.next().await.map(drop),
        "list private" => match client.list("priv*", Some("owner@lab")).await?.len() {
            0 => Err(vinelog_client::Error::NotAllowed("it is not listed".into())),
            _ => Ok(()),
        },
        "list readers" => client.log("private@lab").await?.readers().await.map(drop),
        "share" => client.share("private@lab", "spare@lab").await,
        "unshare" => client.unshare("private@lab", "spare@lab").await.map(drop),
        "hand out keys" => client.log("private@lab").await?.hand_out_keys().await.map(drop),
        _ => unreachable!("{operation}"),
    }
}

#[tokio::test]
async fn each_caller_can_do_exactly_what_the_table_says_and_a_refusal_changes_nothing() {
    let cast = Cast::new().await.unwrap();
    for (row, (operation, allowed)) in TABLE.into_iter().enumerate() {
        let (may, may_not): (Vec<&str>, Vec<&str>) =
            CALLERS.iter().partition(|name| allowed.split(' ').any(|one| one == **name));
        let new = format!("new-{row}");
        cast.prepare(operation, &new).await.unwrap();
        let before = cast.changes().await;
        for caller in may_not {
            let outcome = attempt(cast.the(caller), operation, &new).await;
            assert_eq!(
                outcome.as_ref().map_err(|error| error.kind()),
                Err(ErrorKind::NotAllowed),
                "{caller}: {operation}: {outcome:?}"
            );
        }
        assert_eq!(cast.changes().await, before, "{operation}");
        for caller in may {
            let new = format!("{new}-{caller}");
            cast.prepare(operation, &new).await.unwrap();
            attempt(cast.the(caller), operation, &new)
                .await
                .unwrap_or_else(|error| panic!("{caller}: {operation}: {error}"));
            cast.undo(operation).await.unwrap();
        }
    }
}
