//! Who may make which change. These rules ask only what is there, never what is missing, so a client can check them
//! against the few rows that a server cites.

use vinelog_core::{MAIN_REGISTRY, Pattern, PublicKey, Signature};

use crate::rows::{self, Invite};
use crate::view::parse_name;
use crate::{
    Caller, Change, Id, Kind, Op, Ref, Refusal, Result, Role, Shared, View, require, servers, voucher_message,
};

/// A change that is being judged.
struct Judge<'a> {
    view: &'a View<'a>,
    author: Caller,
    registry: Id,
}

/// Fails unless the change's author may make it. What gives them the right is cited.
pub(crate) fn check(view: &View<'_>, change: &Change) -> Result<()> {
    require(change.network == view.network, Refusal::Invalid, "the change is for another network")?;
    let (registry, device) = (change.registry(), change.device);
    match (&change.op, change.user) {
        (Op::Found { .. }, _) => Err(Refusal::invalid("a network is founded once")),
        (Op::Register { name, invite, voucher, .. }, None) => {
            check_name(view, registry, name)?;
            let open = view.row(rows::open(registry))?.filter(|row| row.fact.change == *invite);
            let closed = || Refusal::NotAllowed("the registry is no longer open to this invite".to_owned());
            check_voucher(&view.cite(open.ok_or_else(closed)?), invite, &device, voucher)
        }
        (Op::Enlist { invite: id, voucher, name, stores, .. }, None) => {
            check_name(view, registry, name)?;
            let invite = view.get(rows::server_invite(registry, id))?.ok_or_else(spent_invite)?;
            require(invite.stores || !stores, Refusal::NotAllowed, "the invite is for a router")?;
            check_voucher(&invite.key, id, &device, voucher)
        }
        (Op::Register { .. }, _) | (_, None) => Err(Refusal::stranger()),
        (Op::Join { invite: id, voucher, first, .. }, Some(user)) => {
            let invite = view.row(rows::invite(&user))?.filter(|row| row.fact.change == *id && user.kind == Kind::User);
            let invite = view.cite(invite.ok_or_else(spent_invite)?);
            require(invite.first.unwrap_or(device) == *first, Refusal::Invalid, "the invite is for another device")?;
            check_voucher(&invite.key, id, &device, voucher)
        }
        (op, Some(user)) => {
            let author = Caller { user, device };
            let own =
                view.get(rows::device(&author))?.filter(|_| user.kind == Kind::User).ok_or_else(Refusal::stranger)?;
            if user.registry == view.network {
                return servers::may(view, &user, op);
            }
            Judge { view, author, registry }.check(op, own.first)
        }
    }
}

