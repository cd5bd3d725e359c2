//! Counting a request against its client, from its first byte until its reply has been taken.

use std::convert::Infallible;
use std::sync::Arc;

use futures::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;

use super::account::too_much_memory;
use super::{Account, Portion};

/// What a request or a subscription counts for, small messages included.
const REQUEST_BYTES: usize = 16 << 10;
/// A gRPC message starts with a flag and its big-endian length.
const PREFIX_BYTES: usize = 5;

/// Follows the messages of a request, since the buffer that it is read into stays as large as the longest.
#[derive(Default)]
struct Lengths {
    prefix_read: usize,
    length: u64,
    /// Of the current message.
    left: u64,
    longest: u64,
}

/// Serves a request if its client may have it open. A [`Portion`] among the reply's extensions is held as long as the
/// reply is.
pub(crate) async fn metered<F: Future<Output = Result<Response<Body>, Infallible>>>(
    account: &Arc<Account>,
    request: Request<Incoming>,
    is_stream: bool,
    serve: impl FnOnce(Request<Body>) -> F,
) -> Result<Response<Body>, Infallible> {
    let admit =
        || Ok::<_, Status>((account.hold(REQUEST_BYTES)?, is_stream.then(|| account.open_window()).transpose()?));
    let (held, window) = match admit() {
        Ok((portion, window)) => (Arc::new(Mutex::new(portion)), window),
        Err(refusal) => return Ok(refusal.into_http()),
    };
    let (portion, mut lengths) = (held.clone(), Lengths::default());
    let count = move |frame: hyper::Result<Frame<Bytes>>| {
        let frame = frame.map_err(|error| Status::from_error(error.into()))?;
        frame.data_ref().iter().for_each(|data| lengths.read(data));
        let bytes = (lengths.longest + REQUEST_BYTES as u64 / 2).max(REQUEST_BYTES as u64);
        if portion.lock().resize(bytes) { Ok(frame) } else { Err(too_much_memory()) }
    };
    let mut response = serve(request.map(|body| Body::new(StreamBody::new(BodyStream::new(body).map(count))))).await?;
    let held = (held, window, response.extensions_mut().remove::<Arc<Portion>>());
    Ok(response.map(|body| Body::new(body.map_frame(move |frame| (&held, frame).1))))
}

impl Lengths {
    fn read(&mut self, mut data: &[u8]) {
        while let Some((byte, rest)) = data.split_first() {
            if self.left > 0 {
                let taken = self.left.min(data.len() as u64);
                (self.left, data) = (self.left - taken, &data[taken as usize..]);
                self.longest = self.longest.max(self.length - self.left);
                continue;
            }
            self.length = if self.prefix_read == 0 { 0 } else { self.length << 8 | u64::from(*byte) };
            (self.prefix_read, data) = ((self.prefix_read + 1) % PREFIX_BYTES, rest);
            self.left = if self.prefix_read == 0 { self.length } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_message_is_found_however_the_bytes_arrive() {
        let message = |length: u32| [&[0][..], &length.to_be_bytes(), &vec![9; length as usize]].concat();
        let stream = [3, 0, 700, 20].map(message).concat();
        for size in [1, 4, 7, 1000] {
            let mut lengths = super::Lengths::default();
            stream.chunks(size).for_each(|chunk| lengths.read(chunk));
            assert_eq!(lengths.longest, 700);
        }
    }
}
