//! The service that puts and gets values.

use std::sync::Arc;

use futures::TryStreamExt;
use tonic::{Request, Response, Status, Streaming};
use vinelog_core::encode;
use vinelog_core::value::{Author, Key, Signed, Slot};
use vinelog_proto::array;
use vinelog_proto::v1::values_server::Values;
use vinelog_proto::v1::{self, Reason};

use super::put::Outcome;
use crate::access::Peer;
use crate::fair::Use;
use crate::logs::{Replies, Reply};
use crate::node::{Node, joined};
use crate::refusal::{decode, invalid};

/// The caller is a user.
pub(crate) struct ValuesService(pub(crate) Arc<Node>);

/// A stream is not read while this many of its puts are under way.
const MAX_PUTS_UNDER_WAY: usize = 128;
/// The memory that one takes, beside two copies of its value.
const PUT_BYTES: usize = 8 << 10;

#[tonic::async_trait]
impl Values for ValuesService {
    type PutStream = Replies<v1::PutReply>;

    async fn put(&self, request: Request<Streaming<v1::PutRequest>>) -> Reply<Self::PutStream> {
        let (node, (peer, requests)) = (self.0.clone(), Peer::of(request));
        let answer = move |request: v1::PutRequest| {
            let (node, peer) = (node.clone(), peer.clone());
            // A stream is not polled while its reader stalls, and a put must not outlast its reservation.
            let account = peer.account.clone();
            let task = tokio::spawn(
                account.serving(async move { v1::PutReply::to(request.number, put(&node, &peer, request).await) }),
            );
            async { Ok(joined(task.await).await) }
        };
        Ok(Response::new(Box::pin(requests.map_ok(answer).try_buffer_unordered(MAX_PUTS_UNDER_WAY))))
    }

    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<v1::GetReply> {
        let (node, (peer, request)) = (&self.0, Peer::of(request));
        let key = Key(array(&request.key).map_err(invalid)?);
        let slot = |place| array(place).map(|place| Slot { key, place }).map_err(invalid);
        let (values, next) = node.get(slot(&request.from)?, slot(&request.to)?).await?;
        let (values, next) = (encode(&values), next.map(|slot| slot.place.to_vec().into()));
        peer.reply(values.len(), v1::GetReply { values: values.into(), next, wall_ms: node.now().wall_ms })
    }
}

/// Returns the later version that the value has, if that keeps this one out.
async fn put(node: &Arc<Node>, peer: &Peer, request: v1::PutRequest) -> Result<Option<u64>, Status> {
    let _held = peer.account.hold(Use::Other, 2 * request.value.len() + PUT_BYTES)?;
    let (signed, (caller, joining)): (Signed, _) = (decode(&request.value)?, node.registered(peer).await?);
    // Otherwise a put that was once refused could be made later, by anyone who saw it.
    if signed.author != (Author { registry: caller.user.registry.0, user: caller.user.id.0, device: caller.device }) {
        return Err(Reason::NotAllowed.status("a value must come from the user and device that signed it"));
    }
    Ok(match node.put(signed, joining, request.ttl_ms).await? {
        Outcome::Kept => None,
        Outcome::Newer(version) => Some(version),
    })
}
