//! The REST API, and the console that uses it.

mod alarms;
mod append;
mod caller;
mod console;
mod live;
mod logs;
mod lookups;
mod mail;
mod openapi;
mod pager;
mod problem;
mod records;
mod repeats;
mod request;
mod series;
mod stream;
mod turns;
mod values;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use vinelog_client::Client;
use vinelog_http::{Certificate, Metrics, latency_histogram};

pub use alarms::Alarms;
use caller::Callers;
use live::Tails;
use problem::{Kind, Problem};
use repeats::Repeats;
use turns::Turns;

use crate::Run;
use crate::health::Health;
use crate::writers::Writers;

const MAX_CONNECTIONS: u64 = 4096;
/// With the writers, these fit the streams of one connection to a server.
const MAX_STREAMS: usize = 2000;
/// How many pages of records, values or mail are fetched at once.
const MAX_FETCHES: usize = 16;
/// How many whole logs are scanned at once.
const MAX_SCANS: usize = 6;
/// Nothing that the API returns may run, be framed, be embedded or be kept. The console's files have a policy of their own.
const SAFE_HEADERS: [(HeaderName, &str); 6] = [
    (CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'; sandbox"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "no-store"),
    (REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// Where and how a gateway serves.
pub struct Settings {
    /// Its port.
    pub listener: TcpListener,
    /// With one, it serves over TLS.
    pub certificate: Option<Certificate>,
    /// What the client tells of its notices.
    pub alarms: Alarms,
    /// Whether to make a token for the console that lasts while the gateway runs.
    pub has_link: bool,
}

/// What all requests share.
struct Gateway {
    client: Client,
    callers: Callers,
    writers: Writers,
    repeats: Repeats,
    turns: Turns,
    tails: Tails,
    alarms: Alarms,
    streams: Arc<Semaphore>,
    fetches: Semaphore,
    scans: Semaphore,
    stopping: watch::Sender<bool>,
    requests: Family<[(&'static str, String); 2], Counter>,
    request_seconds: Histogram,
}

type Shared = State<Arc<Gateway>>;
type Reply<T = Response> = Result<T, Problem>;

/// Serves until it is stopped. `ready` is given the console's token, if there is one.
pub async fn run(
    Run { client, monitor, ready, stop }: Run<impl FnOnce(Option<String>), impl Future<Output = ()>>,
    Settings { listener, certificate, alarms, has_link }: Settings,
) -> vinelog_client::Result<()> {
    let (mut metrics, link) = (Metrics::default(), has_link.then(crate::tokens::new_secret));
    metrics.adopt("gateway_alarms", "Failed verifications", alarms.counter());
    let gateway = Arc::new(Gateway {
        callers: Callers::new(client.home(), link.as_deref()),
        writers: Writers::new(),
        repeats: Repeats::start(client.home().path().join("gateway/keys.redb")),
        turns: Turns::open(client.home().path().join("gateway/keys.lock"))?,
        tails: Tails::default(),
        alarms,
        streams: Arc::new(Semaphore::new(MAX_STREAMS)),
        fetches: Semaphore::new(MAX_FETCHES),
        scans: Semaphore::new(MAX_SCANS),
        stopping: watch::Sender::new(false),
        requests: metrics.add("gateway_requests", "Requests that were answered"),
        request_seconds: metrics.adopt("gateway_request_seconds", "Until an answer begins", latency_histogram()),
        client,
    });
    let health = Health::monitored(monitor, metrics);
    let stop = async {
        stop.await;
        gateway.stopping.send_replace(true);
    };
    let max_connections = (vinelog_http::open_files_limit() / 3).min(MAX_CONNECTIONS) as usize;
    health.start();
    ready(link);
    tokio::select! {
        () = vinelog_http::serve(listener, certificate, router(&gateway), max_connections, stop) => {}
        _ = gateway.writers.tend(&gateway.client, &health, |fault| gateway.alarms.see(&fault.into())) => {}
    }
    gateway.writers.flush().await;
    gateway.repeats.close().await;
    Ok(())
}

fn router(gateway: &Arc<Gateway>) -> Router {
    let (api, document) = OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(logs::list_logs))
        .routes(routes!(logs::describe_log, logs::create_log))
        .routes(routes!(records::read_records, append::append_record))
        .routes(routes!(records::get_record))
        .routes(routes!(records::get_receipt))
        .routes(routes!(records::check_receipt))
        .routes(routes!(logs::audit_log))
        .routes(routes!(series::list_fields))
        .routes(routes!(series::get_series))
        .routes(routes!(values::get_values, values::put_value, values::remove_value))
        .routes(routes!(mail::list_mail, mail::send_mail))
        .routes(routes!(mail::delete_mail))
        .routes(routes!(lookups::look_up))
        .routes(routes!(lookups::list_users))
        .routes(routes!(lookups::get_user))
        .routes(routes!(lookups::list_groups))
        .routes(routes!(lookups::list_members))
        .routes(routes!(lookups::has_member))
        .routes(routes!(lookups::find_service))
        .routes(routes!(lookups::list_servers))
        .routes(routes!(lookups::list_usage))
        .routes(routes!(caller::describe_token))
        .routes(routes!(alarms::list_alarms))
        .split_for_parts();
    let no_route = "there is nothing at this path\nhint: write each / in a name as %2F, and none at the end; /openapi.json lists the routes";
    api.merge(console::routes(&openapi::finish(document)))
        .fallback(async move || Problem::new(Kind::NotFound, no_route))
        .method_not_allowed_fallback(async || {
            Problem::new(Kind::BadMethod, "this path takes other methods\nhint: the header Allow names them")
        })
        .layer(from_fn_with_state(gateway.clone(), guard))
        .with_state(gateway.clone())
}

/// Lets a request to the API through only with a token, and counts and marks each answer.
async fn guard(State(gateway): Shared, mut request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let (route, method) = (route.as_ref().map_or("other", MatchedPath::as_str), request.method().clone());
    let caller = request.uri().path().starts_with("/v1/").then(|| {
        check_origin(request.headers())?;
        gateway.callers.admit(request.headers())
    });
    let mut response = match caller.transpose() {
        Ok(caller) => {
            caller.into_iter().for_each(|caller| drop(request.extensions_mut().insert(caller)));
            next.run(request).await
        }
        Err(problem) => problem.into_response(),
    };
    response.extensions().get::<Problem>().into_iter().for_each(|problem| gateway.alarms.see(problem));
    response.headers_mut().reserve(SAFE_HEADERS.len());
    for (name, value) in SAFE_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    let (status, seconds) = (response.status(), started.elapsed().as_secs_f64());
    gateway.requests.get_or_create(&[("route", route.to_owned()), ("status", status.as_str().to_owned())]).inc();
    gateway.request_seconds.observe(seconds);
    tracing::debug!(method = method.as_str(), route, status = status.as_u16(), seconds, "request");
    response
}

/// Another site has no token, and no answer lets it read. This refuses it even if it has come by one.
fn check_origin(headers: &HeaderMap) -> Reply<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(HOST.as_str())),
        (None, None) => true,
    };
    if is_own { Ok(()) } else { Err(Problem::new(Kind::NotAllowed, "another web site may not use this gateway")) }
}
