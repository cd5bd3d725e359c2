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
use vinelog_proto::MAX_MAIL_MESSAGE_BYTES;

use super::outflow::Outflow;
use super::{Account, Portion, Use};

/// What a request or a subscription counts for, small messages included.
const REQUEST_BYTES: usize = 16 << 10;
/// A gRPC message starts with a flag and its big-endian length.
const PREFIX_BYTES: usize = 5;

/// Follows the messages of a request. The buffer that it is read into grows when a length is announced, and never shrinks.
#[derive(Default)]
struct Lengths {
    prefix_read: usize,
    length: u64,
    /// Of the current message.
    left: u64,
    longest: u64,
}

/// Serves a request if its client may have it open.
pub(crate) async fn metered<F: Future<Output = Result<Response<Body>, Infallible>>>(
    account: &Arc<Account>,
    request: Request<Incoming>,
    is_stream: bool,
    serve: impl FnOnce(Request<Body>) -> F,
) -> Result<Response<Body>, Infallible> {
    let admit = || {
        Ok::<_, Status>((
            account.hold(Use::Other, REQUEST_BYTES)?,
            is_stream.then(|| account.open_window()).transpose()?,
        ))
    };
    let (held, window) = match admit() {
        Ok((portion, window)) => (Arc::new(Mutex::new(portion)), window),
        Err(refusal) => return Ok(refusal.into_http()),
    };
    let purpose = if request.uri().path() == "/vinelog.v1.Mail/Send" { Use::Mail } else { Use::Other };
    let (account, portion, mut lengths) = (account.clone(), held.clone(), Lengths::default());
    let count = move |frame: hyper::Result<Frame<Bytes>>| {
        let frame = frame.map_err(|error| Status::from_error(error.into()))?;
        frame.data_ref().iter().for_each(|data| lengths.read(data));
        // One that is longer than any may be is refused for that, before room is made for it.
        let longest = Some(lengths.longest as usize).filter(|longest| *longest <= MAX_MAIL_MESSAGE_BYTES);
        let bytes = (longest.unwrap_or(0) + REQUEST_BYTES / 2).max(REQUEST_BYTES);
        account.hold_instead(&mut portion.lock(), purpose, bytes).map(|()| frame)
    };
    let mut response = serve(request.map(|body| Body::new(StreamBody::new(BodyStream::new(body).map(count))))).await?;
    Outflow::take_over(&mut response);
    let held = (held, window, response.extensions_mut().remove::<Arc<Portion>>());
    Ok(response.map(|body| Body::new(body.map_frame(move |frame| (&held, frame).1))))
}

impl Portion {
    /// A response that holds this until its client has taken it.
    pub(crate) fn lasting_for<T>(self, message: T) -> tonic::Response<T> {
        let mut response = tonic::Response::new(message);
        response.extensions_mut().insert(Arc::new(self));
        response
    }
}

impl Lengths {
    fn read(&mut self, mut data: &[u8]) {
        while let Some((byte, rest)) = data.split_first() {
            if self.left > 0 {
                let taken = self.left.min(data.len() as u64);
                (self.left, data) = (self.left - taken, &data[taken as usize..]);
                continue;
            }
            self.length = if self.prefix_read == 0 { 0 } else { self.length << 8 | u64::from(*byte) };
            (self.prefix_read, data) = ((self.prefix_read + 1) % PREFIX_BYTES, rest);
            self.left = if self.prefix_read == 0 { self.length } else { 0 };
            self.longest = self.longest.max(self.left);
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