impl Judge<'_> {
    fn check(&self, op: &Op, first: PublicKey) -> Result<()> {
        let (view, me) = (self.view, &self.author.user);
        match op {
            Op::Found { .. } | Op::Join { .. } | Op::Register { .. } | Op::Enlist { .. } => Err(Refusal::stranger()),
            Op::InviteServer(_) | Op::Drain(_) | Op::Dismiss(_) => self.admin("add or remove a server"),
            Op::Announce(_) | Op::Place { .. } => Err(Refusal::NotAllowed("only a server may do that".to_owned())),
            Op::CreateRegistry { name, .. } => {
                check_name(view, self.registry, name)?;
                self.admin("create a registry")
            }
            Op::Open { .. } => {
                self.outside_gv()?;
                self.admin("open or close it")
            }
            Op::AddUser { name, invite, .. } => {
                require(invite.first.is_none(), Refusal::Invalid, "a new user has no device")?;
                self.outside_gv()?;
                check_name(view, self.registry, name)?;
                self.admin("add a user")
            }
            Op::Invite { invite: Invite { first: None, .. }, .. } => self.admin("invite a user"),
            Op::Invite { user, invite } => {
                let is_own = user == me && invite.first == Some(first);
                require(is_own, Refusal::NotAllowed, "only a user's own device may invite another")
            }
            Op::Revoke(Caller { user, .. }) => self.or_admin(user == me, "revoke another user's device"),
            Op::SetPassword { user, .. } => self.or_admin(user == me, "set another user's password"),
            Op::SetProfile { user, inboxes: None, forward: None, .. } => {
                self.or_admin(user == me, "set another user's contact address")
            }
            Op::SetProfile { .. } => self.admin("set inbox servers or a forwarding list"),
            Op::SetShare { .. } => self.admin("set a weight or a cap"),
            Op::CreateGroup { name, .. } => self.creates(name),
            Op::Add { group, role, members } | Op::Remove { group, role, members } => {
                self.edits(group, *role == Role::Member && members == &[*me])
            }
            Op::CreateLog { descriptor, written_by: writer, writer_key, .. } => {
                let log = descriptor.clone().verify().map_err(Refusal::invalid)?;
                require(
                    log.metadata().owner == self.author.device,
                    Refusal::Invalid,
                    "the log's metadata has another owner",
                )?;
                require(
                    (*writer == self.author) == writer_key.is_none(),
                    Refusal::Invalid,
                    "the writer would lack its key",
                )?;
                self.creates(&descriptor.name)
            }
            Op::Share { what, .. } | Op::Unshare { what, .. } => match what {
                Shared::Log(log) => {
                    let (name, log) = view.log(log)?;
                    require(
                        log.owner == *me,
                        Refusal::NotAllowed,
                        format!("only the owner of {name} may say who reads it"),
                    )
                }
                Shared::Pattern(_, text) => Pattern::parse(text, MAIN_REGISTRY).map(drop).map_err(Refusal::invalid),
            },
            Op::Keys { log, .. } => {
                let (name, log) = view.log(log)?;
                let message = format!("only the owner or the writer of {name} may hand out its key");
                require(log.keeps_keys(&self.author), Refusal::NotAllowed, message)
            }
            Op::Delete(entry) => match entry.kind {
                Kind::User => self.admin("remove a user"),
                Kind::Group => self.edits(entry, false),
                Kind::Log => self.or_admin(view.log(entry)?.1.owner == *me, "delete another user's log"),
            },
        }
    }

    fn creates(&self, name: &str) -> Result<()> {
        self.outside_gv()?;
        check_name(self.view, self.registry, name)?;
        self.or_admin(self.author.user.registry == self.registry, "create in it from another registry")
    }

    fn edits(&self, group: &Ref, is_own_membership: bool) -> Result<()> {
        require(group.kind == Kind::Group, Refusal::Invalid, format!("that is a {}, and not a group", group.kind))?;
        let (view, me) = (self.view, &self.author.user);
        let rights = [(*group, Role::Owner), (view.group_of(self.registry), Role::Owner), (*group, Role::Friend)];
        let mut outcome = Err(Refusal::NotAllowed(format!(
            "only the owners of {} may change it; its friends may add and remove only themselves",
            view.name_of(group)
        )));
        for (list, role) in rights.iter().take(if is_own_membership { 3 } else { 2 }) {
            match view.holds(me, list, *role) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(unknown) => outcome = Err(unknown),
            }
        }
        outcome
    }

    fn or_admin(&self, is_allowed: bool, to: &str) -> Result<()> {
        if is_allowed { Ok(()) } else { self.admin(to) }
    }

    fn admin(&self, to: &str) -> Result<()> {
        if self.view.administers(&self.author.user, self.registry)? {
            return Ok(());
        }
        let group = self.view.name_of(&self.view.group_of(self.registry));
        Err(Refusal::NotAllowed(format!("only the registry's administrators, the owners of {group}, may {to}")))
    }

    fn outside_gv(&self) -> Result<()> {
        require(self.registry != self.view.network, Refusal::NotAllowed, "gv holds only registries and servers")
    }
}

fn check_name(view: &View<'_>, registry: Id, name: &str) -> Result<()> {
    let name = parse_name(name)?;
    let is_there = view.registry_named(name.registry())? == Some(registry);
    require(is_there, Refusal::Invalid, format!("{name} is not a name in this registry"))
}

fn check_voucher(key: &PublicKey, invite: &Id, device: &PublicKey, voucher: &Signature) -> Result<()> {
    require(key.signed(&voucher_message(invite, device), voucher), Refusal::NotAllowed, "the invite is not genuine")
}

pub(crate) fn spent_invite() -> Refusal {
    Refusal::NotAllowed("the invite was used or withdrawn\nhint: ask for a new one".to_owned())
}
