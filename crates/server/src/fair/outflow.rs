//! Streams of long replies, each of which counts against its client until it has left the process.
//!
//! tonic encodes a stream into one buffer, which stays as large as the longest reply for as long as a follower does. So
//! these streams pass it by, and each reply has a buffer of its own.

use std::convert::Infallible;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::{Response, Status};
use vinelog_proto::{framed, v1};

use super::Portion;
use crate::logs::Replies;

/// The body of a response, on its way among that response's extensions.
#[derive(Clone)]
pub(crate) struct Outflow(Arc<Mutex<Body>>);

struct Counted {
    frame: Vec<u8>,
    _portion: Option<Portion>,
}

impl Outflow {
    /// What a service returns for the stream.
    pub(crate) fn response(mut replies: Replies<(v1::ReadReply, Option<Portion>)>) -> Response<Replies<v1::ReadReply>> {
        let frames: BoxStream<'static, Result<Frame<Bytes>, Infallible>> = Box::pin(async_stream::stream! {
            let status = loop {
                let counted = match replies.next().await {
                    Some(Ok((reply, portion))) => Counted { frame: framed(&reply), _portion: portion },
                    Some(Err(status)) => break status,
                    None => break Status::ok(""),
                };
                yield Ok(Frame::data(Bytes::from_owner(counted)));
            };
            let mut trailers = status.into_http::<()>().into_parts().0.headers;
            trailers.remove(hyper::header::CONTENT_TYPE);
            yield Ok(Frame::trailers(trailers));
        });
        let mut response = Response::new(stream::empty().boxed());
        response.extensions_mut().insert(Self(Arc::new(Body::new(StreamBody::new(frames)).into())));
        response
    }

    /// Puts the stream of such a response in place.
    pub(super) fn take_over(response: &mut hyper::Response<Body>) {
        if let Some(Self(body)) = response.extensions_mut().remove() {
            *response.body_mut() = std::mem::take(&mut body.lock());
        }
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}
