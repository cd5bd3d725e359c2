//! The put/get store: values with a TTL, each signed by its author and readable by all users.

mod get;
mod redir;
mod service;
mod stream;
mod usage;

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use vinelog_core::encode;
use vinelog_core::limits::{MAX_KEY_BYTES, MAX_TTL_MS, MAX_VALUE_BYTES};
use vinelog_core::value::{Author, Content, Key, Signed, Stamp};
use vinelog_proto::v1::{self, Reason};

pub use get::{Value, Values};
pub use service::{Announcement, Provider, Service};
pub(crate) use stream::PutStream;
pub use usage::{NewShare, ServerUsage, Usage};

use crate::link::{ANSWER_TIMEOUT, Channel, Failure};
use crate::route::Whom;
use crate::{Client, Error, Result};

/// A version is signed again this often if another of the user's devices keeps getting ahead.
const MAX_SIGNINGS: usize = 8;

impl Client {
    /// Puts a value under a key, beside any others there, and returns when it expires. Putting it again replaces that
    /// time. [`Error::OverShare`] says when to try again.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>, ttl: Duration) -> Result<Timestamp> {
        self.put_at(named(key.as_ref())?, value.into(), ttl).await
    }

    /// Removes a value that this user put.
    pub async fn remove(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let (key, value) = (key.as_ref(), value.as_ref());
        let missing = match self.remove_at(named(key)?, value).await {
            Err(missing @ Error::NotFound(_)) => missing,
            outcome => return outcome,
        };
        let mut values = self.get(key, None).await?;
        while let Some(page) = values.next_page().await? {
            if let Some(other) = page.iter().find(|other| other.data == value) {
                return Err(Error::NotAllowed(format!("{} put that value, and only they can remove it", other.author)));
            }
        }
        Err(missing)
    }

    async fn put_at(&self, key: Key, value: Vec<u8>, ttl: Duration) -> Result<Timestamp> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(Error::BadInput(format!("a value has up to 64 KiB, and this has {} bytes", value.len())));
        }
        let ttl_ms = u64::try_from(ttl.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        if !(1000..=MAX_TTL_MS).contains(&ttl_ms) {
            return Err(Error::bad_input("a TTL is at least 1s, and at most 7d unless the servers allow more"));
        }
        Ok(timestamp(self.sign_and_send(key, Content::Data(value), ttl_ms).await?.expires_ms))
    }

    async fn remove_at(&self, key: Key, value: &[u8]) -> Result<()> {
        self.sign_and_send(key, Content::Digest(vinelog_core::sha256(value)), 0).await.map(drop)
    }

    /// A removal has no TTL.
    async fn sign_and_send(&self, key: Key, mut content: Content, ttl_ms: u64) -> Result<Stamp> {
        let (me, network, mut least_version) = (self.author().await?.at, self.network().await?, 0);
        let author = Author { registry: me.registry.0, user: me.id.0, device: self.0.key };
        // The TTL runs from when the value is signed, so the connection is made first.
        self.roster().await?;
        for _ in 0..MAX_SIGNINGS {
            let now_us = Timestamp::now().as_microsecond().max(0) as u64;
            let next = |last: u64| now_us.max(last + 1);
            let version =
                next(self.0.last_version.update(Ordering::Relaxed, Ordering::Relaxed, next)).max(least_version);
            let stamp = Stamp { version, expires_ms: if ttl_ms == 0 { 0 } else { now_us.div_ceil(1000) + ttl_ms } };
            let signed = Signed::new(&network.0, &self.0.signer, key, author, stamp, content);
            match self.send(key, v1::PutRequest { value: encode(&signed).into(), ttl_ms, number: 0 }).await? {
                None => return Ok(stamp),
                Some(newer) => (least_version, content) = (newer.saturating_add(1), signed.content),
            }
        }
        Err(Error::Overtaken("other versions of the value kept coming first".to_owned()))
    }

    /// Returns the later version that the value has, if that kept this one out.
    async fn send(&self, key: Key, request: v1::PutRequest) -> Result<Option<u64>> {
        let put = |channel: Channel| {
            let request = request.clone();
            async move { channel.puts.put(&channel, request).await.map(tonic::Response::new) }
        };
        let (failure, is_in_doubt) = match self.call_to_change(Whom::Key(key), ANSWER_TIMEOUT, put).await {
            Ok((_, newer)) => return Ok(newer),
            Err(failed) => failed,
        };
        Err(match failure {
            _ if is_in_doubt => Error::Unknown(
                "a server was lost while it changed the value\nhint: `vinelog kv get` shows whether it did; it is safe to try again"
                    .to_owned(),
            ),
            Failure::Refused(refusal, message) if refusal.reason() == Reason::Invalid => Error::BadInput(message),
            failure => failure.into(),
        })
    }
}

fn named(name: &[u8]) -> Result<Key> {
    let fits = (1..=MAX_KEY_BYTES).contains(&name.len());
    fits.then(|| Key::named(name)).ok_or_else(|| Error::BadInput(format!("a key has from 1 to {MAX_KEY_BYTES} bytes")))
}

fn timestamp(ms: u64) -> Timestamp {
    i64::try_from(ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok()).unwrap_or(Timestamp::MAX)
}
