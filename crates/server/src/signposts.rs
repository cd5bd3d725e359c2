//! From a log's bare id to its registry. The servers nearest the id keep what its metadata says.
//!
//! This is only a short cut, and is held in memory: registries' leaders post it again as servers come and go, and a client
//! that finds no signpost asks each registry.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tonic::codegen::Bytes;
use vinelog_core::{LogId, Metadata, PublicKey};
use vinelog_proto::dial::first_of;
use vinelog_proto::v1;
use vinelog_registry::{Id, Kind, Ref, View};

use crate::news::Fate;
use crate::node::Node;
use crate::peers::Lane;

const COPIES: usize = 5;
const POST_EVERY: Duration = Duration::from_secs(3600);
/// Changes among the servers that come together are followed by one posting.
const CALM: Duration = Duration::from_secs(5);
/// With the longest metadata, a page still fits a message.
const LOGS_PER_PAGE: usize = 128;
const MAX_KEPT: usize = 1 << 20;
const POST_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(400);

/// What was posted in this period, and in the one before. So the signpost of a deleted log lapses.
#[derive(Default)]
pub(crate) struct Signposts(Mutex<[HashMap<LogId, Id>; 2]>);

impl Signposts {
    pub(crate) fn read(&self, v1::Signpost { log, .. }: v1::Signpost) -> v1::Signpost {
        let find = |id| self.0.lock().iter().find_map(|period| period.get(&id).copied());
        let registry = vinelog_proto::log_id(&log).ok().and_then(find);
        v1::Signpost { log, registry: registry.map(|id| id.0.to_vec().into()).unwrap_or_default() }
    }
}

impl Node {
    /// Metadata checks itself, so no server can post a false one.
    pub(crate) fn keep_signposts(&self, posted: &v1::Signposts) {
        let roster = self.roster();
        for metadata in &posted.metadata {
            let registry = Metadata::decode(metadata).ok().and_then(|parsed| roster.registry_named(&parsed.registry));
            let current = &mut self.signposts.0.lock()[0];
            if let Some(registry) = registry.filter(|_| current.len() < MAX_KEPT) {
                current.insert(LogId::of(metadata), registry.id);
            }
        }
    }

    pub(crate) async fn whereis(&self, log: Bytes) -> v1::Signpost {
        let unknown = v1::Signpost { log, registry: Bytes::new() };
        let (own, id) = (self.signposts.read(unknown.clone()), vinelog_proto::array(&unknown.log).ok());
        let Some(id) = id.filter(|_| own.registry.is_empty()) else { return own };
        let ask = |server: PublicKey| {
            let request = unknown.clone();
            let found = self
                .peers
                .call((server, Lane::Control), LOOKUP_TIMEOUT, |mut peer| async move { peer.lookup(request).await });
            async move { found.await.ok().filter(|found| !found.registry.is_empty()).ok_or(()) }
        };
        first_of(self.nearest(id).await.into_iter().filter(|server| *server != self.key).map(ask))
            .await
            .unwrap_or(unknown)
    }

    pub(crate) async fn post_new_logs(self: Arc<Self>) {
        let mut fates = self.news.fates.subscribe();
        loop {
            if let Ok(Fate::Made(at)) = fates.recv().await
                && self.needs_signposts(&at.registry)
                && self.registrar.leads(&at.registry).await
            {
                self.post(vec![at]).await;
            }
        }
    }

    pub(crate) async fn post_all_logs(self: Arc<Self>) {
        let (mut posted, mut period) = (None, Instant::now());
        loop {
            tokio::time::sleep(CALM).await;
            if period.elapsed() > POST_EVERY {
                let mut periods = self.signposts.0.lock();
                (periods[1], posted, period) = (std::mem::take(&mut periods[0]), None, Instant::now());
            }
            let now = (self.weather(), self.led_registries().await);
            if posted.as_ref() != Some(&now) {
                for registry in now.1.iter().filter(|registry| self.needs_signposts(registry)) {
                    self.post_registry(*registry).await;
                }
                posted = Some(now);
            }
        }
    }

    /// A client needs none to find the one registry that has logs.
    fn needs_signposts(&self, registry: &Id) -> bool {
        let roster = self.roster();
        roster.registries.iter().any(|other| ![self.network, *registry].contains(&other.id)) && roster.servers.len() > 1
    }

    async fn post_registry(&self, registry: Id) -> Option<()> {
        let mut after = None;
        loop {
            let page =
                self.registrar.read(move |view| view.placements(registry, after, LOGS_PER_PAGE)).await.value.ok()?;
            after = Some(page.last()?.0);
            self.post(page.iter().map(|(id, _)| id.of(Kind::Log, registry)).collect()).await;
        }
    }

    async fn post(&self, logs: Vec<Ref>) {
        let read =
            move |view: &View<'_>| Ok(logs.iter().filter_map(|at| view.aside().log(at).ok()).collect::<Vec<_>>());
        let mut parcels = HashMap::<PublicKey, v1::Signposts>::new();
        for (_, log) in self.registrar.read(read).await.value.unwrap_or_default() {
            let metadata = Bytes::from(log.descriptor.metadata);
            for server in self.nearest(LogId::of(&metadata).0).await {
                parcels.entry(server).or_default().metadata.push(metadata.clone());
            }
        }
        parcels.remove(&self.key).iter().for_each(|own| self.keep_signposts(own));
        let send = |(server, parcel)| {
            self.peers.call((server, Lane::Control), POST_TIMEOUT, |mut peer| async move { peer.post(parcel).await })
        };
        join_all(parcels.into_iter().map(send)).await;
    }

    async fn nearest(&self, key: [u8; 32]) -> Vec<PublicKey> {
        futures::future::OptionFuture::from(self.peers.overlay.get().map(|overlay| overlay.nearest(key, COPIES)))
            .await
            .unwrap_or_default()
    }
}
