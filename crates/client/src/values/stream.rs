//! Many puts on one stream. A call for each would cost more than checking its signature.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use parking_lot::Mutex;
use tonic::Status;
use vinelog_proto::dial::Connection;
use vinelog_proto::v1::{self, Reason};

/// An open stream counts against its user's memory on the server, so one that is not used for this long is closed.
const LINGER: Duration = Duration::from_secs(1);

/// The stream of one connection.
#[derive(Default)]
pub(crate) struct PutStream(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    requests: Option<mpsc::UnboundedSender<v1::PutRequest>>,
    waiting: HashMap<u64, oneshot::Sender<Result<v1::PutReply, Status>>>,
    count: u64,
}

impl PutStream {
    /// Returns the later version that the value has, if that kept this one out.
    pub(crate) async fn put(&self, connection: &Connection, request: v1::PutRequest) -> Result<Option<u64>, Status> {
        let (sender, reply) = oneshot::channel();
        {
            let state = &mut *self.0.lock();
            state.count += 1;
            state.waiting.insert(state.count, sender);
            let requests = state.requests.get_or_insert_with(|| self.open(connection));
            // A stream that takes no more is about to fail all who wait.
            let _ = requests.unbounded_send(v1::PutRequest { number: state.count, ..request });
        }
        reply.await.map_err(|_| Reason::Failed.status("the stream has ended"))??.outcome()
    }

    fn open(&self, connection: &Connection) -> mpsc::UnboundedSender<v1::PutRequest> {
        let ((sender, requests), mut values, state) = (mpsc::unbounded(), connection.values(), self.0.clone());
        tokio::spawn(async move {
            let hand_out = async {
                let mut replies = match values.put(requests).await {
                    Ok(replies) => replies.into_inner(),
                    Err(refusal) => return refusal,
                };
                while let Ok(Some(reply)) = replies.message().await {
                    let caller = state.lock().waiting.remove(&reply.number);
                    caller.map(|caller| caller.send(Ok(reply)));
                }
                // Whatever ended it, the puts that were under way may have been kept.
                Reason::Failed.status("the stream has ended")
            };
            let linger = async {
                loop {
                    let count = state.lock().count;
                    tokio::time::sleep(LINGER).await;
                    let state = &mut *state.lock();
                    if state.count == count && state.waiting.values().all(oneshot::Sender::is_canceled) {
                        return *state = State::default();
                    }
                }
            };
            let cause = tokio::select! {
                cause = hand_out => cause,
                () = linger => return,
            };
            let ended = std::mem::take(&mut *state.lock());
            ended.waiting.into_values().for_each(|caller| drop(caller.send(Err(cause.clone()))));
        });
        sender
    }
}
