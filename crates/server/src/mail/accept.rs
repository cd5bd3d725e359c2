//! Accepting a message. It goes straight to its inboxes where it can, and into the queue where it cannot.

use std::sync::Arc;

use tonic::Status;
use vinelog_fair::Client;
use vinelog_mail::internet::presented_bytes;
use vinelog_mail::notice::Notice;
use vinelog_mail::{Plan, Verdict};
use vinelog_proto::v1::Reason;
use vinelog_registry::mail::{Addressee, Envelope, Form, Letter, MAX_BODY_BYTES, MAX_NAMES, MessageId, Postal, Sorter};
use vinelog_registry::{Ref, Refusal};

use super::peer::Fit;
use super::place::{Cargo, Consignment, is_in_doubt};
use super::routes::{Missed, Progress, Routes, arrivals, queue_order};
use crate::fair::over_share;
use crate::node::{Node, blocking};
use crate::refusal::{invalid, later, registry_refusal};

/// A sender waits while their names lead to this many users and groups. The rest is queued.
const REACHED_AT_ONCE: usize = 300;
/// A shorter body is hashed and measured without another thread.
const SHORT_BODY_BYTES: usize = 16 << 10;
const TOO_FEW: &str = "mail needs two servers, and only one answers\nhint: `vinelog server list` shows which are down";

/// A message's addressees, and where the first of them lead.
struct Addressed {
    all: Vec<Addressee>,
    followed: usize,
    routes: Routes,
}

impl Addressed {
    fn follow(postal: &Postal<'_>, all: Vec<Addressee>) -> Self {
        let mut routes = Routes::default();
        Self { followed: routes.follow(postal, &all, REACHED_AT_ONCE).0, all, routes }
    }
}

impl Node {
    /// `to` has full names and ids. Repeating this with the same `token` is harmless.
    pub(super) async fn accept_mail(
        self: &Arc<Self>,
        sender: Ref,
        token: Vec<u8>,
        to: Vec<String>,
        (form, body): (Form, Vec<u8>),
    ) -> Result<MessageId, Status> {
        if !(1..=MAX_NAMES).contains(&to.len()) || body.len() > MAX_BODY_BYTES {
            return Err(invalid(format!("a message has up to 25 MiB, and goes to from 1 to {MAX_NAMES} names")));
        }
        if !self.mail.room.could_take(body.len()) {
            return Err(invalid(
                "the message is too long for the servers' inboxes, even for an empty one\nhint: `serve --inbox-limit` sets their size",
            ));
        }
        let given = to.clone();
        let found = self.postal(move |postal| {
            let find = |name: &String| match postal.find(name) {
                Ok(found) => Ok((Addressee::Entry(found.at), found.name)),
                Err(Refusal::Unknown(_)) => Ok((Addressee::Name(name.clone()), name.clone())),
                Err(Refusal::NotFound(no)) if name.contains(',') => {
                    Err(Refusal::NotFound(format!("{no}\nhint: give each name as an argument of its own")))
                }
                Err(refusal) => Err(refusal),
            };
            let (addressees, names): (Vec<_>, Vec<_>) = given.iter().map(find).collect::<Result<_, _>>()?;
            Ok((postal.home(&sender)?.name, Addressed::follow(postal, addressees), names))
        });
        let (from, addressed, names) = found.await.map_err(registry_refusal)?;
        let (envelope, is_short) =
            (self.envelope(Some(from), names, Some(Addressee::Entry(sender)), form), body.len() < SHORT_BODY_BYTES);
        let seal = move || {
            let id = MessageId::sent(&sender, &token, &to, &body);
            (id, letter(id, envelope, body))
        };
        let (id, letter) = if is_short { seal() } else { blocking(seal).await };
        let cargo = Cargo { id, payer: sender.client(), until_ms: 0, letter: Some(letter), fit: Fit::InboxAndShare };
        self.dispatch(cargo, addressed).await.map(|()| id)
    }

