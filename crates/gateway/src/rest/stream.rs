//! Answers that go on for long. They end when their token does, and one that is cut short never looks whole.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep};

use super::caller::{self, Caller};
use super::problem::{Kind, Problem};
use super::{Gateway, MAX_STREAMS, Reply};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Proxies close a connection that is silent for long.
const CHECKS_BETWEEN_COMMENTS: u32 = 15;
const COMMENT: Bytes = Bytes::from_static(b":\n\n");
/// Breaking a connection off drops what is unsent, so the problem gets a head start.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Lines,
    Csv,
    Events,
}

pub(super) trait Pages: Send + 'static {
    /// The next part of the answer, held against its token, or `None` at its end.
    fn next_page(&mut self) -> impl Future<Output = Reply<Option<Bytes>>> + Send;
}

struct Feed {
    gateway: Arc<Gateway>,
    caller: Caller,
    framing: Framing,
    body: mpsc::Sender<io::Result<Bytes>>,
}

/// Unless the pages are events, the first is fetched before the answer begins, so that a problem with it gets its own status.
pub(super) async fn respond(gateway: Arc<Gateway>, caller: Caller, framing: Framing, mut pages: impl Pages) -> Reply {
    let places = [&caller.streams, &gateway.streams].map(|places| places.clone().try_acquire_owned().ok());
    if places.iter().any(Option::is_none) {
        let (whose, most) =
            if places[0].is_none() { ("this token", caller::MAX_STREAMS) } else { ("the gateway", MAX_STREAMS) };
        return Err(Problem::new(
            Kind::OverShare,
            format!("{whose} has {most} reads and followers under way, which is the limit\nhint: close some"),
        ));
    }
    let (first, media_type) = match framing {
        Framing::Events => (Some(COMMENT), "text/event-stream"),
        Framing::Lines => (pages.next_page().await?, "application/x-ndjson"),
        Framing::Csv => (pages.next_page().await?, "text/csv; charset=utf-8"),
    };
    let (body, mut taken) = mpsc::channel(1);
    if let Some(first) = first {
        let _ = body.try_send(Ok(first));
        let feed = Feed { gateway, caller, framing, body };
        tokio::spawn(async move { (feed.run(pages).await, places).0 });
    }
    let body = Body::from_stream(futures::stream::poll_fn(move |context| taken.poll_recv(context)));
    Ok(([(CONTENT_TYPE.as_str(), media_type), ("x-accel-buffering", "no")], body).into_response())
}

impl Feed {
    async fn run(self, pages: impl Pages) {
        let mut stopping = self.gateway.stopping.subscribe();
        let problem = tokio::select! {
            sent = self.send(pages) => sent.err(),
            problem = self.watch_token() => Some(problem),
            () = self.body.closed() => None,
            _ = stopping.wait_for(|is_stopping| *is_stopping), if self.framing == Framing::Events => {
                Some(Problem::new(Kind::TryLater, "the gateway is stopping\nhint: resume with Last-Event-ID"))
            }
        };
        let Some(problem) = problem else { return };
        self.gateway.alarms.see(&problem);
        let last = match self.framing {
            Framing::Events => format!("event: problem\ndata: {}\n\n", problem.json()),
            Framing::Lines => format!("{{\"problem\":{}}}\n", problem.json()),
            Framing::Csv => format!("problem: the export is cut short here. {}\n", problem.title),
        };
        let _ = self.body.send(Ok(last.into())).await;
        sleep(LAST_WORDS).await;
        let _ = self.body.send(Err(io::Error::other(problem.detail))).await;
    }

    async fn send(&self, mut pages: impl Pages) -> Reply<()> {
        loop {
            // The room is given back, so that a comment can use it meanwhile.
            drop(self.body.reserve().await);
            let Some(page) = pages.next_page().await? else { return Ok(()) };
            self.caller.check()?;
            let _ = self.body.send(Ok(page)).await;
        }
    }

    async fn watch_token(&self) -> Problem {
        let (mut ticks, mut count) = (interval_at(Instant::now() + CHECK_EVERY, CHECK_EVERY), 0_u32);
        loop {
            ticks.tick().await;
            if let Err(problem) = self.caller.check() {
                return problem;
            }
            count = (count + 1) % CHECKS_BETWEEN_COMMENTS;
            if count == 0 && self.framing == Framing::Events {
                let _ = self.body.try_send(Ok(COMMENT));
            }
        }
    }
}
