//! The files that anyone may fetch: the console, and the OpenAPI document. They hold no data.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;
use bytes::Bytes;

/// The page loads only these files, talks only to the gateway, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>(openapi: &str) -> Router<S> {
    let files = files![
        "index.html",
        "console.css",
        "icon.svg",
        "uplot/uPlot.esm.js",
        "uplot/uPlot.min.css",
        "main.js",
        "api.js",
        "dom.js",
        "tasks.js",
        "alarm.js",
        "logs.js",
        "log.js",
        "chart.js",
        "records.js",
        "servers.js",
        "usage.js",
        "people.js",
        "inbox.js"
    ];
    let files = files.into_iter().map(|(name, text)| (name, Bytes::from_static(text.as_bytes())));
    files.chain([("openapi.json", Bytes::from(openapi.to_owned()))]).fold(Router::new(), |router, (name, content)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some("json") => "application/json",
            _ => "text/javascript; charset=utf-8",
        };
        let response = ([(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, POLICY)], content);
        router.route(&format!("/{}", name.trim_end_matches("index.html")), get(response))
    })
}
