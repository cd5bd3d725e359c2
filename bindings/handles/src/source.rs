//! What readers and mailboxes share: waiting for the next item, apart from taking it.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{self, RemoteHandle};
use parking_lot::Mutex;

use crate::Outcome;
use crate::shared::Shared;

/// Where items come from.
pub trait Supply: Send + 'static {
    /// What it gives.
    type Item;
    /// What it is called.
    const NAME: &str;

    /// Waits until it has an item or has ended, and says which. Cancelling this loses nothing.
    fn fill(&mut self) -> impl Future<Output = vinelog_client::Result<bool>> + Send;

    /// Whether the next item is here already.
    fn has_item(&self) -> bool;

    /// That item.
    fn take(&mut self) -> Option<Self::Item>;
}

/// Others can use or close it while one waits for an item.
pub struct Source<S> {
    pub(crate) supply: Arc<Shared<S>>,
    /// This has a task of its own. So it goes on across the caller's timeouts, and lets go of the supply even while
    /// the caller runs a signal handler.
    filling: Mutex<Option<Filling>>,
}

type Filling = future::Shared<RemoteHandle<Outcome<bool>>>;

impl<S: Supply> Source<S> {
    pub(crate) fn new(supply: S) -> Self {
        Self { supply: Arc::new(Shared::new(S::NAME, supply)), filling: Mutex::default() }
    }

    /// The next item, if it is here already.
    pub fn next_ready(&self) -> Option<S::Item> {
        self.supply.if_free(S::take)
    }

    /// The next item, or `None` at the end. Cancelling this loses none.
    pub async fn next(&self) -> Outcome<Option<S::Item>> {
        while self.has_next().await? {
            // Another thread may have taken it.
            if let Some(item) = self.next_ready() {
                return Ok(Some(item));
            }
        }
        Ok(None)
    }

    /// Waits as [`Self::next`] does, and says whether there is an item, without taking it.
    pub async fn has_next(&self) -> Outcome<bool> {
        while !self.has_item() {
            if !self.fill(true).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits until [`Self::next`] would not. It leaves the item, the end or the failure to that.
    pub async fn ready(&self) {
        while !self.has_item() && matches!(self.fill(false).await, Ok(true)) {}
    }

    /// Ends it, and frees what the home's other readers may wait for. It may be closed already.
    pub async fn close(&self) {
        self.supply.take().await;
    }

    fn has_item(&self) -> bool {
        self.supply.if_free(|supply| Some(supply.has_item())) == Some(true)
    }

    async fn fill(&self, takes_outcome: bool) -> Outcome<bool> {
        self.supply.origin.check()?;
        let start = || {
            let (task, outcome) = fill(self.supply.clone()).remote_handle();
            tokio::spawn(task);
            outcome.shared()
        };
        let filling = self.filling.lock().get_or_insert_with(start).clone();
        let outcome = filling.clone().await;
        self.filling.lock().take_if(|own| own.ptr_eq(&filling) && (takes_outcome || matches!(outcome, Ok(true))));
        outcome
    }
}

async fn fill<S: Supply>(shared: Arc<Shared<S>>) -> Outcome<bool> {
    loop {
        let mut supply = shared.in_turn().await?;
        tokio::select! {
            biased;
            has_item = supply.fill() => return Ok(has_item?),
            () = shared.wanted() => {}
        }
    }
}
