//! Word of new mail, for those who follow their inbox. It only says to look, so losing it costs a delay.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use vinelog_core::PublicKey;
use vinelog_proto::v1;
use vinelog_registry::{Id, Ref};

use super::peer::Request;
use crate::access::Peer;
use crate::logs::Replies;
use crate::node::Node;

const LOOK_EVERY: Duration = Duration::from_secs(60);
const TELL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watchers {
    /// With how many there were when those who have left were last taken out.
    users: Mutex<(HashMap<Id, watch::Sender<()>>, usize)>,
    /// Those whose registries' other servers have yet to be told.
    untold: Mutex<HashSet<Ref>>,
    tell_due: Notify,
}

impl Watchers {
    pub(super) fn wake(&self, users: impl IntoIterator<Item = Id>) {
        let (watched, _) = &*self.users.lock();
        users.into_iter().filter_map(|user| watched.get(&user)).for_each(|watchers| watchers.send_replace(()));
    }

    fn subscribe(&self, user: Id) -> watch::Receiver<()> {
        let (watched, count) = &mut *self.users.lock();
        if watched.len() > 2 * *count {
            watched.retain(|_, watchers| !watchers.is_closed());
            *count = watched.len();
        }
        watched.entry(user).or_default().subscribe()
    }
}

impl Node {
    /// One message at once, and one whenever the user may have new mail.
    pub(super) fn watch_mail(self: Arc<Self>, peer: Peer, user: Ref) -> Replies<v1::Done> {
        let (mut arrivals, mut rights, mut sightings) =
            (self.mail.watchers.subscribe(user.id), self.news.rights(), self.sightings());
        Box::pin(async_stream::try_stream! {
            let mut is_news = true;
            loop {
                self.registered(&peer).await?;
                if is_news {
                    yield v1::Done {};
                }
                is_news = tokio::select! {
                    _ = rights.changed() => false,
                    _ = arrivals.changed() => true,
                    // Whoever was to tell of mail may have failed.
                    Ok(()) = sightings.changed() => true,
                    () = tokio::time::sleep(LOOK_EVERY) => true,
                };
            }
        })
    }

    pub(super) fn tell_arrivals(&self, users: impl IntoIterator<Item = Ref>) {
        let (users, watchers) = (Vec::from_iter(users), &self.mail.watchers);
        watchers.wake(users.iter().map(|user| user.id));
        if !users.is_empty() && self.roster().servers.len() > 1 {
            watchers.untold.lock().extend(users);
            watchers.tell_due.notify_one();
        }
    }

    pub(super) async fn pass_on_arrivals(self: Arc<Self>) {
        loop {
            self.mail.watchers.tell_due.notified().await;
            let (users, roster) = (std::mem::take(&mut *self.mail.watchers.untold.lock()), self.roster());
            let mut news = HashMap::<PublicKey, Vec<Id>>::new();
            for user in users {
                let others = roster.holders(&user.registry).iter().filter(|server| **server != self.key);
                others.for_each(|server| news.entry(*server).or_default().push(user.id));
            }
            news.retain(|server, _| self.is_up(server));
            let tell = |(server, users)| {
                tokio::time::timeout(TELL_TIMEOUT, self.ask_about_mail::<()>(server, Request::Arrived(users)))
            };
            join_all(news.into_iter().map(tell)).await;
        }
    }
}