    /// A notice counts against the sender who caused it, and is never refused for that.
    pub(super) async fn post_notice(self: &Arc<Self>, notice: Notice, payer: Client) -> Result<(), Status> {
        let Notice { id, to, return_to, form, body } = notice;
        let found = self.postal(move |postal| {
            let name =
                if let Addressee::Entry(at) | Addressee::Owners(at) = &to { Some(postal.name(at)) } else { None };
            Ok((name, Addressed::follow(postal, vec![to.clone()])))
        });
        let (name, addressed) = found.await.map_err(registry_refusal)?;
        let envelope = self.envelope(None, name.into_iter().collect(), return_to, form);
        let letter = Some(blocking(move || letter(id, envelope, body)).await);
        self.dispatch(Cargo { id, payer, until_ms: 0, letter, fit: Fit::Inbox }, addressed).await
    }

    async fn dispatch(
        self: &Arc<Self>,
        mut cargo: Cargo,
        Addressed { all, followed, routes }: Addressed,
    ) -> Result<(), Status> {
        let sorter = Sorter::new(&self.roster());
        let order = queue_order(&sorter, cargo.id);
        if order.servers.iter().filter(|server| self.is_up(server)).count() < Plan::needed(&order) {
            return Err(later(TOO_FEW));
        }
        let plans = routes.users(&all[..followed]).iter().map(|user| routes.plan(&sorter, user)).collect();
        let (mut direct, mut missed) = ([Consignment { cargo: cargo.clone(), plans }], Missed::default());
        let mut failures = self.place_mail(&mut direct).await;
        self.tell_arrivals(arrivals(&direct[0].plans));
        missed.note(&direct[0].plans);
        let is_through = |at: usize| {
            at < followed
                && matches!(routes.progress(&all[at], &missed, false), Progress::Through)
                && routes.leads(&all[at..=at]).all(|lead| lead.bad.is_empty())
        };
        let left = (0..all.len()).filter(|at| !is_through(*at));
        let plans: Vec<_> = left.map(|at| (all[at].clone(), Plan::arriving(order.clone()))).collect();
        if plans.is_empty() {
            return Ok(());
        }
        // Once some have it, a refusal would be no true answer.
        let has_begun = direct[0].plans.iter().any(|(_, plan)| plan.is_held());
        cargo.fit = if has_begun { Fit::Always } else { cargo.fit };
        let mut queued = [Consignment { cargo, plans }];
        failures.extend(self.place_mail(&mut queued).await);
        let plans = || queued[0].plans.iter().map(|(_, plan)| plan);
        if plans().all(Plan::is_safe) {
            return Ok(());
        }
        if has_begun || plans().any(Plan::is_held) || is_in_doubt(&failures) {
            return Err(Reason::Failed.status("too few servers took the message"));
        }
        Err(match plans().find_map(Plan::refusal) {
            Some((server, Verdict::OverShare)) => {
                let hint = "hint: `vinelog usage` shows it; mail counts against its sender until it is received";
                over_share(
                    format!("you are over your share of the disk of {}\n{hint}", self.roster().name_of(&server)),
                    None,
                )
            }
            _ => failures.pop().unwrap_or_else(|| later(TOO_FEW)),
        })
    }

    /// A notice is from this server.
    fn envelope(&self, from: Option<String>, to: Vec<String>, return_to: Option<Addressee>, form: Form) -> Envelope {
        let (server, since) = (self.roster().name_of(&self.key), std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
        let from = from.unwrap_or_else(|| server.clone());
        Envelope { from, to, return_to, server, time_us: since.as_micros() as u64, form, presented_bytes: 0 }
    }
}

fn letter(id: MessageId, envelope: Envelope, body: Vec<u8>) -> Arc<Letter> {
    let presented_bytes = presented_bytes(id, &envelope, &body) as u32;
    Arc::new(Letter { envelope: Envelope { presented_bytes, ..envelope }, body })
}
